"""What a launch from Python costs, beside CuPy's RawKernel."""

import importlib.util
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import llama
import tensorbus as tb
from harness import Contender, Result, Settings, Skipped, check, in_microseconds, interleave, within

# Few enough that the driver's queue never fills, so the time is the host's alone.
LAUNCHES = 250
ROUNDS = 100
COUNT = 256

BODY = "{ if (threadIdx.x < count) sums[threadIdx.x] += terms[threadIdx.x]; }"
THEIRS = 'extern "C" __global__ void add(unsigned* sums, const unsigned* terms, int count)' + BODY
OURS = "TB_KERNEL(add, tb_u32* sums, const tb_u32* terms, int count)" + BODY


def timed(launch: Callable[..., object], *arguments: object) -> Contender:
    def one_round() -> float:
        start = time.perf_counter()
        for _ in range(LAUNCHES):
            launch((1,), (COUNT,), arguments)
        seconds = time.perf_counter() - start
        tb.device(llama.DEVICE).synchronize()
        return seconds / LAUNCHES

    return one_round


def run(settings: Settings) -> Iterator[Result]:
    llama.require_gpu(gigabytes=1)
    if not importlib.util.find_spec("cupy"):
        raise Skipped("it needs CuPy")
    import cupy

    ours = tb.device(llama.DEVICE).compile(OURS, cache=False).kernel("add").launch
    placed: dict[str, tuple[Any, Callable[[Any], Any]]] = {
        "CuPy's RawKernel": (cupy.RawKernel(THEIRS, "add"), cupy.asarray),
        "Launch on tb.Tensor": (ours, lambda array: tb.as_tensor(array).copy_to(llama.DEVICE)),
        "Launch on PyTorch tensors": (ours, lambda array: torch.from_numpy(array).to(llama.DEVICE)),
        "Launch on CuPy arrays": (ours, cupy.asarray),
    }
    terms = np.random.default_rng(0).integers(0, 2**32, COUNT, np.uint32)
    sums = {name: place(np.zeros_like(terms)) for name, (_, place) in placed.items()}
    contenders = {
        name: timed(launch, sums[name], place(terms), np.int32(COUNT))
        for name, (launch, place) in placed.items()
    }
    peer, *timings = interleave(contenders, ROUNDS, warmup=1)
    expected = terms * np.uint32(LAUNCHES * (ROUNDS + 1))
    for name, found in sums.items():
        check(tb.as_tensor(found).tobytes() == expected.tobytes(), name)
    for timing in timings:
        yield in_microseconds(within(timing, peer, 1))
