"""Collectives on two ranks beside Open MPI's. Times are geometric means from 8 B to 64 MiB."""

import os
from collections.abc import Iterator
from dataclasses import replace

from harness import Result, Settings, in_microseconds, require_cores, within
from sweeps import COLLECTIVES, beside_mpi, mean_gain, measure, summarise


def run(settings: Settings) -> Iterator[Result]:
    require_cores(2)
    sweeps = measure(settings, 2, "repeated")
    yield from summarise(sweeps, 2, ordinary=1)
    name, largest = "2 ranks, all_reduce of 64 MiB", sweeps["all_reduce"][64 << 20]
    yield beside_mpi(name, largest, "symmetric", 4)
    yield in_microseconds(within(replace(largest["symmetric"], name=name), largest["memcpy"], 1.5))

    sweeps = measure(settings, 2, "used")
    for collective in COLLECTIVES:
        for buffers in ("symmetric", "ordinary"):
            yield mean_gain(f"2 ranks, {collective} and use", sweeps[collective], buffers, None)

    crowd = 2 * len(os.sched_getaffinity(0))
    barrier = measure(settings, crowd, "barrier")["barrier"][0]
    yield beside_mpi(f"{crowd} ranks on {crowd // 2} cores, barrier", barrier, "symmetric", 1)
