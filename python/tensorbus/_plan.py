"""The planner, for inspection."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from . import _check, _core
from ._layout import Layout, checked_layout, checked_rank, checked_shape


class Piece(NamedTuple):
    """A box of the global tensor, on its way to one rank."""

    sources: tuple[int, ...]
    """One rank to copy from, or the terms of the plan's reduction, in order."""
    shape: tuple[int, ...]
    global_start: tuple[int, ...]
    source_start: tuple[int, ...]
    destination_start: tuple[int, ...]


class Plan(NamedTuple):
    """How one rank gets its local tensor. It writes each element once."""

    local_shape: tuple[int, ...] | None
    """None if the rank is outside the destination's mesh."""
    pieces: tuple[Piece, ...]
    reduction: str | None
    """What makes one value of each piece's sources. Without it, a piece has one source."""
    fill: float | None
    """In place of pieces, the value of every element: it leaves a Partial unchanged."""


def plan(
    global_shape: Sequence[int],
    source: Layout,
    destination: Layout,
    rank: int,
    distance: Callable[[int], int | None] | None = None,
) -> Plan:
    """Which ranks of `source` one rank of `destination` reads. It moves nothing.

    Each element comes from its nearest replica. `distance(source_rank)` is an integer, or None for
    a rank that cannot be read. By default `rank` itself is the nearest, and the others are equal.
    """
    _check.optional_callback(distance, "distance")
    native = _core.plan(
        checked_shape(global_shape),
        checked_layout(source, "source")._native,
        checked_layout(destination, "destination")._native,
        checked_rank(rank),
        None if distance is None else functools.cache(functools.partial(_ask, distance)),
    )
    pieces = tuple(
        Piece(*(tuple(getattr(piece, name)) for name in Piece._fields)) for piece in native.pieces
    )
    shape = native.local_shape
    return Plan(None if shape is None else tuple(shape), pieces, native.reduction, native.fill)


def _ask(distance: Callable[[int], int | None], source: int) -> int | None:
    return _check.optional_integer(distance(source), "a distance", _check.INT32)
