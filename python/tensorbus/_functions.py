"""The functions that make and copy tensors."""

import sys
from collections.abc import Callable, Sequence

from . import _check, _core, _device, _dtype, _errors, _torch_tensor
from ._intake import Intake, Use
from ._tensor import Tensor


def empty(shape: int | Sequence[int], dtype: object, device: object = "cpu") -> Tensor:
    """New memory, of unspecified contents, that can always be shared with no copy."""
    lengths = _check.integers(shape, "shape")
    return Tensor(_core.empty(lengths, _dtype.parse(dtype), _device.parse(device)))


def as_tensor(obj: object, stream: object = None) -> Tensor:
    """A Tensor on the memory of any DLPack or buffer object, which it keeps alive. It never copies.

    Whoever uses the result is ordered after the work queued so far on `stream`, by default the
    current stream of the object's framework. A Tensor is returned as it is.
    """
    if isinstance(obj, Tensor):
        return obj
    try:
        native = Intake(stream).take(obj, Use.SHARE)
    except _errors.Error as error:
        raise _errors.within("as_tensor", error) from error.__cause__
    return view_of(obj, native)


def view_of(obj: object, native: _core.Tensor) -> Tensor:
    """For a native tensor that was taken from the object."""
    if isinstance(obj, Tensor):
        return obj
    torch = sys.modules.get("torch")
    is_torch = torch and native.size > 0 and isinstance(obj, torch.Tensor)
    return Tensor(native, _torch_tensor.memory_check(obj) if is_torch else None)


def from_blob(
    address: int,
    shape: int | Sequence[int],
    dtype: object,
    strides: Sequence[int] | None = None,
    layout: str = "",
    device: object = None,
    writable: bool = True,
    deleter: Callable[[int], object] | None = None,
) -> Tensor:
    """Wraps memory that tensorbus did not allocate.

    `strides` count elements and may be zero or negative. `layout` has one capital letter for each
    dimension, such as "NHWC". The device is inferred from the address, and checked if it is given.

    `deleter(address)` is called once, on any thread: when the last view goes, or before from_blob
    raises. It is not called once the interpreter has begun to exit.
    """
    _check.optional_callback(deleter, "deleter")
    blob = _core.Blob()
    blob.address = _check.integer(address, "address", _check.UINT64)
    try:
        blob.writable = bool(writable)
        blob.strides = None if strides is None else _check.integers(strides, "strides")
        blob.layout = _check.text(layout, "layout")
        blob.device = None if device is None else _device.parse(device)
        lengths, element = _check.integers(shape, "shape"), _dtype.parse(dtype)
    except BaseException:
        if deleter is not None:
            deleter(blob.address)
        raise
    return Tensor(_core.from_blob(blob, lengths, element, deleter))


def copy(dst: object, src: object, cast: bool = False, stream: object = None) -> None:
    """Copies between any devices and strides, and returns when the copy has ended.

    `cast` allows conversion among float32, float16 and bfloat16. The copy follows the work queued
    on `stream`: by default the current stream of the tensors' framework, else the default stream.
    """
    intake = Intake(stream)
    try:
        role = "destination"
        destination = intake.take(dst, Use.WRITE)
        role = "source"
        source = intake.take(src, Use.COPY_FROM)
    except _errors.Error as error:
        raise _errors.within(f"copy: the {role}", error) from error.__cause__
    _core.copy(destination, source, bool(cast), intake.stream_to_follow())


def fill_bytes(tensor: object, value: int, stream: object = None) -> None:
    """Queues the setting of every byte of a contiguous tensor. `stream` is as for `copy`."""
    intake = Intake(stream)
    try:
        byte = _check.integer(value, "value", range(256))
        native = intake.take(tensor, Use.WRITE)
    except _errors.Error as error:
        raise _errors.within("fill_bytes", error) from error.__cause__
    _core.fill_bytes(native, byte, intake.stream_to_follow())
