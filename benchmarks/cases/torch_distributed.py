"""An all-reduce between two processes through torch.distributed, on our back end and on gloo."""

import os
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

import tensorbus.torch  # noqa: F401
from harness import Result, Settings, check, faster_than, in_microseconds, interleave, require_cores
from worker import Worker

BACKENDS = ("tensorbus", "gloo")
SMALL, LARGE = 256, 16 << 20
# Each call doubles the values, and this many leave them finite.
CALLS = {SMALL: 100, LARGE: 2}
ROUNDS = {SMALL: 21, LARGE: 9}


class Side:
    def __init__(self, settings: Settings, rank: int) -> None:
        os.environ.update(GLOO_SOCKET_IFNAME="lo", TENSORBUS_DIR=str(settings.bus))
        torch.set_num_threads(1)
        store = f"file://{settings.scratch / 'store'}"
        dist.init_process_group("tensorbus", init_method=store, rank=rank, world_size=2)
        self._groups: dict[str, Any] = {"tensorbus": None, "gloo": dist.new_group(backend="gloo")}
        terms = torch.randn(2, LARGE, generator=torch.Generator().manual_seed(0))
        self._own, self._sum, self._values = terms[rank], terms.sum(0), torch.empty(LARGE)
        # Only this thread: gloo's own may run on any core.
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])

    def run(self, backend: str, count: int) -> float:
        group, values = self._groups[backend], self._values[:count].copy_(self._own[:count])
        for _ in range(10):
            dist.barrier()
        start = time.perf_counter()
        for _ in range(CALLS[count]):
            dist.all_reduce(values, group=group)
        seconds = time.perf_counter() - start
        check(torch.equal(values, self._sum[:count] * 2.0 ** (CALLS[count] - 1)), backend)
        return seconds / CALLS[count]


follower: list[Side] = []


def start_following(settings: Settings) -> None:
    follower.append(Side(settings, 1))


def follow(backend: str, count: int) -> None:
    follower[0].run(backend, count)


def run(settings: Settings) -> Iterator[Result]:
    def one_round(backend: str, count: int) -> float:
        worker.start(follow, backend, count)
        seconds = side.run(backend, count)
        worker.result()
        return seconds

    def compare(size: str, count: int, factor: float) -> Result:
        names = f"{size} dist.all_reduce", "gloo"
        rounds = (partial(one_round, backend, count) for backend in BACKENDS)
        ours, gloo = interleave(dict(zip(names, rounds, strict=True)), ROUNDS[count])
        return faster_than(ours, gloo, factor)

    require_cores(2)
    with Worker() as worker:
        worker.start(start_following, settings)
        side = Side(settings, 0)
        worker.result()
        results = in_microseconds(compare("1 KiB", SMALL, 20)), compare("64 MiB", LARGE, 2)
        worker.start(dist.destroy_process_group)
        dist.destroy_process_group()
        worker.result()
    yield from results
