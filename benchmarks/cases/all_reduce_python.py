"""What an all-reduce of 1 KiB between two Python processes costs, beside PyTorch's gloo."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

import tensorbus as tb
from harness import Result, Settings, check, faster_than, in_microseconds, interleave, require_cores
from worker import Worker

COUNT = 256
ROUNDS = 21
# Each call doubles the values, and this many leave them finite.
CALLS = 100
GLOO = "gloo"
OURS = (
    "1 KiB all_reduce of a symmetric tb.Tensor",
    "1 KiB all_reduce of a NumPy array",
    "1 KiB all_reduce of a PyTorch tensor",
)


class Side:
    def __init__(self, settings: Settings, rank: int) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = f"file://{settings.scratch / 'store'}"
        dist.init_process_group(GLOO, init_method=store, rank=rank, world_size=2)
        self._group = tb.Bus(settings.bus).join("job", rank, 2)
        self._terms = np.random.default_rng(0).normal(size=(2, COUNT)).astype(np.float32)
        tensors = self._group.empty(COUNT, "float32"), np.empty(COUNT, "f"), torch.empty(COUNT)
        self._calls: dict[str, tuple[Callable[[Any], object], Any]] = {
            name: (self._group.all_reduce, each) for name, each in zip(OURS, tensors, strict=True)
        }
        self._calls[GLOO] = dist.all_reduce, torch.empty(COUNT)
        # Only this thread: gloo's own may run on any core.
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])

    def run(self, name: str) -> float:
        all_reduce, tensor = self._calls[name]
        values = np.from_dlpack(tensor)
        values[:] = self._terms[self._group.rank]
        for _ in range(10):
            self._group.barrier()
        start = time.perf_counter()
        for _ in range(CALLS):
            all_reduce(tensor)
        seconds = time.perf_counter() - start
        check(np.array_equal(values, np.ldexp(self._terms.sum(axis=0), CALLS - 1)), name)
        return seconds / CALLS


follower: list[Side] = []


def start_following(settings: Settings) -> None:
    follower.append(Side(settings, 1))


def follow(name: str) -> None:
    follower[0].run(name)


def run(settings: Settings) -> Iterator[Result]:
    def one_round(name: str) -> float:
        worker.start(follow, name)
        seconds = side.run(name)
        worker.result()
        return seconds

    require_cores(2)
    with Worker() as worker:
        worker.start(start_following, settings)
        side = Side(settings, 0)
        worker.result()
        *ours, gloo = interleave({name: partial(one_round, name) for name in (*OURS, GLOO)}, ROUNDS)
        worker.start(dist.destroy_process_group)
        dist.destroy_process_group()
        worker.result()
    yield from (in_microseconds(faster_than(timing, gloo, None)) for timing in ours)
