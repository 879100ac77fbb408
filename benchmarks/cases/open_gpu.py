"""Open 8B on the GPU, from C++ and as PyTorch tensors, in a process that has a context."""

import select
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import torch

import llama
import tensorbus as tb
from handover import NAME, Handover, prepare_receiver
from harness import Result, Settings, at_most, check, faster_than, interleave
from worker import Worker

PROGRAM = "tensorbus_bench_open"


def start_program(directory: Path) -> "subprocess.Popen[str]":
    build_tree = Path(tb.__file__).parents[2] / "bin"
    program = shutil.which(PROGRAM, path=build_tree) or shutil.which(PROGRAM)
    if program is None:
        raise FileNotFoundError(f"{PROGRAM} is not on PATH; build with -DTENSORBUS_BENCHMARKS=ON")
    command = [program, str(directory), NAME, llama.DEVICE]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def sum_of_last_words(weights: Mapping[str, torch.Tensor]) -> int:
    words = [tensor.flatten().view(torch.int64)[-1] for tensor in weights.values()]
    return int(torch.stack(words).sum()) % 2**64


def open_from_cpp(program: "subprocess.Popen[str]", expected: int) -> float:
    assert program.stdin
    assert program.stdout
    print(file=program.stdin, flush=True)
    if not select.select([program.stdout], [], [], 20)[0]:
        program.kill()
    if not (line := program.stdout.readline()):
        raise RuntimeError(f"{PROGRAM} gave no answer, and ended with status {program.wait()}")
    seconds, checksum = line.split()
    check(int(checksum) == expected, "open from C++")
    return float(seconds)


def run(settings: Settings) -> Iterator[Result]:
    llama.require_gpu(gigabytes=36)
    with Worker() as receiver, start_program(settings.bus) as program:
        receiver.start(prepare_receiver, settings.bus, llama.DEVICE)
        weights = llama.random_weights()
        handover = Handover(settings.bus, receiver, weights)
        expected = sum_of_last_words(weights)
        receiver.result()
        contenders = {
            "Open 8B on the GPU from C++": lambda: open_from_cpp(program, expected),
            "Open 8B on the GPU as 291 PyTorch tensors": handover.by_bus,
            "torch.multiprocessing": handover.by_torch,
        }
        cpp, ours, peer = interleave(contenders, rounds=11)
    yield replace(at_most(cpp.name, cpp.median, 2, "ms"), samples=cpp.milliseconds)
    yield faster_than(ours, peer, 5)
