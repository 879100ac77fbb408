"""The slow half of a group's call: what the native module does not read itself, and the errors."""

import contextlib
import numbers
import struct
import sys
from collections.abc import Iterator, Sequence
from typing import NoReturn

from . import _check, _core, _errors, _stream
from ._arguments import access_to
from ._check import integers, text
from ._errors import Error, InvalidArgument, type_of
from ._intake import Intake, Use
from ._stream import Stream
from ._tensor import Tensor

__all__ = ["Stream", "Tensor", "access_to", "integers", "text", "type_of"]

_LIMITS = {
    "int32": _check.INT32,
    "int64": _check.INT64,
    "uint32": _check.UINT32,
    "uint64": _check.UINT64,
}


def take(
    source: object, role: str, writes: bool, stream: object
) -> tuple[_core.Tensor, _core.Stream | None]:
    """Also gives the stream that a device tensor follows, if it has one."""
    intake = Intake(stream)
    try:
        taken = intake.take(source, Use.WRITE if writes else Use.COPY_FROM)
    except Error as error:
        raise _errors.within(f"the {role}", error) from error.__cause__
    followed = intake.stream_to_follow()
    if not taken.device.is_host:
        return taken, followed
    if followed:  # It may still be writing pinned memory.
        followed.synchronize()
    return taken, None


def tensor(source: object, role: str, writes: bool) -> _core.Tensor:
    return take(source, role, writes, None)[0]


def stream_on(stream: object, accelerator: _core.Device | None) -> _core.Stream:
    """Reads a `stream=` argument, for a call whose tensors may all be on the host."""
    cupy = sys.modules.get("cupy")
    if cupy and isinstance(stream, cupy.cuda.Stream | cupy.cuda.ExternalStream):
        index = stream.device_id if stream.device_id >= 0 else cupy.cuda.runtime.getDevice()
        accelerator = accelerator or _core.device(f"cuda:{index}")
    if parsed := _stream.parse(stream, accelerator):
        return parsed
    raise InvalidArgument(
        "neither the stream nor a tensor names a device; pass tensorbus.Stream(device, handle)"
    )


def number(value: object, dtype: str, what: str) -> float:
    if dtype in _LIMITS:
        return int(_check.integer(value, what, _LIMITS[dtype]))
    if isinstance(value, numbers.Real):
        with contextlib.suppress(OverflowError, struct.error):
            struct.pack("<f" if dtype == "float32" else "<d", value)
            return float(value)
    raise _check.wrong(what, f"a number that fits {dtype}", value)


def refuse_choice(value: object, what: str, choices: Sequence[str]) -> NoReturn:
    raise _check.wrong(what, "one of " + ", ".join(f'"{choice}"' for choice in choices), value)


def explained(
    error: BaseException, operation: str, name: str, to_tell: _core.Group | None
) -> BaseException:
    """What a call raises when its arguments gave this error. Other ranks are spared their wait."""
    ours = isinstance(error, Error)
    if to_tell is not None:
        reason = str(error) if ours else f"its arguments raised {type(error).__name__}"
        # If the group has failed, the others know that already.
        with contextlib.suppress(Error):
            to_tell.decline(reason.encode(errors="backslashreplace").decode())
    if not isinstance(error, Error):
        return error
    told = _errors.within(f'{operation} "{name}"', error)
    told.__cause__ = error.__cause__
    return told


@contextlib.contextmanager
def reading(operation: str, group: _core.Group, collective: bool = True) -> Iterator[None]:
    """Surrounds the reading of a call's arguments."""
    try:
        yield
    except BaseException as error:
        told = explained(error, operation, group.name, group if collective else None)
        if told is error:
            raise
        raise told from told.__cause__
