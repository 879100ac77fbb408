"""The planner, and the command that prints its plans."""

import collections
import json
import re
import subprocess

import numpy as np
import pytest

import tensorbus as tb
from support_layouts import REDUCTIONS, Case, assert_holds, local_of, on, slices
from tensorbus import Replicate, Shard


def carry_out(plan, held):
    if plan.local_shape is None:
        return None
    local, writes = np.zeros(plan.local_shape), np.zeros(plan.local_shape)
    if plan.fill is not None:
        local[...], writes[...] = plan.fill, 1
    for piece in plan.pieces:
        terms = [held[source][slices(piece.source_start, piece.shape)] for source in piece.sources]
        (value,) = [REDUCTIONS[plan.reduction](np.array(terms))] if plan.reduction else terms
        local[slices(piece.destination_start, piece.shape)] = value
        writes[slices(piece.destination_start, piece.shape)] += 1
    assert (writes == 1).all()
    return local


def senders(shape, source, destination, **options):
    plans = (
        tb.plan(shape, source, destination, rank, **options) for rank in destination.mesh.ranks
    )
    return [sender for plan in plans for piece in plan.pieces for sender in piece.sources]


@pytest.mark.parametrize(
    "seeds", [range(400), pytest.param(range(400, 20_000), marks=pytest.mark.full)]
)
def test_random_plans_write_each_element_once_with_numpys_value(seeds):
    for seed in seeds:
        case = Case(seed, size=9)
        plans = {
            rank: tb.plan(case.shape, case.source, case.destination, rank) for rank in range(9)
        }
        held = {rank: carry_out(plan, case.held) for rank, plan in plans.items()}
        assert_holds(held, case.array, case.destination)


MANY = {
    "chunks": [Shard(0)],
    "balanced blocks": [Shard(0, split="balanced", block=7)],
    "strided": [Shard(0, split="balanced", split_factor=3)],
    "uneven sections": [Shard(0, sections=[500, 77, 383])],
    "shared heads": [Shard(0, sections=[(768, 96), (96, 12), (96, 12)])],
    "two axes": [Shard(0, split_factor=2), Shard(0, split="balanced")],
    "rows and columns": [Shard(1), Shard(0)],
    "replicas": [Shard(0), Replicate()],
}


@pytest.mark.parametrize("kind", MANY)
def test_long_runs_of_equal_shares_are_read_from_any_point(kind):
    source = on(np.arange(48).reshape((48,) if len(MANY[kind]) == 1 else (4, 12)), *MANY[kind])
    array = np.arange(960.0 * 9).reshape(960, 9)
    held = {rank: local_of(array, source, rank) for rank in range(48)}
    for start, length in [(0, 960), (7, 945), (168, 336), (490, 470)]:
        box = ((start, 0), (length, 9))
        plan = tb.plan(array.shape, source, tb.Layout.from_boxes({0: [box]}), 0)
        np.testing.assert_array_equal(carry_out(plan, held), array[slices(*box)])


def test_with_an_unchanged_layout_a_rank_reads_only_itself():
    for seed in range(100):
        case = Case(seed, size=8)
        for rank in case.source.mesh.ranks:
            plan = tb.plan(case.shape, case.source, case.source, rank)
            assert plan.fill is None and {piece.sources for piece in plan.pieces} <= {(rank,)}


def test_the_nearest_replica_is_read():
    source, destination = on([0, 1, 2], Replicate()), on([2, 3], Shard(0))
    assert senders([8], source, destination)[0] == 2
    assert senders([8], source, destination, distance=lambda rank: abs(rank - 1)) == [1, 1]
    assert senders([8], source, destination, distance={2: 50}.get) == [2, 2]


@pytest.mark.parametrize("placement", [Shard(0), Shard(1), Replicate()])
def test_replicas_that_are_equally_near_share_the_load(placement):
    source = on([[0, 1], [2, 3], [4, 5], [6, 7]], Replicate(), Shard(0))
    counts = collections.Counter(senders([64, 64], source, on(range(8, 24), placement)))
    assert len(counts) == 8 and len(set(counts.values())) == 1


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ({0: [([0], [3])], 1: [([4], [4])]}, r"a gap: no rank holds 1 elements of \[0:8\]"),
        ({0: [([0], [5])], 1: [([4], [4])]}, r"\[0:5\] and rank 1's box \[4:8\] conflict"),
    ],
)
def test_a_source_with_a_gap_or_a_conflict_is_refused(boxes, message):
    with pytest.raises(tb.InvalidArgument, match=message):
        tb.plan([8], tb.Layout.from_boxes(boxes), on([0], Replicate()), 0)


def test_a_source_that_cannot_be_read_is_a_gap():
    with pytest.raises(tb.InvalidArgument, match=r"needs \[4:8\], but rank 1 is missing"):
        tb.plan([8], on([0, 1], Shard(0)), on([0], Replicate()), 0, distance={0: 0}.get)


@pytest.mark.parametrize("halves", [Shard(0), Shard(0, sizes=[192, 192], block=128)])
def test_a_split_through_a_scale_block_is_refused(halves):
    with pytest.raises(tb.InvalidArgument, match=r"rank 1 would hold \[192:384.*block of 128"):
        tb.plan([384, 128], on([0], Shard(0, block=128)), on([0, 1], halves), 1)


@pytest.fixture
def run(command):
    def run(*arguments, status=0):
        ended = subprocess.run([command, "plan", *arguments], capture_output=True, text=True)
        assert ended.returncode == status, ended.stderr
        return ended.stderr if status else ended.stdout

    return run


def notation_of(layout):
    if boxes := re.fullmatch(r"Layout.from_boxes\((.*), (\d+)\)", repr(layout)):
        return ":".join(boxes.groups())
    return ":".join(re.fullmatch(r"Layout\(Mesh\((.*?)\), \[(.*)\]\)", repr(layout)).groups())


def test_the_command_prints_who_sends_what_to_whom(run):
    printed = run("4x6", "2x2:Shard(0),Partial()", "2+3:Shard(1)")
    assert [re.split(" {2,}", line) for line in printed.splitlines()] == [
        ["TO", "FROM", "GLOBAL", "IN SOURCE", "IN DESTINATION"],
        ["3", "sum(0, 1)", "[0:2, 0:3]", "[0:2, 0:3]", "[0:2, 0:3]"],
        ["3", "sum(2, 3)", "[2:4, 0:3]", "[0:2, 0:3]", "[2:4, 0:3]"],
        ["4", "sum(0, 1)", "[0:2, 3:6]", "[0:2, 3:6]", "[0:2, 0:3]"],
        ["4", "sum(2, 3)", "[2:4, 3:6]", "[0:2, 3:6]", "[2:4, 0:3]"],
        [""],
        ["RANK", "SENDS", "RECEIVES", "KEEPS"],
        *([str(rank), "12", "0", "0"] for rank in range(3)),
        ["3", "6", "18", "6"],
        ["4", "0", "24", "0"],
    ]


def test_the_commands_json_is_the_librarys_plan(run):
    for seed in range(60):
        case = Case(seed, size=6)
        layouts = case.source, case.destination
        document = json.loads(run("--json", str(case.shape), *map(notation_of, layouts)))
        assert [plan["rank"] for plan in document["plans"]] == sorted(case.destination.mesh.ranks)
        for printed in document["plans"]:
            plan = tb.plan(case.shape, *layouts, printed.pop("rank"))
            fields = plan._asdict() | {"pieces": [piece._asdict() for piece in plan.pieces]}
            assert printed == json.loads(json.dumps(fields)), seed


def test_the_command_can_keep_to_one_rank(run):
    document = json.loads(run("8", "4:Shard(0)", "2:Shard(0)", "--rank", "1", "--json"))
    assert [plan["rank"] for plan in document["plans"]] == [1]
    assert [(own["rank"], own["sent"]) for own in document["traffic"]] == [(1, 0), (2, 2), (3, 2)]


@pytest.mark.parametrize(
    ("source", "status", "message"),
    [
        ("2", 2, 'FROM: in "2", expected ":" at the end'),
        ("2:Shared(0)", 2, 'expected Shard, Replicate or Partial at "Shared(0)"'),
        ("2:Shard(0,size=2)", 2, 'no option "size"'),
        ("2:Shard(0) 3", 2, "nothing more"),
        ("[[0,1],[2]]:Shard(0)", 2, "rows of one length"),
        ("99999x99999:Shard(0)", 2, "1048576 ranks"),
        ("[" * 9999, 2, "a number"),
        ("2:Shard(99999999999)", 2, "in range"),
        ("2x2:Shard(0)", 2, "needs 2 placements"),
        ("2:Shard(1)", 1, "splits dimension 1"),
        ("{0: [([0], [3])]}", 1, "gap"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_command_refuses_a_bad_layout(run, source, status, message):
    assert message in run("8", source, "2:Shard(0)", status=status)
