"""Which broker a client uses, and moving to another."""

import math
import secrets
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from google.protobuf.message import Message

from ._transport import PATIENCE, Channels, Daemon, NoAnswer, Reply, daemon, repeat
from ._types import Error, Invalid, NotFound, Unavailable
from .v1 import registry_pb2 as pb

# A client asks again this often, so that a new broker gets its share.
KEPT_FOR = 30.0
REGISTRY_PATIENCE = 2.0
MOST_AVOIDED = 100


class Discovery:
    def __init__(self, registries: Iterable[str], channels: Channels) -> None:
        self.client = secrets.token_hex(8)
        self._channels = channels
        self._lock = threading.Lock()
        # The one that answered last comes first.
        self._registries = [daemon(address, "registry.sublet") for address in registries]
        if not self._registries:
            raise Invalid("name at least one registry, as HOST:PORT")
        self._chosen: pb.Broker | None = None
        self._until = -math.inf
        self._avoided_until: dict[str, float] = {}

    def call(
        self,
        method: str,
        request: Message,
        reply: type[Reply],
        patience: float = PATIENCE,
        deadline: float = math.inf,
    ) -> Reply:
        """Calls a broker, and others while they fail."""

        def attempt() -> Reply:
            broker = self.broker()
            to = daemon(broker.address, "broker.sublet")
            start = time.monotonic()
            # Even a deadline that has passed allows one look.
            timeout = min(patience, max(deadline - start, 1.0))
            try:
                return self._channels.call(to, method, request, reply, timeout)
            except NoAnswer:
                # The caller's haste is no fault of the broker's. Timers may fire a little early.
                if timeout == patience or time.monotonic() < start + timeout - 0.1:
                    self._abandon(broker.name)
                raise

        return repeat(attempt, deadline)

    def broker(self) -> pb.Broker:
        with self._lock:
            if self._chosen is None or time.monotonic() >= self._until:
                try:
                    self._chosen = self._pick()
                except Unavailable:
                    # Brokers carry on without a registry, so the last one is still worth a try.
                    if self._chosen is None:
                        raise
                self._until = time.monotonic() + KEPT_FOR
            return self._chosen

    def _pick(self) -> pb.Broker:
        now = time.monotonic()
        self._avoided_until = {name: at for name, at in self._avoided_until.items() if at > now}
        avoid = list(self._avoided_until)[-MOST_AVOIDED:]
        causes = []
        for _ in range(len(self._registries)):
            try:
                if avoid:
                    # If all have failed, one of them may be back.
                    with suppress(NotFound):
                        return self._ask_first_registry(avoid)
                return self._ask_first_registry([])
            except Invalid:
                raise
            except Error as error:
                causes.append(str(error))
                self._registries = self._registries[1:] + self._registries[:1]
        raise Unavailable(f"no broker can be asked: {'. '.join(causes)}")

    def _ask_first_registry(self, avoid: list[str]) -> pb.Broker:
        request = pb.PickBrokerRequest(client=self.client, avoid=avoid)
        return self._ask(self._registries[0], "PickBroker", request, pb.PickBrokerResponse).broker

    def _abandon(self, name: str) -> None:
        with self._lock:
            if self._chosen is not None and self._chosen.name == name:
                self._until = -math.inf
            # One report is enough, however many threads and tries meet the fault.
            if self._avoided_until.get(name, -math.inf) > time.monotonic():
                return
            self._avoided_until[name] = time.monotonic() + KEPT_FOR
        request = pb.ReportFaultRequest(broker=name)
        for registry in self._registries:
            with suppress(Error):
                self._ask(registry, "ReportFault", request, pb.ReportFaultResponse)

    def _ask(self, to: Daemon, method: str, request: Message, reply: type[Reply]) -> Reply:
        method = f"RegistryService/{method}"
        return self._channels.call(to, method, request, reply, REGISTRY_PATIENCE)
