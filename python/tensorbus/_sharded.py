"""The Sharded class, and the intake of sharded tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from . import _check, _core, _dtensor
from ._intake import Intake, Use
from ._layout import Layout, checked_layout, checked_rank, checked_shape


@dataclass(frozen=True, eq=False)
class Sharded:
    """One rank's share of a global tensor.

    `local` is any tensor, or None outside the mesh. Each use checks it against the layout.
    """

    local: Any
    global_shape: Sequence[int]
    layout: Layout
    rank: int

    def __post_init__(self) -> None:
        checked_layout(self.layout, "layout")
        vars(self).update(
            global_shape=tuple(checked_shape(self.global_shape)), rank=checked_rank(self.rank)
        )


def is_sharded(value: object) -> bool:
    return isinstance(value, Sharded) or _dtensor.is_dtensor(value)


def as_sharded(value: object) -> Sharded:
    """A DTensor's local tensor, with its layout. A Sharded is returned as it is."""
    if not is_sharded(value):
        raise _check.wrong("it", "a tensorbus.Sharded or a DTensor", value)
    return value if isinstance(value, Sharded) else Sharded(*_dtensor.unpack(value))


def take_sharded(intake: Intake, sharded: Sharded, use: Use) -> _core.Sharded:
    local = None if sharded.local is None else intake.take(sharded.local, use)
    return _core.Sharded(local, sharded.global_shape, sharded.layout._native, sharded.rank)
