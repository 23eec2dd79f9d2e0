"""The peer of `simulate`: SimPy firing bare timeouts. Takes the number of events."""

import json
import random
import sys
import time
from collections.abc import Generator

import simpy

PROCESSES = 4


def wait(world: simpy.Environment, events: int) -> Generator[simpy.Event, None, None]:
    for _ in range(events):
        yield world.timeout(random.expovariate(0.01))


def main(events: int) -> None:
    world = simpy.Environment()
    for _ in range(PROCESSES):
        world.process(wait(world, events // PROCESSES))
    began = time.perf_counter()
    world.run()
    print(json.dumps({"events_per_second": events / (time.perf_counter() - began)}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
