"""The Tensor class."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from . import _check, _core, _device, _dtype, _export, _index, _stream
from ._device import Device
from ._errors import InvalidArgument, Unsupported


class Tensor:
    """A strided view that keeps its memory alive. Views made from it share that memory.

    It does no arithmetic: pass it to a framework's `from_dlpack`. Get one from a Snapshot, a Draft,
    `empty`, `as_tensor` or `from_blob`.
    """

    __slots__ = ("__weakref__", "_check_memory", "_native")

    def __init__(
        self, native: _core.Tensor, check_memory: Callable[[], None] | None = None
    ) -> None:
        if not isinstance(native, _core.Tensor):
            raise InvalidArgument("a Tensor is made by as_tensor, empty or from_blob")
        self._native = native
        # For an owner that can free its memory although it is referred to.
        self._check_memory = check_memory

    def _usable(self) -> _core.Tensor:
        """The native tensor, for a caller that will touch its memory."""
        if self._check_memory is not None:
            self._check_memory()
        return self._native

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each dimension."""
        return tuple(self._native.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements, not bytes. They may be zero or negative."""
        return tuple(self._native.strides)

    @property
    def dtype(self) -> str:
        """A name such as "bfloat16"."""
        return self._native.dtype.name

    @property
    def device(self) -> Device:
        """Where its memory is."""
        return Device(self._native.device)

    @property
    def memory_kind(self) -> str:
        """One of "host", "pinned", "managed" and "device"."""
        return self._native.memory_kind

    @property
    def layout(self) -> str:
        """A letter for each dimension, such as "NHWC", or nothing."""
        return self._native.layout

    @property
    def writable(self) -> bool:
        """Whether this process may write its memory."""
        return self._native.writable

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._native.size

    @property
    def nbytes(self) -> int:
        """What the elements take when they are contiguous."""
        return self._native.nbytes

    @property
    def is_contiguous(self) -> bool:
        """Whether it is row-major with no gaps."""
        return self._native.is_contiguous

    @property
    def address(self) -> int:
        """The pointer to its first element."""
        return self._native.address

    def __getitem__(self, key: object) -> Tensor:
        """A view, by integers, slices and an ellipsis, as in NumPy."""
        return Tensor(_index.view(self._native, key), self._check_memory)

    def __iter__(self) -> Iterator[Tensor]:
        if not self.shape:
            raise TypeError("a tensor of no dimensions cannot be iterated over")
        return (self[index] for index in range(self.shape[0]))

    def permute(self, *order: int | Sequence[int]) -> Tensor:
        """A view with its dimensions in this order. Negative ones count from the end."""
        rank = len(self.shape)
        given = _check.integers(order[0] if len(order) == 1 else order, "order", _check.INT32)
        wrapped = [each + rank if -rank <= each < 0 else each for each in given]
        return Tensor(self._native.permute(wrapped), self._check_memory)

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """A view with this shape, of which one length may be -1. It fails rather than copy."""
        lengths = _check.integers(shape[0] if len(shape) == 1 else shape, "shape")
        return Tensor(self._native.reshape(lengths), self._check_memory)

    def view(self, dtype: object) -> Tensor:
        """The same bytes as another dtype. The last length makes up for a different width."""
        return Tensor(self._native.view(_dtype.parse(dtype)), self._check_memory)

    def copy_to(self, device: object, stream: object = None) -> Tensor:
        """A contiguous copy in new memory, as `empty` gives."""
        target = _device.parse(device)
        queue = _stream.parse(stream, target if self.device.is_host else self._native.device)
        return Tensor(self._usable().copy_to(target, queue))

    def tobytes(self, stream: object = None) -> bytes:
        """A copy of the elements in row-major order, from any device."""
        return self._usable().to_bytes(_stream.parse(stream, self._native.device))

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Any:
        array = _export.array(self._usable())
        if dtype is not None and array.dtype != dtype:
            if copy is False:
                raise InvalidArgument(f"converting {self.dtype} to {dtype} needs a copy")
            return array.astype(dtype)
        return array.copy() if copy else array

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Exports the tensor. `stream` is the consumer's, and is made to wait for the producer.

        Negative strides need `copy=True`. A consumer that gives no `max_version` cannot be told
        that the tensor is read-only.
        """
        versioned = max_version is not None and max_version[0] >= 1
        return _export.capsule(self._usable(), stream, versioned, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _core.dlpack_device(self._native)

    def __reduce__(self) -> NoReturn:
        raise Unsupported(
            "a Tensor cannot be pickled, because that would copy it; publish it, and pass the "
            "Snapshot or the Bus, which pickle as references"
        )

    def __repr__(self) -> str:
        access = "" if self.writable else ", read-only"
        return f"<tensorbus.Tensor {self.dtype}{list(self.shape)} on {self.device}{access}>"
