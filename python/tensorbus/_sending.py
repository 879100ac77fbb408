"""The slow half of a send: what the native module does not read by itself, and the errors."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from . import _check, _core, _errors, _stream
from ._arguments import access_to
from ._errors import InvalidArgument, NotFound
from ._intake import Intake, Use
from ._tensor import Tensor

__all__ = ["Tensor", "access_to", "convert_message", "convert_step", "parse_stream"]

_COLUMNS = ("tokens", "counts", "request_ids", "states", "stop", "top_tokens", "top_logprobs")


@contextlib.contextmanager
def within(context: str) -> Iterator[None]:
    try:
        yield
    except _errors.Error as error:
        raise _errors.within(context, error) from error.__cause__


def parse_stream(name: str, stream: Any, device: _core.Device | None) -> _core.Stream | None:
    """Host data does not tell the stream's device, and a stream must never be ignored."""
    if stream is None:
        return None
    try:
        return _stream.parse(stream, device) or _stream.parse(stream, _device_of(stream))
    except _errors.Error as error:
        raise _errors.within(f'send to "{name}"', error) from error.__cause__


def _device_of(stream: Any) -> _core.Device:
    cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
    if torch and isinstance(stream, torch.Stream):
        return _core.device("cpu")  # Any other has told its device already.
    kind = "hip" if cupy and cupy.cuda.runtime.is_hip else "cuda"
    index = getattr(stream, "device_id", -1)
    try:
        return _core.device(kind if index < 0 else f"{kind}:{index}")
    except (NotFound, _errors.Unsupported):
        raise InvalidArgument(
            "the stream does not tell its device; pass tensorbus.Stream(device, handle)"
        ) from None


def convert_message(
    name: str, message: object, stream: object
) -> tuple[_core.Tensor | dict[str, _core.Tensor], _core.Stream | None]:
    """Gives named tensors or a contiguous one, and the stream that the message follows."""
    operation = f'send to "{name}"'
    given = parse_stream(name, stream, None)
    intake = Intake(stream)
    if isinstance(message, Mapping):
        tensors = intake.take_named(message, Use.COPY_FROM, operation)
        return tensors, given or intake.stream_to_follow()
    with within(operation):
        tensor = _take_bytes(message, intake)
        follow = given or intake.stream_to_follow()
        if follow and tensor.memory_kind == "pinned":  # The stream may still be writing it.
            follow.synchronize()
        return tensor if tensor.is_contiguous else tensor.copy_to(tensor.device, None), given


def _take_bytes(message: Any, intake: Intake) -> _core.Tensor:
    if isinstance(message, str):
        raise InvalidArgument("a str has no bytes of its own; pass its encode()")
    if isinstance(message, _core.Message):
        raise InvalidArgument("to pass a Message on, send its data, or dict(message)")
    if not hasattr(message, "__dlpack__") and type(message).__name__ != "PyCapsule":
        try:
            view = memoryview(message)
        except TypeError:
            raise _check.wrong(
                "a message", "bytes, an array or a dict of arrays", message
            ) from None
        # A structure is as good as numbers here, but the address of an object is not.
        if view.c_contiguous and view.nbytes and "O" not in view.format:
            message = view.cast("B")
    tensor = intake.take(message, Use.COPY_FROM)
    if not tensor.device.is_host:
        raise InvalidArgument(
            f"it is on {tensor.device.name}; copy it to cpu, or publish it and send its name"
        )
    return tensor


def convert_step(name: str, given: Sequence[Any], stream: object) -> list[object]:
    """Gives columns that the native module reads, and then the stream."""
    columns = dict(zip(_COLUMNS, given, strict=True))
    with within(f'send to "{name}"'):
        intake = Intake(stream)
        if columns["tokens"] is None:
            raise _check.wrong("tokens", "an array or a list of integers", None)
        if isinstance(columns["tokens"], list | tuple) and columns["counts"] is None:
            columns["tokens"], columns["counts"] = _padded(columns["tokens"])
        for column, value in columns.items():
            with within(column):
                columns[column] = _convert_column(column, value, intake)
    tokens = columns["tokens"]
    device = tokens.device if isinstance(tokens, _core.Tensor) else None
    return [*columns.values(), parse_stream(name, stream, device) or intake.stream_to_follow()]


def _is_row(value: object) -> bool:
    return isinstance(value, list | tuple | range | _core.StepArray)


def _padded(rows: Sequence[Any]) -> tuple[Sequence[Any], list[int] | None]:
    """Rows of different lengths say their own counts."""
    if not rows or not all(map(_is_row, rows)):
        return rows, None
    counts = [len(row) for row in rows]
    width = max(counts)
    return [[*row, *[0] * (width - len(row))] for row in rows], counts


def _convert_column(column: str, value: Any, intake: Intake) -> object:
    if value is None:
        return None
    if isinstance(value, str):
        raise _check.wrong("it", "numbers; text must be tokenised first", value)
    if column == "stop" and isinstance(value, int):
        return bool(value)
    if column.startswith("top_") or not isinstance(value, list | tuple | range):
        return intake.take(value, Use.COPY_FROM)
    return _integers(value)


def _integers(value: Sequence[Any]) -> list[int] | list[list[int]]:
    if not value or not all(map(_is_row, value)):
        return [_integer(item) for item in value]
    if len({len(row) for row in value}) > 1:
        raise InvalidArgument("its rows differ in length; pad them, or leave counts out")
    return [[_integer(item) for item in row] for row in value]


def _integer(item: Any) -> int:
    if (numpy := sys.modules.get("numpy")) and isinstance(item, numpy.bool_):
        return int(item)
    return _check.integer(item, "each item")
