"""Which elements a layout gives each rank."""

import pickle

import numpy as np
import pytest

import tensorbus as tb
from support_layouts import Case, local_of, on, slices
from tensorbus import Partial, Replicate, Shard


def held(layout, length):
    """Each rank's indices of one dimension."""
    boxes = (layout.boxes([length], rank) for rank in layout.mesh.ranks)
    return [[i for (start,), (size,) in own for i in range(start, start + size)] for own in boxes]


@pytest.mark.parametrize(
    ("length", "chunk", "balanced"),
    [
        (10, [3, 3, 3, 1], [3, 3, 2, 2]),
        (5, [2, 2, 1, 0], [2, 1, 1, 1]),
        (2, [1, 1, 0, 0], [1, 1, 0, 0]),
    ],
)
def test_uneven_lengths_are_chunked_or_balanced(length, chunk, balanced):
    for shard, expected in ((Shard(0), chunk), (Shard(0, split="balanced"), balanced)):
        layout = on(range(4), shard)
        assert [layout.local_shape([length], rank)[0] for rank in range(4)] == expected


def test_a_strided_shard_joins_a_part_of_each_chunk():
    assert held(on([0, 1], Shard(0, split_factor=2)), 10) == [[0, 1, 2, 5, 6, 7], [3, 4, 8, 9]]


def test_axes_split_one_dimension_from_the_left_unless_ordered():
    mesh = [[0, 1], [2, 3]]
    assert held(on(mesh, Shard(0), Shard(0)), 4) == [[0], [1], [2], [3]]
    assert held(on(mesh, Shard(0, order=1), Shard(0)), 4) == [[0], [2], [1], [3]]


def test_neighbours_share_a_head_when_there_are_fewer_heads_than_ranks():
    layout = on(range(4), Shard(0, sections=[(4, 4), (2, 2), (2, 2)]))
    assert held(layout, 8) == [[0, 4, 6], [1, 4, 6], [2, 5, 7], [3, 5, 7]]


def test_whole_blocks_are_shared_out_and_the_last_may_be_short():
    layout = on([0, 1], Shard(0, block=128))
    assert [layout.local_shape([384], rank) for rank in (0, 1)] == [(256,), (128,)]
    assert [layout.local_shape([300], rank) for rank in (0, 1)] == [(256,), (44,)]


def test_a_rank_outside_the_mesh_differs_from_one_with_an_empty_shard():
    layout = on([0, 1], Shard(0))
    assert [layout.local_shape([1, 3], rank) for rank in range(3)] == [(1, 3), (0, 3), None]


def test_random_layouts_hold_what_numpy_gives_them():
    for seed in range(300):
        case = Case(seed, size=12)
        numbers = np.arange(case.array.size).reshape(case.shape)
        for rank in range(12):
            expected = local_of(numbers, case.source, rank)
            shape = case.source.local_shape(case.shape, rank)
            assert shape == (None if expected is None else expected.shape), seed
            boxes = case.source.boxes(case.shape, rank)
            elements = [number for box in boxes for number in np.ravel(numbers[slices(*box)])]
            assert sorted(elements) == ([] if expected is None else sorted(expected.flat)), seed


def test_layouts_are_values_that_print_as_python_and_pickle():
    for seed in range(100):
        case = Case(seed, size=8)
        for copy in (pickle.loads(pickle.dumps(case.source)), eval(repr(case.source), vars(tb))):
            assert copy == case.source and hash(copy) == hash(case.source), seed
        assert (case.source == case.destination) == (repr(case.source) == repr(case.destination))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tb.Mesh([0, 1, 0]), "rank 0 is in the mesh twice"),
        (lambda: tb.Mesh([[0, 1], [2]]), "rows of one length"),
        (lambda: tb.Mesh([]), "each with a rank"),
        (lambda: tb.Mesh([-1]), "a rank must be"),
        (lambda: tb.Mesh(4), "a list of ranks"),
        (lambda: on([0, 1]), "needs 1 placements"),
        (lambda: on([0, 1], "Shard(0)"), "placements must be"),
        (lambda: on([[0, 1]], Partial("sum"), Partial("max")), "one reduction, not sum and max"),
        (lambda: Partial("mean"), '"mean".*avg'),
        (lambda: Shard(0, split="even"), "chunk"),
        (lambda: on([0, 1], Shard(0, sizes=[3])), "must be 2 lengths"),
        (lambda: on([0, 1], Shard(0, sizes=[3, -1])), "must be 2 lengths"),
        (lambda: on([0, 1], Shard(0, block=0)), "at least 1"),
        (lambda: on([0, 1], Shard(0, split_factor=65537)), "the limit is 65536"),
        (lambda: on([0, 1], Shard(0, sections=[(5, 2)])), "cannot have 2 heads"),
        (lambda: on(range(3), Shard(0, sections=[(4, 2)])), "3 ranks cannot share 2 heads"),
        (lambda: on(range(4), Shard(0, sections=[(6, 6), (2, 2)])), "must divide evenly"),
        (lambda: on([0, 1], Shard(0, sections=[(9, 9), (3, 3), (3, 3)])), "9 and 3 heads"),
        (lambda: on(range(4), Shard(0, sections=[(12, 12), (6, 6), (6, 6)])), "6 and 12 heads"),
        (lambda: on([0, 1], Shard(2)).local_shape([4, 4], 0), "splits dimension 2"),
        (lambda: on([0, 1], Shard(0, sizes=[1, 2])).local_shape([4], 0), "add up to 3"),
        (lambda: on([0, 1], Shard(0, sections=[1, 2])).local_shape([4], 0), "add up to 3"),
        (lambda: on([0], Replicate()).local_shape([2**40, 2**40], 0), "overflows"),
        (lambda: on([0], Replicate()).local_shape([-1], 0), "negative"),
        (lambda: tb.Layout.from_boxes({0: []}), "at least one box"),
        (lambda: tb.Layout.from_boxes({0: [([0, 0], [1, 2]), ([1, 0], [1, 3])]}), "do not join"),
        (lambda: tb.Layout.from_boxes({0: [([2], [3])]}).local_shape([4], 0), "does not fit"),
    ],
)
def test_a_bad_layout_is_refused(make, message):
    with pytest.raises(tb.InvalidArgument, match=message):
        make()
