"""The time from SIGKILL of a large rank, alone on its host, to PeerDied on the other host."""

import os
import signal
import time
from collections.abc import Iterator
from typing import Any

import tensorbus as tb
from harness import Result, Settings, Skipped, at_most, check, wait_until
from hosts import two_hosts
from worker import Worker

GIBIBYTES, ROUNDS = 12, 3

kept: list[object] = []


def grow(host: Any) -> int:
    host.enter()
    kept.append(b"\1" * (GIBIBYTES << 30))
    return os.getpid()


def join(key: bytes) -> None:
    kept.append(tb.Bus().join(key, 1, 2))


def one_round(hosts: list[Any]) -> float:
    with Worker() as victim:
        pid = victim.call(grow, hosts[1])
        key = tb.unique_id(hosts[0].address)
        victim.start(join, key)
        with tb.Bus() as bus, bus.join(key, 0, 2) as group:
            victim.result()
            killed = time.monotonic()
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda: bool(group.lost_ranks()), "the rank's death")
            noticed = time.monotonic()
            check(group.lost_ranks() == [1], "lost_ranks")
    return noticed - killed


def run(settings: Settings) -> Iterator[Result]:
    if tb.device("cpu").free_bytes() < (GIBIBYTES + 2) << 30:
        raise Skipped(f"it needs {GIBIBYTES + 2} GiB of free memory")
    with two_hosts() as hosts:
        hosts[0].enter()
        slowest = max(one_round(hosts) for _ in range(ROUNDS))
    name = f"Kill of a far {GIBIBYTES} GiB rank, worst of {ROUNDS}"
    yield at_most(name, slowest * 1e3, 1000, "ms")
