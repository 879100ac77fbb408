"""Runs the program that times collectives under mpirun, and sums up its sweeps of sizes."""

import os
import shutil
import statistics
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from harness import Result, Settings, Skipped, Timing, faster_than, in_microseconds
from program import find_program

#: By contender: "symmetric", "ordinary", "mpi", and at some sizes "barrier" or "memcpy".
Point = dict[str, Timing]
#: By bytes for each rank, or for each pair of ranks.
Sweep = dict[int, Point]

COLLECTIVES = ("all_reduce", "all_to_all", "all_gather", "broadcast")


def measure(settings: Settings, ranks: int, mode: str) -> dict[str, Sweep]:
    if shutil.which("mpirun") is None:
        raise Skipped("it needs Open MPI")
    fits = ranks <= len(os.sched_getaffinity(0))
    binding = ["--bind-to", "hwthread"] if fits else ["--oversubscribe", "--bind-to", "none"]
    launcher = ["mpirun", "--allow-run-as-root", "--use-hwthread-cpus", *binding, "-n", str(ranks)]
    output = subprocess.check_output(
        [*launcher, find_program("tensorbus_bench_collectives"), mode],
        env=os.environ | {"TENSORBUS_DIR": str(settings.bus)},
        stdin=subprocess.DEVNULL,
        text=True,
    )
    return read_sweeps(output)


def read_sweeps(output: str) -> dict[str, Sweep]:
    sweeps: dict[str, Sweep] = defaultdict(lambda: defaultdict(dict))
    for name, size, contender, *seconds in map(str.split, output.splitlines()):
        sweeps[name][int(size)][contender] = Timing(contender, [float(s) * 1e3 for s in seconds])
    return sweeps


def gain(point: Point, buffers: str) -> float:
    return point["mpi"].median / point[buffers].median


def beside_mpi(name: str, point: Point, buffers: str, factor: float | None) -> Result:
    ours, peer = replace(point[buffers], name=name), replace(point["mpi"], name="Open MPI")
    return in_microseconds(faster_than(ours, peer, factor))


def mean_gain(name: str, sweep: Sweep, buffers: str, factor: float | None) -> Result:
    """Its samples are the medians at each size, from the smallest."""
    ours, peer = (
        [point[side].median * 1e3 for point in sweep.values()] for side in (buffers, "mpi")
    )
    means = {
        side: Timing(side, [statistics.geometric_mean(medians) / 1e3])
        for side, medians in ((buffers, ours), ("mpi", peer))
    }
    result = beside_mpi(f"{name}, {buffers}", means, buffers, factor)
    return replace(result, samples=ours, peer_samples=peer)


def worst_size(name: str, sweep: Sweep) -> Result:
    """The smallest size may instead take 1.5 times a barrier."""
    smallest = sweep[min(sweep)]
    excused = smallest["symmetric"].median <= 1.5 * smallest["barrier"].median
    sizes = [size for size, point in sweep.items() if point is not smallest or not excused]
    size = min(sizes, key=lambda size: gain(sweep[size], "symmetric"))
    return beside_mpi(f"{name}, worst: {size} B", sweep[size], "symmetric", 1)


def summarise(sweeps: dict[str, Sweep], ranks: int, ordinary: float | None) -> Iterator[Result]:
    yield beside_mpi(f"{ranks} ranks, barrier", sweeps["barrier"][0], "symmetric", 1)
    for collective in COLLECTIVES:
        name = f"{ranks} ranks, {collective}"
        yield mean_gain(name, sweeps[collective], "symmetric", 2)
        yield worst_size(name, sweeps[collective])
        yield mean_gain(name, sweeps[collective], "ordinary", ordinary)
