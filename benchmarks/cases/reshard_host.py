"""Reshard 8192 x 4096 float32 between two ranks, beside DTensor on gloo and beside memcpy."""

import ctypes
import os
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.distributed as dist
from torch.distributed import tensor as dtensor
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.dlpack import from_dlpack

import tensorbus as tb
from harness import Result, Settings, check, faster_than, interleave, require_cores, within
from worker import Worker

SHAPE = (8192, 4096)
PLACEMENTS: dict[str, tuple[dtensor.Placement, tb.Shard | tb.Replicate | tb.Partial]] = {
    "S(0)": (dtensor.Shard(0), tb.Shard(0)),
    "S(1)": (dtensor.Shard(1), tb.Shard(1)),
    "R": (dtensor.Replicate(), tb.Replicate()),
    "P": (dtensor.Partial(), tb.Partial()),
}
#: What a group keeps of the results that were dropped.
KEPT_BYTES = 256 << 20
CASES = [("S(0)", "R"), ("S(0)", "S(1)"), ("P", "R"), ("P", "S(0)")]


class Rank:
    """One worker's state. Each timed method returns its local result."""

    def __init__(self, settings: Settings, rank: int) -> None:
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
        torch.set_num_threads(1)
        store = f"file://{settings.scratch}/store"
        dist.init_process_group("gloo", store, rank=rank, world_size=2)
        self.mesh = init_device_mesh("cpu", (2,))
        self.group = tb.Bus(settings.bus).join("reshard", rank, 2)

    def prepare(self, source: str, destination: str) -> None:
        rank = self.group.rank
        layout = tb.Layout(tb.Mesh([0, 1]), [PLACEMENTS[source][1]])
        local = torch.randn(layout.local_shape(SHAPE, rank) or ())
        self.source = dtensor.DTensor.from_local(local, self.mesh, [PLACEMENTS[source][0]])
        self.placement, placement = PLACEMENTS[destination]
        self.layout = tb.Layout(layout.mesh, [placement])
        self.symmetric = tb.Sharded(self.group.empty(local.shape, "float32"), SHAPE, layout, rank)
        tb.copy(self.symmetric.local, local)
        self.expected = self.by_gloo().contiguous()
        # NumPy asks for huge pages, which serve memcpy and reshard alike.
        self.original = self.expected.numpy().copy()
        self.given = tb.Sharded(self.original.copy(), SHAPE, self.layout, rank)

    def by_gloo(self) -> torch.Tensor:
        return self.source.redistribute(placements=[self.placement]).to_local()

    def into_new(self) -> torch.Tensor:
        return from_dlpack(tb.reshard(self.group, self.source, self.layout).local)

    def into_given(self) -> object:
        return tb.reshard(self.group, self.symmetric, self.given).local

    def by_memcpy(self) -> object:
        to = self.given.local
        ctypes.memmove(to.ctypes.data, self.original.ctypes.data, to.nbytes)
        return to

    def time(self, method: Callable[["Rank"], object]) -> float:
        self.given.local[:, ::1021] = 0
        self.group.barrier()
        start = time.perf_counter()
        result = method(self)
        seconds = time.perf_counter() - start
        self.group.barrier()
        check(torch.equal(torch.as_tensor(result), self.expected), method.__name__)
        return seconds

    def time_with_fresh_pages(self) -> float:
        """Other results hold all that the group had kept, as if none had ever been dropped."""
        held = [self.into_new() for _ in range(KEPT_BYTES // self.expected.nbytes)]
        seconds = self.time(Rank.into_new)
        held.clear()
        return seconds


_ranks: list[Rank] = []


def join(settings: Settings, rank: int) -> None:
    _ranks.append(Rank(settings, rank))


def act(method: Callable[..., object], *arguments: object) -> object:
    return method(_ranks[0], *arguments)


def slowest(workers: list[Worker], method: Callable[..., object], *arguments: object) -> float:
    for worker in workers:
        worker.start(act, method, *arguments)
    return max(worker.result() or 0.0 for worker in workers)


def run(settings: Settings) -> Iterator[Result]:
    require_cores(2)
    with Worker() as first, Worker() as second:
        workers = [first, second]
        for rank, worker in enumerate(workers):
            worker.start(join, settings, rank)
        for worker in workers:
            worker.result()
        for source, destination in CASES:
            slowest(workers, Rank.prepare, source, destination)
            methods: dict[str, Callable[[Rank], object]] = {
                f"{source} to {destination}, a DTensor into new memory": Rank.into_new,
                "DTensor on gloo": Rank.by_gloo,
                f"{source} to {destination}, symmetric into given": Rank.into_given,
                "memcpy of the result on each rank": Rank.by_memcpy,
            }
            contenders = {
                name: partial(slowest, workers, Rank.time, each) for name, each in methods.items()
            }
            contenders["  with no dropped result to reuse"] = partial(
                slowest, workers, Rank.time_with_fresh_pages
            )
            new, gloo, given, memcpy, fresh = interleave(contenders, rounds=9)
            yield faster_than(new, gloo, 5)
            yield faster_than(fresh, gloo, None)
            yield within(given, memcpy, 1.5)
