"""Messages, steps and batches between two Python processes, beside pyzmq and multiprocessing."""

import importlib.util
import multiprocessing
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from harness import (
    Absent,
    Result,
    Settings,
    check,
    faster_than,
    in_microseconds,
    interleave,
    require_cores,
)
from links import Link, Ours, Pickled, SharedByTorch, ZeroMq

OURS, QUEUE, ZEROMQ, TORCH = "ours", "multiprocessing.Queue", "pyzmq ipc", "torch.multiprocessing"


@dataclass(frozen=True)
class Work:
    name: str
    kind: str
    trips: int
    rounds: int


WORKS = (
    Work("64 bytes from Python, one way", "bytes", trips=100, rounds=41),
    Work("Full step from Python, one way", "step", trips=100, rounds=41),
    Work("Batch of 64 images, 9.6 MB, one way", "batch", trips=3, rounds=15),
)


def random_messages(random: np.random.Generator) -> dict[str, Any]:
    tokens = random.integers(0, 150_000, (256, 6))
    images = random.integers(0, 256, (64, 3, 224, 224), np.uint8)
    return {
        "bytes": random.bytes(64),
        "step": {"tokens": tokens, "counts": np.full(256, 6, np.int32)},
        "batch": {"images": images, "labels": random.integers(0, 1000, 64)},
    }


class Side:
    """Both sides do the same work, and side 0 starts it."""

    def __init__(self, bus: Path, queues: list[Any], side: int) -> None:
        random = np.random.default_rng(0)
        self._messages = [random_messages(random) for _ in range(3)]
        self._leads = side == 0
        self.links: dict[str, Link] = {
            OURS: Ours(bus, side),
            QUEUE: Pickled(queues[side], queues[1 - side]),
            TORCH: SharedByTorch(queues[side], queues[1 - side]),
        }
        if importlib.util.find_spec("zmq"):
            self.links[ZEROMQ] = ZeroMq(bus, side)
        # This starts the peers' own threads, which may then run on any core.
        for name, link in self.links.items():
            self._bounce(link, "batch" if name == TORCH else "bytes", 1)
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[side]])

    def run(self, name: str, work: Work) -> float:
        self._bounce(self.links[name], "bytes", 5)
        start = time.perf_counter()
        self._bounce(self.links[name], work.kind, work.trips)
        return (time.perf_counter() - start) / work.trips / 2

    def _bounce(self, link: Link, kind: str, trips: int) -> None:
        send, receive = getattr(link, f"send_{kind}"), getattr(link, f"receive_{kind}")
        for trip in range(trips):
            message = self._messages[trip % len(self._messages)][kind]
            if self._leads:
                send(message)
            check(receive(message), kind)
            if not self._leads:
                send(message)


def follow(bus: Path, queues: list[Any], orders: Connection) -> None:
    side = Side(bus, queues, 1)
    while order := orders.recv():
        side.run(*order)


def lead(side: Side, orders: Connection) -> Iterator[Result]:
    def one_round(name: str, work: Work) -> float:
        orders.send((name, work))
        return side.run(name, work)

    for work in WORKS:
        names = [name for name in side.links if name != TORCH or work.kind == "batch"]
        contenders = {
            work.name if name == OURS else name: partial(one_round, name, work) for name in names
        }
        ours, *peers = interleave(contenders, work.rounds)
        yield from (in_microseconds(faster_than(ours, peer, None)) for peer in peers)


def run(settings: Settings) -> Iterator[Result | Absent]:
    require_cores(2)
    context = multiprocessing.get_context("spawn")
    queues = [context.Queue(), context.Queue()]
    orders, theirs = context.Pipe()
    follower = context.Process(target=follow, args=(settings.bus, queues, theirs), daemon=True)
    follower.start()
    side = Side(settings.bus, queues, 0)
    yield from lead(side, orders)
    orders.send(None)
    follower.join(10)
    if ZEROMQ not in side.links:
        yield Absent(ZEROMQ)
