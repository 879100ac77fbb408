"""Open 8B on the GPU, from C++ and as PyTorch tensors, in a process that has a context."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch

import llama
from handover import NAME, Handover, prepare_receiver
from harness import Result, Settings, at_most, check, faster_than, interleave
from program import Program
from worker import Worker


def sum_of_last_words(weights: Mapping[str, torch.Tensor]) -> int:
    words = [tensor.flatten().view(torch.int64)[-1] for tensor in weights.values()]
    return int(torch.stack(words).sum()) % 2**64


def open_from_cpp(program: Program, expected: int) -> float:
    seconds, checksum = program.ask().split()
    check(int(checksum) == expected, "open from C++")
    return float(seconds)


def run(settings: Settings) -> Iterator[Result]:
    llama.require_gpu(gigabytes=36)
    command = ("tensorbus_bench_open", str(settings.bus), NAME, llama.DEVICE)
    with Worker() as receiver, Program(*command) as program:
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
