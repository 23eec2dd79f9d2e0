"""Drives the installed package against a testbed that has at least two brokers.

    SUBLET_TLS=DIR python drive.py REGISTRY SITE_ADDR WORKLOAD

It prints `kill NAME`, reads a line once that broker is dead, and ends by printing `ok`.
"""

import sys
import uuid
from collections.abc import Callable
from typing import TypeVar

import sublet

E = TypeVar("E", bound=sublet.Error)
ORG = "physics"


def raised(kind: type[E], call: Callable[[], object]) -> E:
    try:
        result = call()
    except kind as error:
        return error
    raise AssertionError(f"expected {kind.__name__}, and got {result}")


def main(registry: str, site_address: str, workload: str) -> None:
    first, second, third, huge = (uuid.uuid4().hex for _ in range(4))
    with sublet.Grid(registry) as grid:
        job = grid.place(first, ORG, 1)
        assert (job.id, job.org, job.cpus, job.state) == (first, ORG, 1, "running"), job
        again = grid.place(first, ORG, 1)
        assert again.site == job.site, (job, again)

        killed = grid.broker
        print("kill", killed, flush=True)
        sys.stdin.readline()

        found = grid.get(ORG, first)
        assert (found.state, found.site) == ("running", job.site), found
        assert grid.broker != killed, killed
        again = grid.place(first, ORG, 1)
        assert again.site == job.site, (job, again)
        running = [it.id for it in grid.jobs(ORG, ["running"])]
        assert running.count(first) == 1, running
        grid.finish(job)
        found = grid.get(ORG, first)
        assert found.state == "finished", found

        queued = grid.place(second, ORG, 1, wait=60)
        found = grid.wait(queued, timeout=60)
        assert (found.id, found.state) == (second, "running"), found
        # As it was placed, so that finish must find out where it went.
        grid.finish(queued)
        found = grid.get(ORG, second)
        assert found.state == "finished", found

        found = grid.cancel(grid.place(third, ORG, 1, wait=60))
        assert found.state == "cancelled", found
        raised(sublet.Ended, lambda: grid.wait(found))

        refused = raised(sublet.Refused, lambda: grid.place(huge, ORG, 1_000_000))
        assert not refused.waiting_could_help, refused
        raised(sublet.NotFound, lambda: grid.get(ORG, uuid.uuid4().hex))
        ended = raised(sublet.Ended, lambda: grid.place(first, ORG, 1))
        assert ended.job.state == "finished", ended

    with sublet.Site(site_address) as site:
        demand = site.demand(workload, 2)
        assert demand.demand == 2, demand
    print("ok")


if __name__ == "__main__":
    main(*sys.argv[1:])
