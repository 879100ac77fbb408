"""Layouts worked out with plain NumPy, and random ones to try."""

import functools
import math

import numpy as np

import tensorbus as tb

REDUCTIONS = {
    "sum": np.add.reduce,
    "avg": lambda terms: np.mean(terms, axis=0),
    "prod": np.multiply.reduce,
    "min": np.minimum.reduce,
    "max": np.maximum.reduce,
    "logical_or": np.logical_or.reduce,
    "logical_and": np.logical_and.reduce,
}


def on(ranks, *placements):
    return tb.Layout(tb.Mesh(ranks), placements)


def _chunks(items, count):
    size = -(-len(items) // count)
    return [items[index * size : (index + 1) * size] for index in range(count)]


def _share(indices, shard, unit, parts, part):
    units = [indices[start : start + unit] for start in range(0, len(indices), unit)]
    split = _chunks if shard.split == "chunk" else np.array_split
    return [
        index for number in split(np.arange(len(units)), parts)[part] for index in units[number]
    ]


def _section_share(indices, shard, heads, parts, part):
    if heads is None:
        return _share(indices, shard, shard.block, parts, part)
    if heads < parts:
        return list(np.split(indices, heads)[part * heads // parts])
    return _share(indices, shard, len(indices) // heads, parts, part)


def _kept(indices, shard, parts, part):
    if shard.sizes:
        return np.split(indices, np.cumsum(shard.sizes))[part]
    if shard.sections:
        pairs = [each if isinstance(each, tuple) else (each, None) for each in shard.sections]
        lengths, heads = zip(*pairs, strict=True)
        sections = zip(np.split(indices, np.cumsum(lengths)[:-1]), heads, strict=True)
    else:
        sections = ((chunk, None) for chunk in _chunks(indices, shard.split_factor))
    shares = (_section_share(section, shard, heads, parts, part) for section, heads in sections)
    return np.array([index for share in shares for index in share], dtype=int)


def _coordinates(layout, rank):
    return np.unravel_index(layout.mesh.ranks.index(rank), layout.mesh.shape)


def local_of(array, layout, rank):
    """What the rank holds of a global array, or None."""
    if rank not in layout.mesh.ranks:
        return None
    if not layout.placements:
        _, (boxes, dimension) = layout.__reduce__()
        parts = [array[slices(*box)] for box in boxes[rank]] or [array.take([], dimension)]
        return np.concatenate(parts, dimension)
    axes = zip(layout.placements, layout.mesh.shape, _coordinates(layout, rank), strict=True)
    shards = [axis for axis in axes if isinstance(axis[0], tb.Shard)]
    for shard, parts, part in sorted(shards, key=lambda axis: axis[0].order):
        indices = np.arange(array.shape[shard.dimension])
        array = array.take(_kept(indices, shard, parts, part), shard.dimension)
    return np.array(array)


def slices(start, shape):
    return tuple(slice(at, at + length) for at, length in zip(start, shape, strict=True))


def _partial_axes(layout):
    return [axis for axis, each in enumerate(layout.placements) if isinstance(each, tb.Partial)]


def _fellow_terms(layout, rank):
    """The ranks that differ from this one only along Partial axes."""
    axes = _partial_axes(layout)
    where = [
        slice(None) if at in axes else own for at, own in enumerate(_coordinates(layout, rank))
    ]
    return np.reshape(layout.mesh.ranks, layout.mesh.shape)[tuple(where)].ravel().tolist()


def _reduce(layout, terms):
    axes = _partial_axes(layout)
    return REDUCTIONS[layout.placements[axes[0]].op](np.array(terms)) if axes else terms[0]


def random_source(rng, shape, layout, truth_values=False):
    """A global array, and each rank's local one. No reduction of them has to round."""
    count = math.prod(layout.mesh.shape[axis] for axis in _partial_axes(layout))
    if truth_values:
        terms = rng.integers(0, 2, (count, *shape)) * 1.0
    elif count > 1:
        terms = rng.integers(-2, 3, (count, *shape)) * float(count)
    else:
        terms = rng.integers(-(2**20), 2**20, (1, *shape)) * 1.0
    held = {
        rank: local_of(terms[_fellow_terms(layout, rank).index(rank), ...], layout, rank)
        for rank in layout.mesh.ranks
    }
    return np.asarray(_reduce(layout, list(terms)), dtype=float), held


def assert_holds(held, array, layout):
    """`held` has each rank's local array, or None."""
    for rank, local in held.items():
        expected = local_of(array, layout, rank)
        assert (local is None) == (expected is None), f"rank {rank} of {layout}"
        if local is not None:
            value = _reduce(layout, [held[other] for other in _fellow_terms(layout, rank)])
            assert local.shape == expected.shape, f"rank {rank} of {layout}"
            np.testing.assert_array_equal(value, expected, err_msg=f"rank {rank} of {layout}")


def _random_lengths(rng, total, count):
    return np.diff([0, *sorted(rng.integers(0, total + 1, count - 1)), total]).tolist()


def _random_sections(rng, length, parts):
    head = next((size for size in (3, 2, 1) if length % ((parts + 2) * size) == 0), None)
    if head and rng.random() < 0.7:
        return [(length - 2 * head, length // head - 2), (head, 1), (head, 1)]
    return [each for each in _random_lengths(rng, length, 3) if each]


def _random_shard(rng, dimension, length, parts, order):
    """Sizes and sections must add up to a known length, so only a first split has them."""
    make = functools.partial(tb.Shard, dimension, order=order)
    split = str(rng.choice(["chunk", "balanced"]))
    kind = rng.integers(4 if length else 2)
    if kind == 2:
        return make(sizes=_random_lengths(rng, length, parts))
    if kind == 3:
        sections = _random_sections(rng, length, parts)
        if isinstance(sections[0], tuple) and sections[0][1] % parts:
            sections = [(length, length)]
        return make(split=split, sections=sections)
    return make(split=split, split_factor=int(rng.integers(2, 4)) if kind else 1)


def _random_boxes(rng, shape, ranks):
    dimension = int(rng.integers(len(shape)))
    boxes, offset = {rank: [] for rank in ranks}, 0
    for length in _random_lengths(rng, shape[dimension], len(ranks) + 1):
        start, extent = [0] * len(shape), list(shape)
        start[dimension], extent[dimension] = offset, length
        offset += length
        for rank in set(rng.choice(ranks, 2).tolist()):
            boxes[rank].insert(rng.integers(len(boxes[rank]) + 1), (start, extent))
    return tb.Layout.from_boxes(boxes, dimension)


def _random_mesh(rng, size):
    lengths = []
    for _ in range(rng.integers(1, 4)):
        room = size // math.prod(lengths)
        lengths.append(int(rng.integers(min(2, room), room + 1)) if rng.random() < 0.9 else 1)
    return rng.permutation(size)[: math.prod(lengths)].reshape(lengths)


def random_layout(rng, shape, size, op):
    """On some of that many ranks."""
    mesh = _random_mesh(rng, size)
    if shape and rng.random() < 0.1:
        return _random_boxes(rng, shape, mesh.ravel().tolist())
    placements, unsplit = {}, dict(enumerate(shape))
    axes = rng.permutation(mesh.ndim).tolist() if rng.random() < 0.5 else None
    for turn, axis in enumerate(axes or range(mesh.ndim)):
        kind = rng.integers(5 if shape else 2)
        if kind < 2:
            placements[axis] = tb.Partial(op) if kind else tb.Replicate()
            continue
        dimension = int(rng.integers(len(shape)))
        named = dimension - len(shape) * int(rng.integers(2))
        length, order = unsplit.pop(dimension, None), turn if axes else 0
        placements[axis] = _random_shard(rng, named, length, mesh.shape[axis], order)
    return on(mesh, *(placements[axis] for axis in range(mesh.ndim)))


class Case:
    """A random tensor, laid out on some of that many ranks, and another layout for it."""

    def __init__(self, seed, size, longest=12):
        rng = np.random.default_rng(seed)
        lengths = rng.integers(0 if rng.random() < 0.1 else 1, longest + 1, rng.integers(4))
        self.shape = tuple(lengths.tolist())
        first, second = rng.choice(list(REDUCTIONS), 2).tolist()
        second = first if rng.random() < 0.5 else second
        if second.startswith("logical") and first in ("sum", "avg"):
            first = "max"
        self.source = random_layout(rng, self.shape, size, first)
        self.destination = random_layout(rng, self.shape, size, second)
        truth_values = "logical" in first + second
        self.array, self.held = random_source(rng, self.shape, self.source, truth_values)

    def sharded(self, rank, place=lambda array: array):
        local = place(self.held[rank]) if rank in self.held else None
        return tb.Sharded(local, self.shape, self.source, rank)
