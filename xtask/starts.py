"""Each job's start at one site, by sublet and by AccaSim. Takes sublet's binary, an SWF log and the site's CPUs."""

import collections
import collections.abc
import csv
import gzip
import heapq
import json
import os
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

# AccaSim was written before Python 3.10 took this name away.
collections.Mapping = collections.abc.Mapping  # type: ignore[attr-defined]
from accasim.base import allocator_class, scheduler_class, simulator_class  # type: ignore[import-not-found]


class Job(NamedTuple):
    number: int
    submit: int
    seconds: int
    cpus: int
    expected: int


def read(log: Path, most_cpus: int) -> list[Job]:
    with gzip.open(log, "rt") if log.suffix == ".gz" else log.open() as lines:
        rows = [[int(float(cell)) for cell in line.split(";")[0].split()] for line in lines]
    jobs = [Job(r[0], r[1], r[3], r[4] if r[4] > 0 else r[7], max(r[3], r[8])) for r in rows if r]
    jobs = sorted((job for job in jobs if job.seconds > 0 and job.cpus > 0), key=lambda job: job.submit)
    return [job._replace(submit=job.submit - jobs[0].submit) for job in jobs if job.cpus <= most_cpus]


def by_sublet(binary: str, log: Path, cpus: int, scheduler: str) -> dict[int, int]:
    Path("sublet.toml").write_text(
        f"costs.local_move = 0\ndemand.log = {{ trace = {json.dumps(str(log))}, per_node = 1, scheduler = '{scheduler}' }}\n"
        f"site = [{{ name = 'site', nodes = {cpus}, workload = [{{ name = 'batch', demand = 'log' }}] }}]"
    )
    subprocess.run([binary, "predict", "--export", "out"], check=True, stdout=subprocess.DEVNULL)
    with open("out/jobs.csv") as rows:
        return {int(row["job"]): round(float(row["start"])) for row in csv.DictReader(rows)}


def by_accasim(jobs: list[Job], cpus: int, scheduler: str) -> dict[int, int]:
    lines = (f"{j.number} {j.submit} 0 {j.seconds} {j.cpus} -1 1 {j.cpus} {j.expected} 1 1 1 1 1 1 1 -1 -1\n" for j in jobs)
    Path("jobs.swf").write_text("".join(lines))
    machine = {"groups": {"all": {"core": cpus, "mem": cpus}}, "resources": {"all": 1}, "start_time": 0}
    Path("machine.json").write_text(json.dumps(machine))
    kind = {"fcfs": scheduler_class.FirstInFirstOut, "easy": scheduler_class.EASYBackfilling}[scheduler]
    simulator = simulator_class.Simulator(
        "jobs.swf", "machine.json", kind(allocator_class.FirstFit()), RESULTS_FOLDER_PATH=os.getcwd(), show_statistics=False
    )
    simulator.start_simulation()
    rows = (line.split("__") for line in Path("sched-jobs.swf").read_text().splitlines())
    return {
        int(job.split(";")[0]): int(datetime.fromisoformat(times.split(";")[0]).replace(tzinfo=UTC).timestamp())
        for job, _, times in rows
    }


def with_no_reservation(jobs: list[Job], free: int) -> dict[int, int]:
    """Starts whatever fits. AccaSim's EASY works out a reservation, and then gives its allocator an empty one."""
    starts: dict[int, int] = {}
    waiting: list[int] = []
    events = [(job.submit, True, place) for place, job in enumerate(jobs)]
    while events:
        now, is_new, place = heapq.heappop(events)
        if is_new:
            waiting.append(place)
        else:
            free += jobs[place].cpus
        if free == 0 or (events and events[0][0] == now):
            continue
        for place in waiting:
            job = jobs[place]
            if job.cpus <= free:
                free, starts[job.number] = free - job.cpus, now
                heapq.heappush(events, (now + job.seconds, False, place))
        waiting = [place for place in waiting if jobs[place].number not in starts]
    return starts


def main(binary: str, log: Path, cpus: int) -> None:
    os.environ["TZ"] = "UTC"
    time.tzset()
    jobs = read(log, cpus)

    def agreeing(one: dict[int, int], other: dict[int, int]) -> int:
        return sum(one[job.number] == other[job.number] for job in jobs)

    began = time.perf_counter()
    fcfs = by_accasim(jobs, cpus, "fcfs")
    fcfs_seconds = time.perf_counter() - began
    easy = by_accasim(jobs, cpus, "easy")
    counts = {
        "accasim_fcfs_seconds": fcfs_seconds,
        "accasim_easy_seconds": time.perf_counter() - began - fcfs_seconds,
        "jobs": len(jobs),
        "fcfs_starts_as_accasim": agreeing(by_sublet(binary, log, cpus, "fcfs"), fcfs),
        "easy_starts_as_accasim": agreeing(by_sublet(binary, log, cpus, "easy"), easy),
        "accasim_easy_starts_as_with_no_reservation": agreeing(with_no_reservation(jobs, cpus), easy),
    }
    print(json.dumps(counts))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
