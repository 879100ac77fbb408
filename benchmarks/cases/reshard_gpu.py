"""Read weights that four processes published as row shards into a 2-way tensor-parallel engine.

One process plays both of the engine's ranks, one after the other, so that the time is that of the
whole model and no two processes take turns on the GPU. PyTorch copies from the same shared memory,
between views that it has made beforehand.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch.utils.dlpack import from_dlpack

import llama
import tensorbus as tb
from handover import NAME, connect
from harness import Result, Settings, check, faster_than, interleave, wait_until, within
from worker import Worker

TRAINERS, ENGINES = 4, 2


@dataclass(frozen=True)
class Model:
    title: str
    shapes: dict[str, tuple[int, ...]]
    trained_in: torch.dtype = torch.bfloat16
    device: str = llama.DEVICE

    def shard(self, index: int, shape: tuple[int, ...], rank: int) -> torch.Tensor:
        """The same random rows in whichever process asks."""
        generator = torch.Generator(self.device).manual_seed(index * TRAINERS + rank)
        rows = (shape[0] // TRAINERS, *shape[1:])
        return torch.randn(rows, generator=generator, dtype=self.trained_in, device=self.device)


def expert_shapes() -> dict[str, tuple[int, ...]]:
    """12 layers of 128 experts, 14.5 GB."""
    expert = {"gate_proj": (768, 2048), "up_proj": (768, 2048), "down_proj": (2048, 768)}
    return {
        f"layers.{layer}.experts.{index}.{name}.weight": shape
        for layer in range(12)
        for index in range(128)
        for name, shape in expert.items()
    }


def split_dimension(name: str) -> int | None:
    if "norm" in name:
        return None
    return 1 if "o_proj" in name or "down_proj" in name else 0


def engine_share(name: str, whole: torch.Tensor, rank: int) -> torch.Tensor:
    dimension = split_dimension(name)
    return whole if dimension is None else whole.chunk(ENGINES, dimension)[rank]


def layout(ranks: int, dimension: int | None) -> tb.Layout:
    placement = tb.Replicate() if dimension is None else tb.Shard(dimension)
    return tb.Layout(tb.Mesh(range(ranks)), [placement])


def publish_part(directory: Path, model: Model, rank: int) -> None:
    rows = layout(TRAINERS, 0)
    part = {
        name: tb.Sharded(model.shard(index, shape, rank), shape, rows, rank)
        for index, (name, shape) in enumerate(model.shapes.items())
    }
    connect(directory).publish(NAME, part, part=rank, parts=TRAINERS, step=0)
    del part
    torch.cuda.empty_cache()


def disconnect(directory: Path) -> None:
    connect(directory).close()
    connect.cache_clear()


class Engine:
    """Both ranks' parameters lie in one buffer, and what they should become in another."""

    def __init__(self, model: Model) -> None:
        self.model = model
        copies = {name: ENGINES if split_dimension(name) is None else 1 for name in model.shapes}
        size = sum(math.prod(shape) * copies[name] for name, shape in model.shapes.items())
        self.memory, self.expected = torch.empty(2, size, dtype=torch.bfloat16, device=model.device)
        self.parameters: list[dict[str, torch.Tensor]] = [{} for _ in range(ENGINES)]
        start = 0
        for index, (name, shape) in enumerate(model.shapes.items()):
            whole = torch.cat([model.shard(index, shape, rank) for rank in range(TRAINERS)])
            for rank, parameters in enumerate(self.parameters):
                share = engine_share(name, whole, rank)
                span = slice(start, start := start + share.numel())
                self.expected[span].view(share.shape).copy_(share)
                parameters[name] = self.memory[span].view(share.shape)

    def sharded(self, rank: int) -> dict[str, tb.Sharded]:
        layouts = {dimension: layout(ENGINES, dimension) for dimension in (None, 0, 1)}
        return {
            name: tb.Sharded(local, self.model.shapes[name], layouts[split_dimension(name)], rank)
            for name, local in self.parameters[rank].items()
        }

    def pieces(self, snapshot: tb.Snapshot) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for name in self.model.shapes:
            shards = [from_dlpack(shard.local) for shard in snapshot.shards(name)]
            for rank, parameters in enumerate(self.parameters):
                if split_dimension(name) == 0:
                    sources = shards[rank * TRAINERS // ENGINES : (rank + 1) * TRAINERS // ENGINES]
                else:
                    sources = [engine_share(name, shard, rank) for shard in shards]
                yield from zip(parameters[name].chunk(len(sources)), sources, strict=True)

    def time(self, name: str, update: Callable[[], object]) -> float:
        self.memory.zero_()
        torch.cuda.synchronize()
        start = time.perf_counter()
        update()
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        check(torch.equal(self.memory.view(torch.int64), self.expected.view(torch.int64)), name)
        return seconds


def race(model: Model, snapshot: tb.Snapshot) -> Iterator[Result]:
    engine = Engine(model)
    cast = model.trained_in != torch.bfloat16
    dictionaries = [engine.sharded(rank) for rank in range(ENGINES)]
    prepared = [tb.Destinations(each) for each in dictionaries]
    targets, sources = map(list, zip(*engine.pieces(snapshot), strict=True))

    def read(ranks: Sequence[tb.Destinations | dict[str, tb.Sharded]]) -> None:
        for destinations in ranks:
            snapshot.read_into(destinations, cast=cast)

    updates: dict[str, Callable[[], object]] = {
        model.title: partial(read, prepared),
        "The same, from dicts": partial(read, dictionaries),
        "One device copy of the result": lambda: engine.memory.copy_(engine.expected),
        "PyTorch's copy_ loop": lambda: list(map(torch.Tensor.copy_, targets, sources)),
        "PyTorch's _foreach_copy_": lambda: torch._foreach_copy_(targets, sources),
    }
    contenders = {name: partial(engine.time, name, update) for name, update in updates.items()}
    ours, from_dicts, limit, *peers = interleave(contenders, rounds=11)
    # A cast from float32 reads twice what it writes, so its floor is 1.5 times that copy.
    yield within(ours, limit, None if cast else 1.10)
    yield from (faster_than(ours, peer, None) for peer in peers)
    yield within(from_dicts, limit, None)


def measure(directory: Path, trainers: list[Worker], model: Model) -> list[Result]:
    for rank, trainer in enumerate(trainers):
        trainer.start(publish_part, directory, model, rank)
    for trainer in trainers:
        trainer.result()
    with tb.Bus(directory) as bus, bus.open(NAME) as snapshot:
        results = list(race(model, snapshot))
    for trainer in trainers:
        trainer.call(disconnect, directory)
    torch.cuda.empty_cache()
    return results


def run(settings: Settings) -> Iterator[Result]:
    llama.require_gpu(gigabytes=74)
    models = (
        Model("Reshard 8B, 4 row shards to 2-way parallel", llama.shapes()),
        Model("Reshard 1,536 experts in 24,576 pieces", expert_shapes()),
        Model("Reshard 8B and cast it from float32", llama.shapes(), torch.float32),
    )
    with contextlib.ExitStack() as stack:
        trainers = [stack.enter_context(Worker()) for _ in range(TRAINERS)]
        for model in models:
            wait_until(lambda: torch.cuda.mem_get_info()[0] > 69e9, "the last model to be freed")
            yield from measure(settings.bus, trainers, model)
