"""A softmax in the kernel dialect, beside the same written for CUDA alone."""

from collections.abc import Iterator

from harness import Result, Settings, within
from program import Program, require_device


def run(settings: Settings) -> Iterator[Result]:
    require_device("cuda:0")
    lines = {"Dialect softmax, 8192 x 4096 bfloat16": "ours", "CUDA C++": "peer"}
    with Program("tensorbus_bench_cuda", "softmax") as program:
        ours, peer = program.race(lines, rounds=21)
    yield within(ours, peer, 1.02)
