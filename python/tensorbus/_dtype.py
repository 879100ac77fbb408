"""Element types, as each framework spells them."""

import importlib
import sys
from typing import Any

from . import _check, _core
from ._errors import InvalidArgument, Unsupported

_PADDED = "_padded"
_IN_NUMPY = frozenset(
    ["bool", "float16", "float32", "float64", "complex64", "complex128"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)


def parse(dtype: object) -> _core.DType:
    """Takes a name, or a dtype of NumPy, ml_dtypes or PyTorch."""
    if isinstance(dtype, str):
        return _core.DType.parse(_check.text(dtype, "dtype"))
    torch = sys.modules.get("torch")
    if torch and isinstance(dtype, torch.dtype):
        return _core.DType.parse(str(dtype).removeprefix("torch."))
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(dtype, numpy.dtype | type):
        return from_numpy(numpy.dtype(dtype))
    raise _check.wrong("dtype", 'a name such as "float32", or a NumPy or PyTorch dtype', dtype)


def from_numpy(dtype: Any) -> _core.DType:
    if not dtype.isnative:
        raise Unsupported(
            f"the dtype {dtype.str} is big-endian; "
            'convert the array with astype(dtype.newbyteorder("="))'
        )
    # NumPy's longdouble calls itself float128, but on x86 is not that format.
    if dtype.name in _IN_NUMPY or dtype.type.__module__.startswith("ml_dtypes"):
        try:
            parsed = _core.DType.parse(dtype.name)
            # ml_dtypes gives a whole byte to each value of fewer bits.
            return _core.DType.parse(dtype.name + _PADDED) if parsed.element_bits < 8 else parsed
        except InvalidArgument:
            pass
    raise Unsupported(f"NumPy's dtype {dtype} has no equal in DLPack; convert or view the array")


def to_numpy(dtype: _core.DType) -> Any:
    numpy = importlib.import_module("numpy")
    if dtype.name in _IN_NUMPY:
        return numpy.dtype(dtype.name)
    remedy = 'take the bytes with view("uint8")'
    if dtype.element_bits % 8:
        raise Unsupported(f"NumPy has no packed dtype such as {dtype.name}; {remedy}")
    try:
        ml_dtypes = importlib.import_module("ml_dtypes")
    except ImportError:
        raise Unsupported(f"NumPy has no {dtype.name}; install ml_dtypes, or {remedy}") from None
    scalar = getattr(ml_dtypes, dtype.name.removesuffix(_PADDED), None)
    if scalar is None:
        raise Unsupported(f"neither NumPy nor ml_dtypes has {dtype.name}; {remedy}")
    return numpy.dtype(scalar)
