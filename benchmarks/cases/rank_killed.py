"""The time from SIGKILL of a rank until the last of its waiting peers has PeerDied."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tensorbus as tb
from harness import Result, Settings, Skipped, at_most, check
from worker import Worker

SIZE = 4
VICTIM = SIZE - 1
#: By then the peers look for a death as seldom as they ever will.
WAITED = 0.5

kept: list[object] = []


def take_part(bus: Path, rank: int) -> tb.Group:
    group = tb.Bus(bus).join("job", rank, SIZE)
    terms = np.random.default_rng(0).integers(0, 2**32, (SIZE, 256))
    total = terms[rank].copy()
    group.all_reduce(total)
    check(np.array_equal(total, terms.sum(axis=0)), "all_reduce")
    return group


def hold(bus: Path, held_bytes: int) -> int:
    kept.extend([b"\1" * held_bytes, take_part(bus, VICTIM)])
    return os.getpid()


def wait_for_the_victim(bus: Path, rank: int) -> float:
    """Each peer waits in another way."""
    with take_part(bus, rank) as group:
        waits = (
            group.barrier,
            lambda: group.all_reduce(np.zeros(1 << 20, np.float32)),
            lambda: group.receive(bytearray(1), VICTIM),
        )
        try:
            waits[rank]()
        except tb.PeerDied:
            noticed = time.monotonic()
            return noticed
    raise RuntimeError("a wait ended without the rank that it needs")


def one_round(bus: Path, peers: list[Worker], held_bytes: int) -> float:
    with Worker() as victim:
        for rank, peer in enumerate(peers):
            peer.start(wait_for_the_victim, bus, rank)
        pid = victim.call(hold, bus, held_bytes)
        time.sleep(WAITED)
        killed = time.monotonic()
        os.kill(pid, signal.SIGKILL)
        return float(max(peer.result() for peer in peers) - killed)


def run(settings: Settings) -> Iterator[Result]:
    if tb.device("cpu").free_bytes() < 5 << 30:
        raise Skipped("it needs 5 GiB of free memory")
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(Worker()) for _ in range(VICTIM)]
        for what, held_bytes, rounds in ("a rank", 0, 7), ("a 4 GiB rank", 4 << 30, 3):
            slowest = max(one_round(settings.bus, peers, held_bytes) for _ in range(rounds))
            yield at_most(f"Kill of {what} to PeerDied, worst of {rounds}", slowest * 1e3, 50, "ms")
