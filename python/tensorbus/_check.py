"""Turns arguments into what the native module takes, or says what is wrong with them."""

import math
import operator
import os
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from ._errors import InvalidArgument

INT32 = range(-(2**31), 2**31)
INT64 = range(-(2**63), 2**63)
UINT32 = range(2**32)
UINT64 = range(2**64)

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def wrong(what: str, expected: str, value: object) -> InvalidArgument:
    """The error for an argument that is not what it must be."""
    if isinstance(value, int) and value.bit_length() > 128:
        return InvalidArgument(f"{what} must be {expected}, not one of {value.bit_length()} bits")
    shown = f"{reprlib.repr(value)} ({type(value).__name__})"
    return InvalidArgument(f"{what} must be {expected}, not {shown}")


def text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise wrong(what, "a str", value)
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise wrong(what, "valid Unicode, with no lone surrogate", value) from None
    return value


def integer(value: Any, what: str, limits: range = INT64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise wrong(what, "an integer", value) from None
    if number not in limits:
        raise wrong(what, f"an integer from {limits[0]} to {limits[-1]}", number)
    return number


def optional_integer(value: object, what: str, limits: range = INT64) -> int | None:
    return None if value is None else integer(value, what, limits)


def integers(values: object, what: str, limits: range = INT64) -> list[int]:
    """A lone integer stands for a sequence of one, as in NumPy's shapes."""
    if isinstance(values, str | bytes):
        raise wrong(what, "a sequence of integers", values)
    each = values if isinstance(values, Iterable) else [values]
    return [integer(value, f"each item of {what}", limits) for value in each]


def timeout(value: Any) -> float | None:
    if value is None:
        return None
    expected = "a number of seconds, at least 0, or None for no limit"
    try:
        valid = value >= 0
        seconds = float(value)
    except (TypeError, ValueError, OverflowError):
        raise wrong("timeout", expected, value) from None
    if not valid:
        raise wrong("timeout", expected, value)
    return None if math.isinf(seconds) else seconds


def path(value: Any, what: str) -> str:
    try:
        encoded = os.fsencode(value)
    except (TypeError, UnicodeEncodeError):
        raise wrong(what, "a path", value) from None
    if b"\0" in encoded:
        raise wrong(what, "a path with no NUL in it", value)
    return os.fsdecode(encoded)


def directory(value: object) -> str:
    return "" if value is None else path(value, "directory")


def named(values: object, what: str) -> dict[str, Any]:
    if not isinstance(values, Mapping):
        raise wrong(what, "a mapping, such as a dict, whose keys are names", values)
    each_key = f"each key of {what}"
    return {text(key, each_key): value for key, value in values.items()}


def metadata(values: object) -> dict[str, str]:
    entries = {} if values is None else named(values, "metadata")
    return {key: text(value, f"metadata[{key!r}]") for key, value in entries.items()}


def private(value: object) -> bool | tuple[str, ...]:
    if value is None or isinstance(value, bool):
        return bool(value)
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise wrong("private", 'True or a list of tensor names, such as ["scale"]', value)
    return tuple(text(name, "each name in private") for name in value)


def callback(value: object, what: str) -> None:
    if not callable(value):
        raise wrong(what, "callable", value)


def optional_callback(value: object, what: str) -> None:
    if value is not None:
        callback(value, what)
