"""Streams: the library's own, those of other frameworks, and DLPack's numbers for them."""

from __future__ import annotations

import sys
from typing import Any

from . import _check, _core, _device
from ._device import Device
from ._errors import InvalidArgument

_NO_ORDERING = -1
_CUDA_LEGACY_DEFAULT = 1


class Stream:
    """A queue of work on a device."""

    __slots__ = ("_native",)

    def __init__(self, device: object, handle: int = 0) -> None:
        """Borrows the vendor's stream, such as a cudaStream_t. 0 is the device's default one."""
        checked = _check.integer(handle, "handle", _check.UINT64)
        self._native = _core.Stream.borrow(_device.parse(device), checked)

    @classmethod
    def create(cls, device: object) -> Stream:
        """A new stream, which does not wait for the default one."""
        stream = cls.__new__(cls)
        stream._native = _core.Stream.create(_device.parse(device))
        return stream

    @property
    def device(self) -> Device:
        """The device that runs its work."""
        return Device(self._native.device)

    @property
    def handle(self) -> int:
        """The vendor's pointer to it."""
        return self._native.handle

    def synchronize(self) -> None:
        """Waits for the work that has been queued on it."""
        self._native.synchronize()

    def __repr__(self) -> str:
        return f"tensorbus.Stream({self.device.name!r}, {self.handle:#x})"


def _handle_of(stream: Any) -> int:
    stream = getattr(stream, "stream_base", stream)  # paddle.device.Stream wraps the real one
    for attribute in ("cuda_stream", "ptr"):  # PyTorch and Paddle; CuPy
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    if hasattr(stream, "__index__"):
        return _check.integer(stream, "stream", _check.UINT64)
    raise _check.wrong("stream", "a handle, a Stream, or a PyTorch, CuPy or Paddle stream", stream)


def parse(stream: Any, device: _core.Device | None) -> _core.Stream | None:
    """Reads a `stream=` argument. One that does not name its device is taken to be on `device`."""
    if stream is None:
        return None
    if isinstance(stream, Stream):
        return stream._native
    handle = _handle_of(stream)
    torch = sys.modules.get("torch")
    if torch and isinstance(stream, torch.Stream):
        device = _device.parse(stream.device)
    return None if device is None or device.is_host else _core.Stream.borrow(device, handle)


def current(tensor: object, device: _core.Device) -> _core.Stream | None:
    """The current stream of the tensor's framework, if that has such a thing."""
    torch, cupy, paddle = (sys.modules.get(name) for name in ("torch", "cupy", "paddle"))
    if torch and isinstance(tensor, torch.Tensor):
        stream = torch.cuda.current_stream(device.index)
    elif cupy and isinstance(tensor, cupy.ndarray):
        with cupy.cuda.Device(device.index):
            stream = cupy.cuda.get_current_stream()
    elif paddle and isinstance(tensor, paddle.Tensor):
        stream = paddle.device.current_stream(paddle.CUDAPlace(device.index))
    else:
        return None
    return _core.Stream.borrow(device, _handle_of(stream))


def to_dlpack(stream: _core.Stream) -> int:
    """The number by which a producer's __dlpack__ knows the stream."""
    is_cuda_default = stream.handle == 0 and stream.device.type == "cuda"
    return _CUDA_LEGACY_DEFAULT if is_cuda_default else stream.handle


def from_dlpack(number: object, device: _core.Device) -> _core.Stream | None:
    """The stream that a consumer means by this number, or None if nothing is to be ordered."""
    if number is None:
        return None if device.is_host else _core.Stream.borrow(device, 0)
    handle = _check.integer(number, "__dlpack__'s stream", range(_NO_ORDERING, 2**64))
    if handle == _NO_ORDERING or device.is_host:
        return None
    if device.type == "cuda":
        if handle == 0:
            raise InvalidArgument(
                "DLPack forbids stream 0 on CUDA; pass 1 for the legacy default stream, "
                "2 for the per-thread one, or -1 for no ordering"
            )
        if handle == _CUDA_LEGACY_DEFAULT:
            handle = 0
    return _core.Stream.borrow(device, handle)
