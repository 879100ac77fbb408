"""The Mesh and Layout classes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from . import _check, _core
from ._placements import Placement

_MOST_AXES = 64


class Box(NamedTuple):
    """The elements from `start`, for `shape` indices in each dimension."""

    start: tuple[int, ...]
    shape: tuple[int, ...]


class Mesh:
    """Distinct ranks, arranged along axes: nested lists, a range, or an array of integers."""

    __slots__ = ("_native", "_ranks", "_shape")

    def __init__(self, ranks: Iterable[Any]) -> None:
        shape, flat = _flatten(ranks)
        self._shape, self._ranks = tuple(shape), tuple(flat)
        self._native = _core.Mesh(shape, flat)

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._shape

    @property
    def ranks(self) -> tuple[int, ...]:
        """In row-major order."""
        return self._ranks

    def coordinates(self, rank: int) -> tuple[int, ...] | None:
        """The rank's index along each axis, or None if it is outside."""
        found = self._native.coordinates(checked_rank(rank))
        return None if found is None else tuple(found)

    def _nested(self) -> list[Any]:
        rows: list[Any] = list(self._ranks)
        for width in reversed(self._shape[1:]):
            rows = [rows[start : start + width] for start in range(0, len(rows), width)]
        return rows

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mesh) and (self.shape, self.ranks) == (other.shape, other.ranks)

    def __hash__(self) -> int:
        return hash((self._shape, self._ranks))

    def __reduce__(self) -> tuple[object, ...]:
        return Mesh, (self._nested(),)

    def __repr__(self) -> str:
        return f"Mesh({self._nested()})"


class Layout:
    """Which elements of a global tensor each rank holds: a placement for each axis of a mesh."""

    __slots__ = ("_listed", "_mesh", "_native", "_placements")

    def __init__(self, mesh: Mesh, placements: Sequence[Placement]) -> None:
        if not isinstance(mesh, Mesh):
            raise _check.wrong("mesh", "a tensorbus.Mesh", mesh)
        given = tuple(placements) if isinstance(placements, Iterable) else (None,)
        if not all(isinstance(each, Placement) for each in given):
            expected = "a list of tensorbus's Shard, Replicate and Partial"
            raise _check.wrong("placements", expected, placements)
        self._mesh = mesh
        self._placements: tuple[Placement, ...] = tuple(each for each in given if each)
        self._listed: tuple[dict[int, list[Box]], int] | None = None
        self._native = _core.Layout(mesh._native, [each._to_native() for each in self._placements])

    @staticmethod
    def from_boxes(
        boxes: Mapping[int, Iterable[tuple[Sequence[int], Sequence[int]]]], dimension: int = 0
    ) -> Layout:
        """Gives each rank a list of `(start, shape)`, which it holds joined along `dimension`.

        Equal boxes are replicas. Others may overlap only in a destination.
        """
        if not isinstance(boxes, Mapping):
            raise _check.wrong("boxes", "a dict from each rank to its list of boxes", boxes)
        listed = {checked_rank(rank): _checked_boxes(own) for rank, own in boxes.items()}
        joined = _check.integer(dimension, "dimension", _check.INT32)
        natives = {rank: [_core.Box(*box) for box in own] for rank, own in listed.items()}
        layout = object.__new__(Layout)
        layout._native = _core.Layout.from_boxes(natives, joined)
        layout._mesh, layout._placements = Mesh(sorted(listed)), ()
        layout._listed = (listed, joined)
        return layout

    @property
    def mesh(self) -> Mesh:
        """For a layout of boxes, its ranks in order."""
        return self._mesh

    @property
    def placements(self) -> tuple[Placement, ...]:
        """Empty for a layout of boxes."""
        return self._placements

    def local_shape(self, global_shape: Sequence[int], rank: int) -> tuple[int, ...] | None:
        """None if the rank is outside the mesh."""
        shape = self._native.local_shape(checked_shape(global_shape), checked_rank(rank))
        return None if shape is None else tuple(shape)

    def boxes(self, global_shape: Sequence[int], rank: int) -> list[Box]:
        """The rank's boxes of the global tensor, in the order of its local one. None is empty."""
        held = self._native.boxes(checked_shape(global_shape), checked_rank(rank))
        return [Box(tuple(box.start), tuple(box.shape)) for box in held]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._native.equals(other._native)

    def __hash__(self) -> int:
        return self._native.hash()

    def __reduce__(self) -> tuple[object, ...]:
        if self._listed:
            return Layout.from_boxes, self._listed
        return Layout, (self._mesh, self._placements)

    def __repr__(self) -> str:
        return self._native.describe()


def checked_rank(rank: object) -> int:
    return _check.integer(rank, "a rank", range(2**31))


def checked_shape(shape: object) -> list[int]:
    return _check.integers(shape, "global_shape")


def checked_layout(layout: object, what: str) -> Layout:
    if not isinstance(layout, Layout):
        raise _check.wrong(what, "a tensorbus.Layout", layout)
    return layout


def _flatten(ranks: Any) -> tuple[list[int], list[int]]:
    shape: list[int] = []
    level = [ranks.tolist() if hasattr(ranks, "tolist") else ranks]
    while level and len(shape) <= _MOST_AXES and all(map(_is_row, level)):
        rows = [list(row) for row in level]
        if any(len(row) != len(rows[0]) for row in rows):
            raise _check.wrong("a mesh", "made of rows of one length", ranks)
        shape.append(len(rows[0]))
        level = [item for row in rows for item in row]
    if not shape:
        raise _check.wrong("a mesh", "a list of ranks, such as [0, 1] or [[0, 1], [2, 3]]", ranks)
    return shape, [checked_rank(rank) for rank in level]


def _is_row(value: object) -> bool:
    is_scalar = getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not is_scalar and not isinstance(value, str | bytes)


def _checked_boxes(boxes: Any) -> list[Box]:
    try:
        pairs = [(start, shape) for start, shape in boxes]
    except (TypeError, ValueError):
        raise _check.wrong("a rank's boxes", "a list of (start, shape)", boxes) from None
    return [
        Box(tuple(_check.integers(start, "a start")), tuple(_check.integers(shape, "a shape")))
        for start, shape in pairs
    ]
