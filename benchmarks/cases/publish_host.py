"""Publish 1 GiB on the host again and again, beside memcpy into warm memory."""

import ctypes
import os
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

import tensorbus as tb
from harness import Result, Settings, check, interleave, within

Words = NDArray[np.uint64]
TOTAL_BYTES = 1 << 30
THREADS = int(os.environ.get("TENSORBUS_THREADS") or min(len(os.sched_getaffinity(0)), 16))


def by_publish(bus: tb.Bus, name: str, tensors: Mapping[str, Words]) -> float:
    # A version that was left over from an earlier round must not pass the final check.
    for tensor in tensors.values():
        tensor[::4099] += np.uint64(1)
    start = time.perf_counter()
    bus.publish(name, tensors)
    return time.perf_counter() - start


def by_memcpy(pool: ThreadPoolExecutor, destination: Words, source: Words) -> float:
    """ctypes releases the GIL. NumPy aligns both arrays alike, and asks for huge pages."""
    pairs = zip(np.array_split(destination, THREADS), np.array_split(source, THREADS), strict=True)
    pieces = [(to.ctypes.data, part.ctypes.data, part.nbytes) for to, part in pairs]
    start = time.perf_counter()
    for copy in [pool.submit(ctypes.memmove, *piece) for piece in pieces]:
        copy.result()
    return time.perf_counter() - start


def holds(snapshot: tb.Snapshot, tensors: Mapping[str, Words]) -> bool:
    return all(np.array_equal(np.asarray(snapshot[key]), tensors[key]) for key in tensors)


def run(settings: Settings) -> Iterator[Result]:
    source = np.random.default_rng().integers(2**64, size=TOTAL_BYTES // 8, dtype=np.uint64)
    destination = np.empty_like(source)
    one = {"weight": source}
    many = {f"weight{index}": part.copy() for index, part in enumerate(np.split(source, 256))}
    with tb.Bus(settings.bus) as bus, ThreadPoolExecutor(THREADS) as pool:
        contenders = {
            "Publish 1 GiB on the host as one tensor": lambda: by_publish(bus, "one", one),
            "Publish 1 GiB on the host as 256 tensors": lambda: by_publish(bus, "many", many),
            f"memcpy on {THREADS} threads": lambda: by_memcpy(pool, destination, source),
        }
        # A name alternates between two segments, and each is cold once.
        whole, split, limit = interleave(contenders, rounds=15, warmup=2)
        check(holds(bus.open("one"), one) and holds(bus.open("many"), many), "publish")
    yield within(whole, limit, 1.3)
    yield within(split, limit, 1.3)
