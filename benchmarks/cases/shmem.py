"""One OpenSHMEM program on two PEs, built with tensorbus and with Open MPI, and run in turn."""

import os
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from harness import Result, Settings, Skipped, Timing, faster_than, in_microseconds, require_cores
from program import find_program

ROUNDS = 9
SOURCE = Path(__file__).parent.parent / "shmem.c"
#: Open MPI's OpenSHMEM cannot finalise with its memory patcher.
OPTIONS = "--allow-run-as-root --use-hwthread-cpus --bind-to hwthread --mca memory ^patcher -n 2"


def time_cases(program: str, settings: Settings) -> dict[str, float]:
    output = subprocess.check_output(
        ["oshrun", *OPTIONS.split(), program],
        env=os.environ | {"TENSORBUS_DIR": str(settings.bus)},
        stdin=subprocess.DEVNULL,
        text=True,
    )
    rows = (line.split("=") for line in output.splitlines())
    return {name: float(seconds) * 1e3 for name, seconds in rows}


def run(settings: Settings) -> Iterator[Result]:
    require_cores(2)
    if shutil.which("oshcc") is None:
        raise Skipped("it needs Open MPI's OpenSHMEM")
    theirs = str(settings.scratch / "shmem")
    subprocess.run(["oshcc", "-O3", SOURCE, "-o", theirs], check=True)
    samples: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for _ in range(ROUNDS):
        for side, program in enumerate((find_program("tensorbus_bench_shmem"), theirs)):
            for name, milliseconds in time_cases(program, settings).items():
                samples[name][side].append(milliseconds)
    for name, (ours, peer) in samples.items():
        timings = Timing(f"OpenSHMEM {name}", ours), Timing("Open MPI", peer)
        yield in_microseconds(faster_than(*timings, 1))
