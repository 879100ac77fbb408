"""NVSHMEM's barrier on a stream, between two processes, through the host library of its wheel."""

import contextlib
import ctypes
import importlib.util
import os
import signal
import struct
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import tensorbus as tb
from harness import Contender
from worker import Worker

NAME = "nvshmemx_barrier_all_on_stream"
#: A process that NVSHMEM holds up for this many seconds ends itself.
PATIENCE = 12
_WITH_UNIQUE_ID = 1 << 3
_ID_BYTES, _ATTRIBUTE_BYTES, _ARGUMENT_BYTES, _ID_ARGUMENT_BYTES = 128, 144, 128, 24


def _version(size: int) -> int:
    return (1 << 16) + size


@cache
def _library() -> ctypes.CDLL:
    wheel = importlib.util.find_spec("nvidia.nvshmem")
    if wheel is None or not wheel.submodule_search_locations:
        raise FileNotFoundError("NVSHMEM's wheel is not installed")
    # Both ranks are on this host, and NCCL refuses two on one GPU.
    os.environ["NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME"] = "lo"
    os.environ["NVSHMEM_REMOTE_TRANSPORT"] = "none"
    os.environ["NVSHMEM_DISABLE_NCCL"] = "1"
    folder = Path(next(iter(wheel.submodule_search_locations)))
    return ctypes.CDLL(str(folder / "lib" / "libnvshmem_host.so.3"), ctypes.RTLD_GLOBAL)


@cache
def _stream() -> tb.Stream:
    tb.device("cuda:0").make_current()
    return tb.Stream.create("cuda:0")


@contextlib.contextmanager
def _limited() -> Iterator[None]:
    signal.alarm(PATIENCE)
    try:
        yield
    finally:
        signal.alarm(0)


def _call(name: str, *arguments: object) -> None:
    with _limited():
        if status := getattr(_library(), name)(*arguments):
            raise RuntimeError(f"{name} gave {status}")


def _make_id() -> bytes:
    unique = ctypes.create_string_buffer(struct.pack("i", _version(_ID_BYTES)), _ID_BYTES)
    _call("nvshmemx_get_uniqueid", unique)
    return unique.raw


def _join(rank: int, unique_id: bytes) -> None:
    _stream()
    unique = ctypes.create_string_buffer(unique_id, _ID_BYTES)
    # A nvshmemx_init_attr_t: a version and an MPI_Comm, then two nested structures' versions.
    versions = map(_version, (_ATTRIBUTE_BYTES, _ARGUMENT_BYTES, _ID_ARGUMENT_BYTES))
    attributes = ctypes.create_string_buffer(struct.pack("i12xi4xi", *versions), _ATTRIBUTE_BYTES)
    _call("nvshmemx_set_attr_uniqueid_args", rank, 2, unique, attributes)
    _call("nvshmemx_hostlib_init_attr", _WITH_UNIQUE_ID, attributes)
    if (_library().nvshmem_my_pe(), _library().nvshmem_n_pes()) != (rank, 2):
        raise RuntimeError("NVSHMEM did not join the two processes")


def _barriers(count: int) -> float:
    def queue_and_wait(barriers: int) -> float:
        for _ in range(barriers):
            barrier(handle)
        _stream().synchronize()
        return time.perf_counter()

    barrier, handle = getattr(_library(), NAME), ctypes.c_void_p(_stream().handle)
    with _limited():
        start = queue_and_wait(1)
        return (queue_and_wait(count) - start) / count


def _leave() -> None:
    with _limited():
        _library().nvshmemx_hostlib_finalize()


@contextlib.contextmanager
def barriers(count: int) -> Iterator[Contender | None]:
    """Times rounds of so many. It gives None if NVSHMEM is missing, fails or hangs at the start."""

    def one_round() -> float:
        for worker in workers:
            worker.start(_barriers, count)
        return max(float(worker.result()) for worker in workers)

    with Worker(2 * PATIENCE) as first, Worker(2 * PATIENCE) as second:
        workers = first, second
        try:
            unique_id = first.call(_make_id)
            for rank, worker in enumerate(workers):
                worker.start(_join, rank, unique_id)
            for worker in workers:
                worker.result()
            one_round()
        except (RuntimeError, OSError) as error:
            print(f"NVSHMEM did not start: {str(error).splitlines()[-1]}", flush=True)
            yield None
            return
        yield one_round
        for worker in workers:
            worker.start(_leave)
        with contextlib.suppress(RuntimeError, OSError):
            for worker in workers:
                worker.result()
