"""Load 8B from the page cache to the GPU, beside safetensors and the speed of the link."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file

import checkpoint
import llama
import tensorbus as tb
import tensorbus.torch
from harness import Result, Settings, Timing, check, faster_than, interleave, wait_until, within

Weights = Mapping[str, torch.Tensor]
PINNED_BYTES = 1 << 30


def equal(loaded: Weights, weights: Weights) -> bool:
    return loaded.keys() == weights.keys() and all(
        torch.equal(loaded[name], tensor) for name, tensor in weights.items()
    )


def by_bus(bus: tb.Bus, folder: Path, weights: Weights) -> float:
    start = time.perf_counter()
    bus.load("model", folder, device=llama.DEVICE)
    loaded = tensorbus.torch.state_dict(bus.open("model"))
    seconds = time.perf_counter() - start
    check(equal(loaded, weights), "load")
    half = sum(tensor.nbytes for tensor in weights.values()) // 2
    free = torch.cuda.mem_get_info()[0]
    del loaded
    bus.remove("model")
    wait_until(lambda: torch.cuda.mem_get_info()[0] > free + half, "the snapshot to be freed")
    return seconds


def by_load_file(shards: list[Path], weights: Weights) -> float:
    """PyTorch keeps the memory of one round for the next, so the peer does not even allocate."""
    start = time.perf_counter()
    loaded = {}
    for shard in shards:
        loaded.update(load_file(shard, device=llama.DEVICE))
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    check(equal(loaded, weights), "load_file")
    return seconds


def by_pinned_copy(destination: torch.Tensor, pinned: torch.Tensor, total: int) -> float:
    """Sends as many bytes as the model has, from one pinned GiB and with nothing to read."""
    start = time.perf_counter()
    for offset in range(0, total, len(pinned)):
        length = min(len(pinned), total - offset)
        destination[:length].copy_(pinned[:length], non_blocking=True)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def run(settings: Settings) -> Iterator[Result]:
    llama.require_gpu(gigabytes=54)
    weights = llama.random_weights()
    total = sum(tensor.nbytes for tensor in weights.values())
    shards = checkpoint.write(settings.scratch, weights)
    destination = torch.randint(256, (PINNED_BYTES,), dtype=torch.uint8, device=llama.DEVICE)
    pinned = torch.empty(PINNED_BYTES, dtype=torch.uint8, pin_memory=True).copy_(destination)
    bus = tb.Bus(settings.bus)
    first = Timing("The process's first load", [1e3 * by_bus(bus, settings.scratch, weights)])
    contenders = {
        "Load 8B from the page cache to the GPU": lambda: by_bus(bus, settings.scratch, weights),
        "a copy from pinned memory": lambda: by_pinned_copy(destination, pinned, total),
        "safetensors.torch.load_file": lambda: by_load_file(shards, weights),
    }
    # A round takes seconds, and the median of three already drops a cold one.
    ours, limit, peer = interleave(contenders, rounds=3, warmup=0)
    yield within(ours, limit, 2.5)
    yield faster_than(ours, peer, 5)
    yield within(first, limit, None)
