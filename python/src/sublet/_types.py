"""What calls return and raise."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Job:
    """A job as it was when a broker last told of it."""

    id: str
    org: str
    cpus: int
    state: str
    """Such as "waiting", "starting", "running" or "finished". Later releases may add more."""
    site: str
    """Where it runs or, while it waits, where it is stored."""
    address: str
    pool: str
    borrowed: bool
    waited_seconds: float
    ran_seconds: float
    seconds_left: float | None
    """Until its wait or its time limit runs out. None once it has ended."""


@dataclass(frozen=True, kw_only=True)
class Demand:
    """A workload's nodes, once its site's own have settled. Borrowed ones come a moment later."""

    demand: int
    local: int
    borrowed: int
    short: int


class Error(Exception):
    """The base of all that this package raises."""


class Invalid(Error):
    """The caller's fault, such as a bad argument or the wrong role. Repeating will not help."""


class NotFound(Error):
    """There is no such job or workload."""


class Unavailable(Error):
    """A daemon did not answer. The call may have had its effect, and is safe to repeat."""


class Timeout(Error):
    """The timeout of `Grid.wait` ran out. The job keeps its place."""


class Refused(Error):
    """No site admits the job. `wait_seconds` is a rough guess at the wait, if there is one."""

    def __init__(
        self, message: str, waiting_could_help: bool = False, wait_seconds: float | None = None
    ) -> None:
        super().__init__(message)
        self.waiting_could_help = waiting_could_help
        self.wait_seconds = wait_seconds


class Ended(Error):
    """The job holds no CPUs and will get none, so do not run it. `job.state` says why."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        job = self.job
        words = {
            "expired": "never ran, since its wait ran out",
            "refused": f"never ran, since {job.site} could not borrow the nodes",
        }
        ended = f"has ended ({job.state}); give a new job a new id"
        return f"job {job.id} of {job.org} {words.get(job.state, ended)}"
