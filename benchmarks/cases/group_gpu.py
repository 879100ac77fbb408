"""Two ranks on one GPU: a large all-reduce, and a barrier on a stream."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
import torch.distributed as dist
from torch.utils.dlpack import from_dlpack

import nvshmem_peer
import tensorbus as tb
from harness import (
    Absent,
    Contender,
    Result,
    Settings,
    check,
    faster_than,
    in_microseconds,
    interleave,
    within,
)
from program import require_device
from worker import Worker

DEVICE = "cuda:0"
COUNT = 64 << 20
ROUNDS = 7
CALLS = 20
BARRIERS = 50
THREADS = "256 MiB all_reduce, 2 thread ranks"
PROCESSES = "256 MiB all_reduce, 2 processes"
# Between them, the ranks must read both tensors and write both.
COPY = "device copy of 512 MiB"
GLOO = "gloo on CUDA tensors"
QUEUED = "Barrier on a stream, 2 processes"
REPLAYED = "Barrier from a graph, 2 processes"


class Side:
    """One rank. Its methods time one round."""

    def __init__(self, settings: Settings, name: str, rank: int) -> None:
        self._group = tb.Bus(settings.bus).join(name, rank, 2)
        self._stream = torch.cuda.Stream()
        generator = torch.Generator(DEVICE).manual_seed(0)
        self._terms = torch.randn(2, COUNT, device=DEVICE, generator=generator)
        self._tensor = from_dlpack(self._group.empty(COUNT, "float32", DEVICE))
        self._graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()

    def _time(self, call: Callable[[], object], times: int) -> float:
        with torch.cuda.stream(self._stream):
            self._stream.synchronize()
            self._group.barrier()
            start = time.perf_counter()
            for _ in range(times):
                call()
            self._stream.synchronize()
            seconds = time.perf_counter() - start
        # The other rank's clock must not count what this one does next.
        self._group.barrier()
        self._group.check()
        return seconds / times

    def _reduce(self, all_reduce: Callable[[torch.Tensor], object], times: int) -> float:
        with torch.cuda.stream(self._stream):
            self._tensor.copy_(self._terms[self._group.rank])
            seconds = self._time(partial(all_reduce, self._tensor), times)
            # Each call after the first doubles the sum.
            expected = (self._terms[0] + self._terms[1]) * 2 ** (times - 1)
            check(torch.equal(self._tensor, expected), "all_reduce")
        return seconds

    def all_reduce(self) -> float:
        return self._reduce(self._group.all_reduce, CALLS)

    def gloo(self) -> float:
        return self._reduce(dist.all_reduce, 1)

    def copy(self) -> float:
        if self._group.rank == 1:
            return self._time(lambda: None, CALLS)
        return self._time(partial(torch.empty_like(self._terms).copy_, self._terms), CALLS)

    def _queue_barriers(self) -> None:
        stream = tb.Stream(DEVICE, self._stream.cuda_stream)
        for _ in range(BARRIERS):
            self._group.barrier(stream=stream)

    def _check_barriers(self, queue: Callable[[], None]) -> None:
        """Rank 1 writes late, and rank 0 must see that."""
        with torch.cuda.stream(self._stream):
            word = self._tensor[:1].zero_()
            self._time(queue, 1)
            if self._group.rank == 1:
                torch.cuda._sleep(2_000_000)
                self._group.put(word, self._terms[1, :1], 0)
            queue()
            check(self._group.rank == 1 or torch.equal(word, self._terms[1, :1]), "barrier")
            self._stream.synchronize()

    def prepare_barriers(self) -> float:
        self._check_barriers(self._queue_barriers)
        with torch.cuda.graph(self._graph, stream=self._stream):
            self._queue_barriers()
        self._check_barriers(self._graph.replay)
        return 0

    def queued(self) -> float:
        return self._time(self._queue_barriers, 1) / BARRIERS

    def replayed(self) -> float:
        return self._time(self._graph.replay, 1) / BARRIERS


sides: list[Side] = []


def join_as_process(settings: Settings, rank: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = f"file://{settings.scratch / 'store'}"
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    sides.append(Side(settings, "processes", rank))


def act(method: str) -> float:
    return float(getattr(sides[0], method)())


def on_both(worker: Worker, method: str) -> float:
    worker.start(act, method)
    seconds = act(method)
    return max(seconds, float(worker.result()))


def measure_all_reduce(settings: Settings, worker: Worker) -> Iterator[Result]:
    with ThreadPoolExecutor(2) as pool:
        ranks = list(pool.map(partial(Side, settings, "threads"), range(2)))
        contenders: dict[str, Contender] = {
            THREADS: lambda: max(pool.map(Side.all_reduce, ranks)),
            PROCESSES: partial(on_both, worker, "all_reduce"),
            COPY: partial(on_both, worker, "copy"),
            GLOO: partial(on_both, worker, "gloo"),
        }
        *ours, copy, gloo = interleave(contenders, ROUNDS)
    for timing in ours:
        yield within(timing, copy, 1.3)
        yield faster_than(timing, gloo, None)


def measure_barriers(worker: Worker) -> Iterator[Result | Absent]:
    on_both(worker, "prepare_barriers")
    contenders: dict[str, Contender] = {
        QUEUED: partial(on_both, worker, "queued"),
        REPLAYED: partial(on_both, worker, "replayed"),
    }
    with nvshmem_peer.barriers(BARRIERS) as peer:
        timings = interleave(contenders | ({nvshmem_peer.NAME: peer} if peer else {}), ROUNDS)
    for timing in timings[:2]:
        if peer:
            yield in_microseconds(faster_than(timing, timings[2], 20))
        else:
            yield Result(timing.name, timing.median * 1e3, "us")
    if not peer:
        yield Absent(nvshmem_peer.NAME)


def run(settings: Settings) -> Iterator[Result | Absent]:
    require_device(DEVICE)
    with Worker() as worker:
        worker.start(join_as_process, settings, 1)
        join_as_process(settings, 0)
        worker.result()
        yield from measure_all_reduce(settings, worker)
        yield from measure_barriers(worker)
        worker.start(dist.destroy_process_group)
        dist.destroy_process_group()
        worker.result()
