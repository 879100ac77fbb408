"""What a reader of 8B on the GPU adds to a process that has a context: host and GPU memory."""

from collections.abc import Iterator
from pathlib import Path

import torch

import llama
import tensorbus.torch
from footprint import private_bytes
from handover import NAME, checksums, connect, prepare_receiver
from harness import Result, Settings, at_most, check
from worker import Worker


def read_everything(directory: Path) -> tuple[int, dict[str, int]]:
    host, free = private_bytes(), torch.cuda.mem_get_info()[0]
    tensors = tensorbus.torch.state_dict(connect(directory).open(NAME))
    sums = checksums(tensors)
    return private_bytes() - host + max(0, free - torch.cuda.mem_get_info()[0]), sums


def run(settings: Settings) -> Iterator[Result]:
    llama.require_gpu(gigabytes=36)
    with Worker() as reader:
        reader.start(prepare_receiver, settings.bus, llama.DEVICE)
        weights = llama.random_weights()
        connect(settings.bus).publish(NAME, weights)
        reader.result()
        added, sums = reader.call(read_everything, settings.bus)
    check(sums == checksums(weights), "open")
    total = sum(tensor.nbytes for tensor in weights.values())
    yield at_most("A reader of 8B on the GPU adds", 100 * added / total, 1, "%")
