"""The CPU that a reader takes while a stream that kernels send is idle."""

import contextlib
import os
import select
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import tensorbus as tb
from harness import Result, Settings, at_most, check
from worker import Worker

SECONDS = 2


def block(reader: tb.TokenReader) -> None:
    with contextlib.suppress(tb.Timeout):
        reader.receive(timeout=SECONDS)


def poll(reader: tb.TokenReader) -> None:
    end = time.monotonic() + SECONDS
    while (rest := end - time.monotonic()) > 0:
        if select.select([reader], [], [], rest)[0]:
            with contextlib.suppress(tb.Timeout):
                reader.receive(timeout=0)


def idle_share(bus: Path, wait: Callable[[tb.TokenReader], None], tokens: list[int]) -> float:
    """Counts every thread, from the last step on, so the quick polls at the start are included."""
    with tb.Bus(bus).token_reader(wait.__name__) as reader:
        check(reader.receive(timeout=10).tokens().tolist() == tokens, "a step")
        start, used = time.perf_counter(), time.process_time()
        wait(reader)
        return (time.process_time() - used) / (time.perf_counter() - start)


def run(settings: Settings) -> Iterator[Result]:
    device = next((device for device in tb.devices() if device.type == "cuda"), tb.device("sim:0"))
    # The threads of NumPy's BLAS spin for a while in a new process.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    tokens = np.random.default_rng(0).integers(0, 150_000, 256)
    for how, wait in {"in receive": block, "by its descriptor": poll}.items():
        with tb.Bus(settings.bus).token_writer(wait.__name__) as writer, Worker() as worker:
            writer.send(tb.as_tensor(tokens).copy_to(device))
            share = worker.call(idle_share, settings.bus, wait, tokens.tolist())
        yield at_most(f"Idle reader of {device}, {how}", share * 100, 1, "%")
