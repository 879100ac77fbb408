"""The slow half of a launch: what the native module does not read by itself, and the errors."""

import contextlib
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from . import _check, _core, _dtype, _errors, _stream
from ._errors import Unsupported
from ._intake import Intake, Use
from ._stream import Stream
from ._tensor import Tensor

__all__ = ["Stream", "Tensor", "access_to", "convert", "parse_stream", "shared_bytes", "size"]

_DLPACK_CUDA, _DLPACK_ROCM = 2, 10
_ANY_INTEGER = range(-(2**63), 2**64)
_SCALARS = frozenset(
    ["bool", "bfloat16", "float16", "float32", "float64"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)


@functools.lru_cache(maxsize=256)
def access_to(kind: type) -> object:
    """How the native module can read objects of exactly this type, if it can."""
    numpy, torch, cupy = (sys.modules.get(name) for name in ("numpy", "torch", "cupy"))
    if numpy and issubclass(kind, numpy.generic) and numpy.dtype(kind).name in _SCALARS:
        return _core.DType.parse(numpy.dtype(kind).name)
    if torch and kind in (torch.Tensor, torch.nn.Parameter):
        return getattr(kind, "__dlpack_c_exchange_api__", None)
    if cupy and kind is cupy.ndarray:
        device = _DLPACK_ROCM if cupy.cuda.runtime.is_hip else _DLPACK_CUDA
        parse_dtype = functools.cache(_dtype.from_numpy)
        return _core.CupyAccess(device, cupy.cuda.get_current_stream, parse_dtype)
    return None


@contextlib.contextmanager
def _launching(kernel: str) -> Iterator[None]:
    try:
        yield
    except _errors.Error as error:
        raise _errors.within(f'launch "{kernel}"', error) from error.__cause__


def size(kernel: str, value: object, what: str) -> tuple[int, ...]:
    with _launching(kernel):
        lengths = _check.integers(value, f"the {what}")
        if not 1 <= len(lengths) <= 3:
            raise _check.wrong(f"the {what}", "one, two or three integers", value)
        return tuple(int(length) for length in lengths)


def shared_bytes(kernel: str, value: object) -> int:
    with _launching(kernel):
        return int(_check.integer(value, "shared_bytes"))


def parse_stream(kernel: str, stream: object, device: _core.Device) -> _core.Stream | None:
    try:
        return _stream.parse(stream, device)
    except _errors.Error as error:
        raise _errors.within(f'launch "{kernel}"', error) from error.__cause__


def convert(
    kernel: str, arguments: object, stream: object, device: _core.Device
) -> tuple[list[object], _core.Stream | None]:
    """Gives arguments that the native module reads, and the stream to launch on."""
    if not isinstance(arguments, Sequence) or isinstance(arguments, str | bytes | bytearray):
        raise _check.wrong(f'launch "{kernel}": the arguments', "a tuple or a list", arguments)
    intake = Intake(stream)
    converted: list[object] = []
    try:
        for argument in arguments:
            converted.append(_convert(argument, intake))
    except _errors.Error as error:
        context = f'launch "{kernel}": argument {len(converted)}'
        raise _errors.within(context, error) from error.__cause__
    return converted, _stream.parse(stream, device) or _follow(intake, device)


def _follow(intake: Intake, device: _core.Device) -> _core.Stream | None:
    stream = intake.stream_to_follow()
    if stream is None or stream.device.name == device.name:
        return stream
    if device.is_host:  # The stream may still be writing pinned memory.
        stream.synchronize()
    return None


def _convert(argument: Any, intake: Intake) -> object:
    if argument is None or isinstance(access_to(type(argument)), _core.DType):  # type: ignore[arg-type]
        return argument
    if (numpy := sys.modules.get("numpy")) and isinstance(argument, numpy.generic):
        if isinstance(argument, numpy.void | numpy.complexfloating):
            return argument.tobytes()
        raise Unsupported(f"no parameter takes a {type(argument).__name__}; pass its bytes")
    if isinstance(argument, int):
        return int(_check.integer(argument, "it", _ANY_INTEGER))
    if isinstance(argument, float):
        return float(argument)
    if isinstance(argument, bytes):
        return bytes(memoryview(argument))
    ctypes = sys.modules.get("ctypes")
    if ctypes and (value := _from_ctypes(ctypes, argument)) is not None:
        return value
    tensor = intake.take(argument, Use.SHARE)
    # JAX exports its arrays, which are immutable, as if they were not.
    if (jax := sys.modules.get("jax")) and isinstance(argument, jax.Array):
        argument.block_until_ready()
        return _core.read_only(tensor)
    return tensor


def _from_ctypes(ctypes: Any, value: Any) -> object:
    """None for an array, which is a tensor, and for what is not from ctypes."""
    if isinstance(value, ctypes.Structure | ctypes.Union):
        return bytes(value)
    if isinstance(value, ctypes._Pointer | ctypes.c_void_p | ctypes.c_char_p):
        return _core.Argument.address(ctypes.cast(value, ctypes.c_void_p).value or 0)
    if not isinstance(value, ctypes._SimpleCData):
        return None
    code, bits = value._type_, 8 * ctypes.sizeof(value)
    if code not in "?fdbhilqBHILQ":
        raise Unsupported(f"no parameter takes a {type(value).__name__}; pass its bytes")
    family = "float" if code in "fd" else "int" if code.islower() else "uint"
    dtype = _core.DType.parse("bool" if code == "?" else f"{family}{bits}")
    return _core.Argument.number(value.value, dtype)
