"""Open 300 host tensors of 1 MiB as PyTorch tensors, beside both of its sharing strategies."""

import resource
from collections.abc import Iterator

import torch
import torch.multiprocessing

from handover import Handover, prepare_receiver
from harness import Contender, Result, Settings, faster_than, interleave
from worker import Worker

STRATEGIES = ("file_system", "file_descriptor")


def use_strategy(strategy: str) -> None:
    torch.multiprocessing.set_sharing_strategy(strategy)


def random_tensors() -> dict[str, torch.Tensor]:
    return {f"layers.{index}.weight": torch.rand(512, 512) for index in range(300)}


def already_shared(strategy: str, settings: Settings, receiver: Worker) -> Contender:
    use_strategy(strategy)
    tensors = random_tensors()
    for tensor in tensors.values():
        tensor.share_memory_()
    handover = Handover(settings.bus, receiver, tensors)

    def hand_over() -> float:
        # Under another strategy than its own, PyTorch would copy each tensor again.
        use_strategy(strategy)
        receiver.call(use_strategy, strategy)
        return handover.by_torch()

    return hand_over


def run(settings: Settings) -> Iterator[Result]:
    # The file_descriptor strategy holds up to three descriptors for each tensor.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with Worker() as receiver:
        receiver.call(prepare_receiver, settings.bus, "cpu")
        peers = {
            f"PyTorch's {strategy} sharing": already_shared(strategy, settings, receiver)
            for strategy in STRATEGIES
        }
        handover = Handover(settings.bus, receiver, random_tensors())
        contenders = {"Open 300 host tensors as PyTorch tensors": handover.by_bus, **peers}
        ours, *theirs = interleave(contenders, rounds=11)
    faster, slower = sorted(theirs, key=lambda timing: timing.median)
    yield faster_than(ours, faster, 10)
    yield faster_than(ours, slower, None)
