"""The calls that users make."""

import math
import os
import time
from collections.abc import Iterable, Iterator
from numbers import Integral, Real
from typing import TYPE_CHECKING

from google.protobuf.message import Message

from ._discovery import Discovery
from ._transport import PATIENCE, Channels, Daemon, Reply, daemon, repeat, site_name
from ._types import Demand, Ended, Error, Invalid, Job, Refused, Timeout, Unavailable
from .v1 import broker_pb2, jobs_pb2, site_pb2

if TYPE_CHECKING:
    from typing_extensions import Self

OVER = ("finished", "timed-out", "cancelled", "expired", "refused")
# A site may spend 20 s borrowing nodes for a job.
PLACE_PATIENCE = 25.0
# How long after its wait has run out a job that cannot be reached is still sought.
MARGIN = 60.0


class _Client:
    def __init__(self, tls: str | os.PathLike[str] | None) -> None:
        self._channels = Channels(tls)

    def close(self) -> None:
        """Closes the connections. Jobs and demand stay as they are."""
        self._channels.close()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call_site(self, site: Daemon, method: str, request: Message, reply: type[Reply]) -> Reply:
        method = f"SiteService/{method}"
        return repeat(lambda: self._channels.call(site, method, request, reply, PATIENCE))


class Grid(_Client):
    """One client of a grid, which threads may share. It dials nothing until its first call.

    `tls` is a folder that `sublet certs` wrote. The default is $SUBLET_TLS, or else plain text.
    """

    def __init__(self, *registries: str, tls: str | os.PathLike[str] | None = None) -> None:
        super().__init__(tls)
        self._brokers = Discovery(registries, self._channels)

    @property
    def broker(self) -> str:
        """The name of the broker in use. Reading it may ask a registry."""
        return repeat(self._brokers.broker).name

    def place(
        self,
        id: str,
        org: str,
        cpus: int,
        *,
        memory: int = 0,
        gpus: int = 0,
        pool: str = "",
        time_limit: float = 0,
        wait: float = 0,
    ) -> Job:
        """Starts a job, or queues it for up to `wait` seconds. It is safe to repeat with one id.

        `memory` is in bytes, for the whole job. `time_limit` is in seconds, and 0 means a day.
        Raises `Refused` if no site admits the job, and `Ended` if this id has already ended.
        """
        if not _text("id", id):
            raise Invalid("id must not be empty")
        job = jobs_pb2.Job(
            consumer=_text("org", org),
            cpus=_count("cpus", cpus, least=1),
            memory_bytes=_count("memory", memory, most=2**64 - 1),
            gpus=_count("gpus", gpus),
            pool=_text("pool", pool),
            time_limit_seconds=_seconds("time_limit", time_limit),
        )
        request = broker_pb2.PlaceRequest(
            id=id, job=job, wait_seconds=_seconds("wait", wait), client=self._brokers.client
        )
        reply = self._brokers.call(
            "BrokerService/Place", request, broker_pb2.PlaceResponse, PLACE_PATIENCE
        )
        if reply.HasField("status"):
            return _alive(_job(reply.status))
        if reply.HasField("site"):
            raise Error(f"the broker is of an older release, which cannot start {id}; upgrade it")
        raise _refusal(id, reply)

    def wait(self, job: Job, timeout: float | None = None) -> Job:
        """The job, once it runs. Raises `Ended` if it never will, or `Timeout`."""
        endless = timeout is None or timeout == math.inf
        deadline = math.inf if endless else time.monotonic() + _seconds("timeout", timeout)
        seen, pause = time.monotonic(), 0.05
        while True:
            try:
                job = _alive(self._get(job.org, job.id, job.site, deadline))
                if job.state == "running":
                    return job
                seen, news = time.monotonic(), f"it is {job.state}"
            except Unavailable as error:
                left = job.seconds_left if job.state == "waiting" else None
                if time.monotonic() > seen + (left or 0) + MARGIN:
                    raise
                news = str(error)
            if time.monotonic() >= deadline:
                raise Timeout(f"job {job.id} was not seen to start in {timeout} s: {news}")
            time.sleep(max(min(pause, deadline - time.monotonic()), 0))
            pause = min(2 * pause, 1.0)

    def finish(self, job: Job) -> None:
        """Frees a running job's CPUs. One that has ended stays as it was."""
        if job.state != "running":
            # It may have started since, and at another site.
            job = self._get(job.org, job.id, job.site)
        if job.state in OVER:
            return
        if job.state != "running":
            raise Invalid(f"job {job.id} is {job.state}, so it cannot finish; cancel it instead")
        site = daemon(job.address, site_name(job.site))
        request = site_pb2.FinishJobRequest(site=job.site, id=job.id, consumer=job.org)
        self._call_site(site, "FinishJob", request, site_pb2.FinishJobResponse)

    def get(self, org: str, id: str) -> Job:
        """The job in any state. Raises `NotFound` if it is unknown, or ended over an hour ago."""
        return self._get(_text("org", org), _text("id", id), "")

    def cancel(self, job: Job) -> Job:
        """Takes a job out of the queue, or frees its CPUs. It stops nothing in a batch system."""
        request = jobs_pb2.CancelJobRequest(consumer=job.org, id=job.id, site=job.site)
        reply = self._brokers.call("JobService/CancelJob", request, jobs_pb2.CancelJobResponse)
        return _job(reply.job)

    def jobs(self, org: str = "", states: Iterable[str] = ()) -> Iterator[Job]:
        """By organisation and id. After the last, raises `Unavailable` if a site's are missing."""
        # A string is an iterable too, of letters.
        wanted = [_text("a state", it) for it in ([states] if isinstance(states, str) else states)]
        request = jobs_pb2.ListJobsRequest(consumer=_text("org", org), states=wanted)
        missing: dict[str, str] = {}
        while True:
            page = self._brokers.call("JobService/ListJobs", request, jobs_pb2.ListJobsResponse)
            yield from map(_job, page.jobs)
            missing.update(page.unreachable)
            if not page.next_page_token:
                break
            request.page_token = page.next_page_token
        if missing:
            causes = "; ".join(f"{site}: {why}" for site, why in sorted(missing.items()))
            raise Unavailable(f"the jobs of some sites are missing. {causes}")

    def _get(self, org: str, id: str, site: str, deadline: float = math.inf) -> Job:
        request = jobs_pb2.GetJobRequest(consumer=org, id=id, site=site)
        method, reply = "JobService/GetJob", jobs_pb2.GetJobResponse
        return _job(self._brokers.call(method, request, reply, deadline=deadline).job)


class Site(_Client):
    """One site's daemon, for a workload manager. `tls` is as for `Grid`."""

    def __init__(self, address: str, tls: str | os.PathLike[str] | None = None) -> None:
        super().__init__(tls)
        self._site = daemon(address, "site.sublet")

    def demand(self, workload: str, nodes: int) -> Demand:
        """Says how many nodes a workload needs now, with those that it holds."""
        request = site_pb2.SetDemandRequest(
            workload=_text("workload", workload), nodes=_count("nodes", nodes)
        )
        it = self._call_site(self._site, "SetDemand", request, site_pb2.SetDemandResponse).status
        return Demand(demand=it.demand, local=it.local, borrowed=it.borrowed, short=it.short)


def _job(status: jobs_pb2.JobStatus) -> Job:
    return Job(
        id=status.id,
        org=status.job.consumer,
        cpus=status.job.cpus,
        state=status.state,
        site=status.site,
        address=status.address,
        pool=status.pool,
        borrowed=status.borrowed,
        waited_seconds=status.waited_seconds,
        ran_seconds=status.ran_seconds,
        seconds_left=status.seconds_left if status.HasField("seconds_left") else None,
    )


def _alive(job: Job) -> Job:
    if job.state in OVER:
        raise Ended(job)
    return job


def _refusal(id: str, reply: broker_pb2.PlaceResponse) -> Refused:
    causes = "; ".join(f"{it.site}: {it.detail} ({it.rule})" for it in reply.refusals)
    prospect = reply.prospect
    return Refused(
        f"no site admits {id}. {causes or 'The broker knows of none that takes jobs'}",
        prospect.waiting_could_help,
        prospect.wait_seconds if prospect.HasField("wait_seconds") else None,
    )


# These catch what protobuf would choke on. Finer limits are for the daemons to set.
def _text(name: str, value: object) -> str:
    if isinstance(value, str) and value.isprintable():
        return value
    raise Invalid(f"{name} must be a printable string, not {value!r}")


def _count(name: str, value: object, least: int = 0, most: int = 2**32 - 1) -> int:
    if isinstance(value, Integral) and least <= int(value) <= most:
        return int(value)
    raise Invalid(f"{name} must be an integer from {least} to {most:,}, not {value!r}")


def _seconds(name: str, value: object) -> float:
    if isinstance(value, Real) and value < 2**64 and not value < 0:
        return float(value)
    raise Invalid(f"{name} must be a finite number of seconds, 0 or more, not {value!r}")
