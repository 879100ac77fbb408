"""The time from SIGKILL of a writer that holds 4 GiB until its waiting reader has PeerDied."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import tensorbus as tb
from harness import Result, Settings, Skipped, at_most, check
from worker import Worker

HELD_BYTES = 4 << 30
ROUNDS = 3

kept: list[object] = []


def start_writer(bus: Path, payload: bytes) -> int:
    writer = tb.Bus(bus).writer("events")
    kept.extend([writer, b"\1" * HELD_BYTES])
    writer.send(payload)
    return os.getpid()


def one_round(bus: Path) -> float:
    payload = os.urandom(64)
    killed_at: list[float] = []

    def kill() -> None:
        killed_at.append(time.perf_counter())
        os.kill(pid, signal.SIGKILL)

    with Worker() as worker:
        pid = worker.call(start_writer, bus, payload)
        with tb.Bus(bus).reader("events") as reader:
            check(bytes(reader.receive(timeout=10)) == payload, "the channel")
            # By then the reader sleeps.
            threading.Timer(0.1, kill).start()
            with contextlib.suppress(tb.PeerDied):
                reader.receive(timeout=10)
                raise RuntimeError("a message came that was never sent")
            return time.perf_counter() - killed_at[0]


def run(settings: Settings) -> Iterator[Result]:
    if tb.device("cpu").free_bytes() < 1.25 * HELD_BYTES:
        raise Skipped("it needs 5 GiB of free memory")
    slowest = max(one_round(settings.bus) for _ in range(ROUNDS))
    yield at_most(f"Kill of 4 GiB to PeerDied, worst of {ROUNDS}", slowest * 1e3, 50, "ms")
