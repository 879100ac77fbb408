"""Guards against the PyTorch tensors whose DLPack export is wrong or dangerous."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

from ._errors import InvalidArgument, Unsupported


def prepare(tensor: Any, may_copy: bool) -> Any:
    """A plain tensor with the same values, whose memory really holds them."""
    check_memory(tensor)
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.is_neg() or tensor.is_conj():
        if not may_copy:
            raise Unsupported(
                "it is a lazily negated or conjugated view, so its memory holds other values than "
                "it shows; call resolve_conj().resolve_neg() first"
            )
        tensor = tensor.resolve_conj().resolve_neg()
    return tensor


def check_memory(tensor: Any) -> None:
    """Raises unless its elements lie in memory of its own."""
    _refuse_special_kinds(tensor)
    _refuse_missing_memory(tensor)


def on_its_device(tensor: Any) -> contextlib.AbstractContextManager[object]:
    """PyTorch exports only from the current device."""
    select = sys.modules["torch"].cuda.device
    return select(tensor.device) if tensor.is_cuda else contextlib.nullcontext()


def memory_check(tensor: Any) -> Callable[[], None]:
    """A function that raises once resize_() has freed or moved the tensor's present memory."""
    storage = tensor.untyped_storage()
    address, length = storage.data_ptr(), storage.nbytes()

    def check() -> None:
        if storage.data_ptr() != address or storage.nbytes() < length:
            raise InvalidArgument(
                "PyTorch has resized the storage under this tensor, which freed its memory; "
                "call as_tensor again"
            )

    return check


def _refuse_special_kinds(tensor: Any) -> None:
    if hasattr(tensor, "placements") and hasattr(tensor, "to_local"):
        raise Unsupported("it is a DTensor; pass its to_local() or its full_tensor()")
    if tensor.is_meta:
        raise InvalidArgument("it is on the meta device, so it has no memory; fill it first")
    if tensor.is_nested:
        raise Unsupported("it is nested; pass the tensors of its unbind()")
    if tensor.layout != sys.modules["torch"].strided:
        raise Unsupported(f"its layout is {tensor.layout}; pass its to_dense(), or its parts")
    if tensor.is_quantized:
        raise Unsupported("it is quantized; pass its int_repr() and scales, or its dequantize()")


def _refuse_missing_memory(tensor: Any) -> None:
    if tensor.numel() == 0:
        return
    try:
        storage = tensor.untyped_storage()
        address, length = storage.data_ptr(), storage.nbytes()
    except RuntimeError:
        address, length = 0, None
    if length is not None and length < (needed := _bytes_reached(tensor)):
        raise InvalidArgument(
            f"its storage has been freed: it has {length} bytes and the view needs {needed}; "
            "if FSDP did that, unshard the module first"
        )
    if address == 0:
        raise Unsupported(
            f"this {type(tensor).__name__} has no memory of its own; pass the plain tensors in it"
        )


def _bytes_reached(tensor: Any) -> int:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = tensor.storage_offset() + sum((length - 1) * stride for length, stride in steps)
    return int((last + 1) * tensor.element_size())
