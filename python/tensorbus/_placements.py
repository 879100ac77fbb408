"""What the ranks along one axis of a mesh hold."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields

from . import _check, _core


@dataclass(frozen=True)
class Shard:
    """Each rank holds a part of one dimension.

    `split` is "chunk", as torch.chunk, or "balanced", as numpy.array_split. `sizes` gives each
    rank's length instead.

    `sections` lists the tensors that a fused dimension joins, each as `length` or
    `(length, heads)`. Each is split by itself, and a rank joins its parts. A head is never split,
    and with fewer heads than ranks, neighbours hold the same. With `split_factor`, the sections are
    that many chunks, as in PyTorch's strided shard.

    Whole blocks of length `block` are shared out, and a split inside one is an error. Of several
    axes on one dimension, the lowest `order` splits first, and then the leftmost.
    """

    dimension: int
    _: KW_ONLY
    split: str = "chunk"
    sizes: Sequence[int] = ()
    sections: Sequence[int | tuple[int, int]] = ()
    split_factor: int = 1
    block: int = 1
    order: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.split, str) or self.split not in ("chunk", "balanced"):
            raise _check.wrong("split", '"chunk" or "balanced"', self.split)
        if not isinstance(self.sections, Iterable):
            raise _check.wrong("sections", "a list", self.sections)
        vars(self).update(
            dimension=_check.integer(self.dimension, "dimension", _check.INT32),
            sizes=tuple(_check.integers(self.sizes, "sizes")),
            sections=tuple(_checked_section(section) for section in self.sections),
            split_factor=_check.integer(self.split_factor, "split_factor"),
            block=_check.integer(self.block, "block"),
            order=_check.integer(self.order, "order", _check.INT32),
        )

    def _to_native(self) -> _core.Shard:
        native = _core.Shard(self.dimension)
        native.balanced = self.split == "balanced"
        native.sizes = list(self.sizes)
        native.sections = [
            _core.Section(each, None) if isinstance(each, int) else _core.Section(*each)
            for each in self.sections
        ]
        native.split_factor, native.block, native.order = self.split_factor, self.block, self.order
        return native

    def __repr__(self) -> str:
        options = (each for each in fields(self)[1:] if getattr(self, each.name) != each.default)
        shown = "".join(f", {each.name}={getattr(self, each.name)!r}" for each in options)
        return f"Shard({self.dimension}{shown})"


@dataclass(frozen=True)
class Replicate:
    """Each rank holds the same values."""

    def _to_native(self) -> _core.Replicate:
        return _core.Replicate()


@dataclass(frozen=True)
class Partial:
    """Each rank holds a term, and their reduction is the value.

    `op` is "sum", "avg", "prod", "min", "max", "any" or "all", or another that `all_reduce` takes.
    """

    op: str = "sum"

    def __post_init__(self) -> None:
        vars(self).update(op=self._to_native().op)

    def _to_native(self) -> _core.Partial:
        return _core.Partial.parse(_check.text(self.op, "op"))

    def __repr__(self) -> str:
        return f"Partial({self.op!r})"


Placement = Shard | Replicate | Partial


def _checked_section(section: object) -> int | tuple[int, int]:
    numbers = _check.integers(section, "a section")
    if len(numbers) not in (1, 2):
        raise _check.wrong("a section", "a length, or a pair (length, heads)", section)
    return numbers[0] if len(numbers) == 1 else (numbers[0], numbers[1])
