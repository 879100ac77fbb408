"""Turns the layouts that a snapshot came with back into Python's."""

from __future__ import annotations

import functools
from typing import Any

from . import _core
from ._layout import Layout, Mesh
from ._placements import Partial, Placement, Replicate, Shard


class _Published(Layout):
    """A layout of boxes does not say what it was made from, so this pickles as its bytes."""

    __slots__ = ()

    def __reduce__(self) -> tuple[object, ...]:
        return _decode, (_core.encode_layout(self._native),)


def layout_of(native: _core.Layout) -> Layout:
    return _decode(_core.encode_layout(native))


@functools.lru_cache(maxsize=64)
def _decode(encoded: bytes) -> Layout:
    layout = object.__new__(_Published)
    layout._native, (shape, ranks), placements = _core.decode_layout(encoded)
    nested: list[Any] = list(ranks)
    for width in reversed(shape[1:]):
        nested = [nested[start : start + width] for start in range(0, len(nested), width)]
    layout._mesh = Mesh(nested)
    layout._placements = tuple(map(_placement, placements))
    layout._listed = None
    return layout


def _placement(native: _core.Shard | _core.Replicate | _core.Partial) -> Placement:
    if isinstance(native, _core.Replicate):
        return Replicate()
    if isinstance(native, _core.Partial):
        return Partial(native.op)
    sections = map(_core.section_fields, native.sections)
    return Shard(
        _core.shard_dimension(native),
        split="balanced" if native.balanced else "chunk",
        sizes=native.sizes,
        sections=[length if heads is None else (length, heads) for length, heads in sections],
        split_factor=native.split_factor,
        block=native.block,
        order=native.order,
    )
