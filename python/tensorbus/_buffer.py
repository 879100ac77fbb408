"""Takes in host memory that does not come through DLPack."""

from collections.abc import Sequence
from typing import Any

from . import _check, _core, _dtype
from ._errors import Unsupported

# The codes of the struct module. Widths come from the buffer, since that of "l" varies.
_KINDS = {
    **dict.fromkeys("bhilqn", "int"),
    **dict.fromkeys("BHILQNc", "uint"),
    **dict.fromkeys("efd", "float"),
    **dict.fromkeys(("Zf", "Zd"), "complex"),
}


def from_buffer(source: Any) -> _core.Tensor:
    try:
        view = memoryview(source)
    except TypeError:
        expected = "an object with __dlpack__ or the buffer protocol, such as an array"
        raise _check.wrong("a tensor", expected, source) from None
    except (BufferError, ValueError) as error:
        raise Unsupported(f"the {type(source).__name__} gives no buffer: {error}") from None
    if view.suboffsets:
        raise Unsupported("the buffer is an array of pointers; copy it into one block first")
    blob = _core.Blob()
    blob.address = _core.buffer_address(view)
    blob.writable = not view.readonly
    return _wrap(view, blob, _dtype_of(view))


def from_numpy(array: Any) -> _core.Tensor:
    """NumPy's own __dlpack__ knows nothing of ml_dtypes, nor, before 2.1, of read-only arrays."""
    dtype = _dtype.from_numpy(array.dtype)
    blob = _core.Blob()
    blob.address, read_only = array.__array_interface__["data"]
    blob.writable = not read_only
    return _wrap(array, blob, dtype)


def _wrap(owner: Any, blob: _core.Blob, dtype: _core.DType) -> _core.Tensor:
    blob.strides = _element_strides(owner.shape, owner.strides, owner.itemsize)
    # The deleter has only to refer to the owner until it has run.
    return _core.from_blob(blob, owner.shape, dtype, lambda _address: owner)


def _element_strides(shape: Sequence[int], strides: Sequence[int], item_bytes: int) -> list[int]:
    used = [stride for length, stride in zip(shape, strides, strict=True) if length > 1]
    if 0 not in shape and any(stride % item_bytes for stride in used):
        raise Unsupported(
            f"the strides of {tuple(strides)} bytes are not whole elements of {item_bytes}; "
            "make a contiguous copy first"
        )
    return [stride // item_bytes for stride in strides]


def _dtype_of(view: memoryview) -> _core.DType:
    if view.format.startswith((">", "!")) and view.itemsize > 1:
        raise Unsupported(f"the buffer's format {view.format!r} is big-endian; swap its bytes")
    code = view.format.lstrip("@=<>!")
    if code == "?":
        return _core.DType.parse("bool")
    if code not in _KINDS:
        raise Unsupported(
            f"the buffer's format {view.format!r} is not one number; "
            'for its bytes, pass memoryview(buffer).cast("B")'
        )
    return _core.DType.parse(f"{_KINDS[code]}{view.itemsize * 8}")
