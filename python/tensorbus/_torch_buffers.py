"""Contiguous stand-ins for the tensors that torch.distributed passes to its back end."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._errors import InvalidArgument, Unsupported

_FINAL = frozenset({Tensor, int})


def captured(argument: Any) -> Any:
    """An argument as it is now: with lists of our own, and functional collectives' results awaited.

    It is for the caller's thread, since an AsyncCollectiveTensor's wait orders the current stream.
    """
    if isinstance(argument, (list, tuple)):
        return [each if type(each) in _FINAL else captured(each) for each in argument]
    return captured(argument.trigger_wait()) if hasattr(argument, "trigger_wait") else argument


def keep_for_stream(argument: Any) -> None:
    """PyTorch would reuse a freed tensor as soon as the stream that allocated it had done."""
    if isinstance(argument, list):
        for each in argument:
            keep_for_stream(each)
    elif isinstance(argument, Tensor) and argument.is_cuda:
        argument.data.record_stream(torch.cuda.current_stream(argument.device))


def check_dense(tensor: Tensor) -> None:
    if tensor.layout is not torch.strided:
        raise Unsupported(f"the tensor's layout is {tensor.layout}; pass its to_dense()")


def is_plain(tensor: Tensor) -> bool:
    """Whether its memory holds its values, in order."""
    check_dense(tensor)
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def readable(tensor: Tensor) -> Tensor:
    return tensor if is_plain(tensor) else tensor.data.resolve_conj().resolve_neg().contiguous()


def apart(source: Tensor, destination: Tensor, in_place: int | None = None) -> Tensor:
    """A readable source that a write to the plain destination does not spoil.

    They may overlap if the source starts `in_place` bytes after the destination.
    """
    source = readable(source)
    distance = source.data_ptr() - destination.data_ptr()
    overlaps = -source.nbytes < distance < destination.nbytes
    return source.data.clone() if overlaps and distance != in_place else source


def joined(tensors: Sequence[Tensor]) -> Tensor:
    _check_alike(tensors)
    return torch.cat([readable(tensor).data.view(-1) for tensor in tensors])


def store(destination: Tensor, values: Tensor) -> None:
    """Unseen by autograd, as a direct write is, and whatever mode the tensor was made in."""
    with torch.inference_mode():
        destination.data.copy_(values.view(destination.shape))


class Outputs:
    """The places that one collective writes. On a GPU they belong to the current stream."""

    def __init__(self) -> None:
        self._copies: list[tuple[Tensor, Tensor]] = []

    def updated(self, tensor: Tensor) -> Tensor:
        """It starts with the tensor's values."""
        return tensor if is_plain(tensor) else self._standing_in(tensor, readable(tensor))

    def written(self, tensor: Tensor) -> Tensor:
        if is_plain(tensor):
            return tensor
        return self._standing_in(tensor, tensor.new_empty(tensor.numel()))

    def joined(self, tensors: Sequence[Tensor]) -> Tensor:
        """One buffer, with a block for each tensor."""
        _check_alike(tensors)
        counts = [tensor.numel() for tensor in tensors]
        whole = tensors[0].new_empty(sum(counts))
        self._copies += zip(tensors, whole.split(counts), strict=True)
        return whole

    def copy_back(self) -> None:
        while self._copies:
            store(*self._copies.pop())

    def _standing_in(self, tensor: Tensor, buffer: Tensor) -> Tensor:
        self._copies.append((tensor, buffer))
        return buffer


def _check_alike(tensors: Sequence[Tensor]) -> None:
    first = tensors[0]
    for tensor in tensors:
        check_dense(tensor)
        if (tensor.dtype, tensor.device) != (first.dtype, first.device):
            raise InvalidArgument(
                f"a list has both {first.dtype} on {first.device} and {tensor.dtype} on "
                f"{tensor.device}; give its tensors one dtype and device"
            )
