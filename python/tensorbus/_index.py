"""Python's indexing rules, on the native views, which neither wrap nor clamp."""

from typing import Any

from . import _check, _core
from ._errors import InvalidArgument

_EXPECTED = "an integer, a slice or an ellipsis (a Tensor is only ever viewed, never gathered)"


def view(tensor: _core.Tensor, key: object) -> _core.Tensor:
    shape = tensor.shape
    # From the last dimension, so that dropping one does not renumber those still to come.
    for dimension, item in reversed(list(enumerate(_one_for_each_dimension(key, len(shape))))):
        if not isinstance(item, slice):
            tensor = tensor.select(dimension, _position(item, dimension, shape[dimension]))
        elif (bounds := _bounds(item, shape[dimension])) != (0, shape[dimension], 1):
            tensor = tensor.slice(dimension, *bounds)
    return tensor


def _one_for_each_dimension(key: object, rank: int) -> list[object]:
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [position for position, item in enumerate(items) if item is Ellipsis]
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    given = len(items) - len(ellipses)
    if given > rank:
        raise IndexError(f"{given} indices for a tensor of {rank} dimensions")
    gap = ellipses[0] if ellipses else len(items)
    return [*items[:gap], *[slice(None)] * (rank - given), *items[gap + 1 :]]


def _position(item: Any, dimension: int, length: int) -> int:
    if isinstance(item, bool) or not hasattr(item, "__index__"):
        raise _check.wrong("an index", _EXPECTED, item)
    index = _check.integer(item, "an index")
    if not -length <= index < length:
        raise IndexError(f"index {index} is outside dimension {dimension}, of length {length}")
    return index % length


def _bounds(item: slice, length: int) -> tuple[int, int, int]:
    try:
        chosen = range(length)[item]
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"index with {item}: {error}") from None
    if not chosen:
        return 0, 0, 1
    if len(chosen) == 1:
        return chosen[0], chosen[0] + 1, 1
    return chosen[0], chosen[-1] + (1 if chosen.step > 0 else -1), chosen.step
