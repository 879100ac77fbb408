"""Hands a tensor's memory to other libraries: through DLPack, or as a NumPy array."""

import importlib
from typing import Any

from . import _core, _dtype, _stream
from ._errors import InvalidArgument, NotFound, Unsupported


def capsule(
    tensor: _core.Tensor,
    stream: object,
    versioned: bool,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    """The work of __dlpack__, whose protocol asks for BufferError when data cannot be exported."""
    device = _destination(tensor, dl_device)
    if device is not None and copy is not None and not copy:
        raise BufferError(f"export from {tensor.device.name} to {device.name} needs a copy")
    consumer = _stream.from_dlpack(stream, device or tensor.device)
    copied = bool(copy) or device is not None
    try:
        if copied:
            tensor = tensor.copy_to(device or tensor.device, None)
        return _core.to_capsule(tensor, consumer, copied, versioned)
    except (InvalidArgument, Unsupported) as error:
        raise BufferError(str(error)) from None


def _destination(tensor: _core.Tensor, dl_device: tuple[int, int] | None) -> _core.Device | None:
    """The device that the consumer asks for, or None if the tensor is there already."""
    if dl_device is None or tuple(dl_device) == _core.dlpack_device(tensor):
        return None
    try:
        return _core.device_from_dlpack(int(dl_device[0]), int(dl_device[1]))
    except (InvalidArgument, NotFound, Unsupported) as error:
        raise BufferError(f"export to the DLPack device {tuple(dl_device)}: {error}") from None


class _ArrayOwner:
    """Keeps a tensor alive as the base of an array. Unlike DLPack, it allows negative strides."""

    def __init__(self, tensor: _core.Tensor, item_bytes: int) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.address, not tensor.writable),
            "typestr": f"|V{item_bytes}",
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * item_bytes for stride in tensor.strides),
        }


def array(tensor: _core.Tensor) -> Any:
    """A NumPy array on the same memory."""
    if not tensor.device.is_host:
        raise Unsupported(f'NumPy cannot read {tensor.device.name}; call copy_to("cpu") first')
    numpy = importlib.import_module("numpy")
    dtype = _dtype.to_numpy(tensor.dtype)
    if tensor.size == 0:  # Its address may be null, which NumPy refuses.
        return numpy.empty(tensor.shape, dtype)
    return numpy.asarray(_ArrayOwner(tensor, dtype.itemsize)).view(dtype)
