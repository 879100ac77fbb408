"""What a reader of 1 GiB on the host adds, and what the keeper costs meanwhile."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tensorbus as tb
from footprint import cpu_ticks, private_bytes, proc_bytes
from harness import Result, Settings, at_most, check
from worker import Worker

TOTAL_BYTES = 1 << 30
IDLE_SECONDS = 2


def read_everything(directory: Path) -> tuple[int, dict[str, int]]:
    before = private_bytes()
    snapshot = tb.Bus(directory).open("model")
    arrays = {key: np.asarray(tensor) for key, tensor in snapshot.items()}
    sums = {key: int(array.sum()) for key, array in arrays.items()}
    return private_bytes() - before, sums


def keeper_costs(directory: Path) -> Iterator[Result]:
    keeper = int((directory / "keeper.pid").read_text())
    before = cpu_ticks(keeper)
    time.sleep(IDLE_SECONDS)
    ticks = cpu_ticks(keeper) - before
    resident = proc_bytes(keeper, "status", "VmRSS") / 1e6
    yield at_most("The keeper's resident memory", resident, 20, "MB")
    yield at_most(f"The keeper's CPU time in {IDLE_SECONDS} idle seconds", ticks, 0, "ticks")


def run(settings: Settings) -> Iterator[Result]:
    words = np.random.default_rng().integers(2**64, size=TOTAL_BYTES // 8, dtype=np.uint64)
    tensors = {f"weight{index}": part for index, part in enumerate(np.split(words, 256))}
    with tb.Bus(settings.bus) as bus, Worker() as reader:
        bus.publish("model", tensors)
        added, sums = reader.call(read_everything, settings.bus)
        check(sums == {key: int(array.sum()) for key, array in tensors.items()}, "open")
        yield at_most("A reader of 1 GiB on the host adds", 100 * added / TOTAL_BYTES, 1, "%")
        yield from keeper_costs(settings.bus)
