"""An all-to-all by a block and a put by a grid, inside kernels, among ranks that are threads."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness import Result, Settings, at_most, within
from program import Program, require_device

HEADERS = Path(__file__).parents[2] / "include"
MICROSECONDS_BY_RANKS = {2: 4, 8: 6}
ROUNDS = 11


def run(settings: Settings) -> Iterator[Result]:
    require_device("cuda:0")
    # So that no two ranks' streams share a queue.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    with Program("tensorbus_bench_in_kernel", str(settings.bus), str(HEADERS)) as program:
        for ranks, limit in MICROSECONDS_BY_RANKS.items():
            name = f"In-kernel all-to-all, 1 KiB a pair, {ranks} ranks"
            (timing,) = program.race({name: f"exchange {ranks}"}, ROUNDS)
            samples = [milliseconds * 1e3 for milliseconds in timing.milliseconds]
            yield replace(at_most(name, timing.median * 1e3, limit, "us"), samples=samples)
        ours, copy = program.race(
            {"Put of 256 MiB by a grid": "put", "cuMemcpyAsync": "copy"}, ROUNDS
        )
        yield within(ours, copy, 1.11)
