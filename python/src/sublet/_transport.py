"""Dialling daemons, calling them, and reading their failures."""

import hashlib
import math
import os
import re
import ssl
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import grpc
from google.protobuf.message import Message
from grpc import StatusCode

from ._types import Error, Invalid, NotFound, Unavailable

T = TypeVar("T")
Reply = TypeVar("Reply", bound=Message)

PATIENCE = 10.0
PAUSES = (0.05, 0.25, 0.5, 1.0, 2.0, 2.0)
CALLERS = (StatusCode.INVALID_ARGUMENT, StatusCode.PERMISSION_DENIED, StatusCode.UNAUTHENTICATED)
OPTIONS = (
    # Pings end a long call whose other end has vanished.
    ("grpc.keepalive_time_ms", 3000),
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.ping_timeout_ms", 5000),
    ("grpc.http2.max_pings_without_data", 0),
    # Despite its name, this is the time allowed for connecting.
    ("grpc.min_reconnect_backoff_ms", 5000),
    # By default a daemon that is back could go unnoticed for two minutes.
    ("grpc.initial_reconnect_backoff_ms", 250),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # The CLI ignores http_proxy too.
    ("grpc.enable_http_proxy", 0),
)


class NoAnswer(Unavailable):
    """The daemon itself failed, as opposed to saying that the call must be repeated."""


class Daemon(NamedTuple):
    address: str
    server_name: str


def daemon(address: str, server_name: str) -> Daemon:
    """A scheme is allowed and means nothing: certificates decide on TLS."""
    pattern = r"(?:\w+://)?((?:[\w.-]+|\[[\da-fA-F:.]+\]):(\d{1,5}))/*"
    found = re.fullmatch(pattern, str(address).strip(), re.ASCII)
    if not found or int(found[2]) > 65535:
        raise Invalid(f"{address!r} is not an address; write HOST:PORT, such as 127.0.0.1:7100")
    return Daemon(found[1], server_name)


def site_name(site: str) -> str:
    """The name that only this site's certificate carries."""
    if len(site) < 64 and re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", site):
        return f"{site}.site.sublet"
    return f"{hashlib.sha256(site.encode()).hexdigest()[:48]}.sha256.site.sublet"


def repeat(attempt: Callable[[], T], deadline: float = math.inf) -> T:
    pauses = iter(PAUSES)
    while True:
        try:
            return attempt()
        except Unavailable as error:
            pause = next(pauses, None)
            if pause is None or time.monotonic() + pause >= deadline:
                raise Unavailable(str(error)) from None
        time.sleep(pause)


class Channels:
    """One channel to each daemon, dialled when it is first called."""

    def __init__(self, tls: str | os.PathLike[str] | None) -> None:
        folder = tls or os.environ.get("SUBLET_TLS")
        self._credentials = _credentials(Path(folder)) if folder else None
        self._lock = threading.Lock()
        self._open: dict[Daemon, grpc.Channel] = {}
        self._close = weakref.finalize(self, _close_all, self._open)
        # The program's own exit handlers may still have jobs to finish.
        self._close.atexit = False

    def close(self) -> None:
        with self._lock:
            self._close()

    def call(
        self, to: Daemon, method: str, request: Message, reply: type[Reply], timeout: float
    ) -> Reply:
        try:
            send: grpc.UnaryUnaryMultiCallable[bytes, Reply] = self._channel(to).unary_unary(
                f"/sublet.v1.{method}", response_deserializer=reply.FromString
            )
            return send(request.SerializeToString(), timeout=timeout)
        except grpc.RpcError as error:
            raise _translate(error, to.address, method) from None
        except ValueError:
            # gRPC's word for a channel that another thread has just closed.
            raise Invalid("the client is closed") from None

    def _channel(self, to: Daemon) -> grpc.Channel:
        with self._lock:
            if not self._close.alive:
                raise Invalid("the client is closed")
            if to not in self._open:
                self._open[to] = self._dial(to)
            return self._open[to]

    def _dial(self, to: Daemon) -> grpc.Channel:
        host, _, port = to.address.rpartition(":")
        # Names under localhost are loopback (RFC 6761), which not every resolver knows.
        if host.endswith(".localhost") and "SUBLET_IN_CONTAINER" not in os.environ:
            host = "127.0.0.1"
        target = f"dns:///{host}:{port}"
        if self._credentials is None:
            return grpc.insecure_channel(target, OPTIONS)
        name = ("grpc.ssl_target_name_override", to.server_name)
        return grpc.secure_channel(target, self._credentials, (*OPTIONS, name))


def _close_all(channels: dict[Daemon, grpc.Channel]) -> None:
    for channel in channels.values():
        channel.close()


def _credentials(folder: Path) -> grpc.ChannelCredentials:
    ca, key, cert = (folder / name for name in ("ca.pem", "key.pem", "cert.pem"))
    try:
        files = [path.read_bytes() for path in (ca, key, cert)]
        # gRPC would take bad files, and then only fail to connect.
        ssl.create_default_context(cafile=ca).load_cert_chain(cert, key, password="")
    except OSError as error:
        cause = f"{error.filename or folder}: {error.strerror}"
        raise Invalid(f"cannot use {cause}; name a folder that `sublet certs` wrote") from None
    return grpc.ssl_channel_credentials(*files)


def _translate(error: grpc.RpcError, address: str, method: str) -> Error:
    code = error.code()
    words = error.details() or code.name
    if code in CALLERS:
        return Invalid(words)
    if code == StatusCode.NOT_FOUND:
        return NotFound(words)
    if code == StatusCode.UNIMPLEMENTED:
        return Error(f"{address} has no {method}; it is another kind of daemon, or an older one")
    # Only a daemon's own replies carry details.
    is_own = any(it.key == "grpc-status-details-bin" for it in error.trailing_metadata() or ())
    if not is_own or code == StatusCode.DEADLINE_EXCEEDED:
        return NoAnswer(
            f"cannot reach {address}: {words}; check that the daemon runs there, "
            "and that both or neither of you use TLS, from one CA"
        )
    if code in (StatusCode.UNAVAILABLE, StatusCode.RESOURCE_EXHAUSTED):
        return Unavailable(words)
    return Error(words)
