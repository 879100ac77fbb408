"""Gives PyTorch tensors to a second process, through tensorbus and through torch.multiprocessing.

Both are timed alike: from the sender's first step until the receiver holds every tensor. Linux's
monotonic clock is the same in both processes.
"""

import functools
import gc
import time
from collections.abc import Mapping
from pathlib import Path

import torch
import torch.multiprocessing

import tensorbus as tb
import tensorbus.torch
from harness import check, wait_until
from worker import Worker

NAME = "model"


def checksums(tensors: Mapping[str, torch.Tensor]) -> dict[str, int]:
    sums = torch.stack([tensor.flatten().view(torch.int64).sum() for tensor in tensors.values()])
    return dict(zip(tensors, sums.tolist(), strict=True))


@functools.cache
def connect(directory: Path) -> tb.Bus:
    return tb.Bus(directory)


def prepare_receiver(directory: Path, device: str) -> None:
    """Leaves the receiver with a connection, a context and its kernels loaded."""
    connect(directory)
    tb.empty((1,), "uint8", device)
    checksums({"ones": torch.ones(1 << 24, device=device)})


def receive_from_torch(tensors: Mapping[str, torch.Tensor]) -> tuple[float, dict[str, int]]:
    return time.monotonic(), checksums(tensors)


def receive_from_bus(directory: Path) -> tuple[float, dict[str, int]]:
    bus = connect(directory)
    tensors = tensorbus.torch.state_dict(bus.open(NAME))
    return time.monotonic(), checksums(tensors)


class Handover:
    def __init__(self, directory: Path, receiver: Worker, tensors: dict[str, torch.Tensor]) -> None:
        self._directory = directory
        self._receiver = receiver
        self._tensors = tensors
        self._expected = checksums(tensors)
        connect(directory).publish(NAME, tensors)

    def by_bus(self) -> float:
        start = time.monotonic()
        end, sums = self._receiver.call(receive_from_bus, self._directory)
        check(sums == self._expected, "open")
        self.wait_for_release()
        return end - start

    def by_torch(self) -> float:
        start = time.monotonic()
        end, sums = self._receiver.call(receive_from_torch, self._tensors)
        check(sums == self._expected, "torch.multiprocessing")
        if torch.cuda.is_initialized():
            torch.cuda.ipc_collect()
        return end - start

    def wait_for_release(self) -> None:
        """Device memory is unmapped in the background. No round may reuse it, or wait for it."""
        self._receiver.call(gc.collect, 0)
        bus = connect(self._directory)
        wait_until(lambda: not bus.list()[0].reader_pids, "the reader to unmap the snapshot")
