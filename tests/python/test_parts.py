"""Versions that are made of parts: when they appear, and what is never mixed."""

import numpy as np
import pytest

import tensorbus as tb
from payloads import fill, read
from probes import eventually, keeper_pid, segment_count
from support_sync import Rank, assert_absent, newest, publish_all, trainer, whole_values
from trainer import publish_part, row_shard

pytest_plugins = ["spawning"]


@pytest.fixture
def buses(bus_dir):
    """Makes sessions in this process, which stand for ranks where nobody has to die."""
    made = []

    def connect(count):
        made.extend(tb.Bus() for _ in range(count))
        return made[-count:]

    yield connect
    for each in made:
        each.close()


def test_a_version_appears_with_its_last_part(bus, spawn, device):
    ranks = trainer(spawn, 3, device)
    assert publish_all([ranks[2], ranks[0]], 7, metadata={"lr": "1"}) == [0, 0]
    assert_absent(bus, r"step 7 lacks parts \[1\] of 3")
    assert bus.list() == []
    assert ranks[1].publish(7, metadata={"epoch": "2"}) == 1
    snapshot = bus.open("policy")
    assert (snapshot.step, snapshot.metadata) == (7, {"lr": "1", "epoch": "2"})
    assert publish_all(ranks[:2], 8) == [0, 0]
    assert newest(bus) == (1, 7, {7})
    with pytest.raises(tb.Timeout, match=r"step 8 lacks parts \[2\]"):
        bus.open("policy", newer_than=1, timeout=0.01)
    assert ranks[2].publish(8) == 2
    assert (newest(bus), whole_values(snapshot)) == ((2, 8, {8}), {7})


def test_a_rank_may_run_ahead_and_a_skipped_step_never_appears(bus, buses):
    fast, slow = buses(2)
    assert [publish_part(fast, 0, 2, step) for step in (1, 2, 3)] == [0, 0, 0]
    assert publish_part(slow, 1, 2, 2) == 1
    assert publish_part(slow, 1, 2, 1) == 0
    assert newest(bus) == (1, 2, {2})
    assert publish_part(slow, 1, 2, 3) == 2
    assert newest(bus) == (2, 3, {3})


def test_a_rank_that_runs_far_ahead_keeps_its_last_four_steps(bus, bus_dir, buses):
    fast, slow = buses(2)
    for step in range(50):
        publish_part(fast, 0, 2, step)
    eventually(lambda: segment_count(keeper_pid(bus_dir)) == 4)
    assert [publish_part(slow, 1, 2, step) for step in range(44, 50)] == [0, 0, 1, 2, 3, 4]
    assert newest(bus) == (4, 49, {49})


def test_a_step_may_go_back(bus, buses):
    first, second = buses(2)
    assert [publish_part(first, 0, 2, 100), publish_part(second, 1, 2, 100)] == [0, 1]
    publish_part(first, 0, 2, 101, value=1)
    assert [publish_part(first, 0, 2, 50), publish_part(second, 1, 2, 50)] == [0, 2]
    assert newest(bus) == (2, 50, {50})
    assert publish_part(second, 1, 2, 101, value=2) == 0
    assert publish_part(first, 0, 2, 101, value=2) == 3
    assert newest(bus) == (3, 101, {2})


def test_a_part_that_comes_again_starts_its_step_again(bus, buses):
    ranks = buses(3)
    for rank in (0, 1):
        publish_part(ranks[rank], rank, 3, 5, value=1)
    assert [publish_part(ranks[rank], rank, 3, 5, value=2) for rank in (0, 2, 1)] == [0, 0, 1]
    assert newest(bus) == (1, 5, {2})


def test_parts_with_no_step_cannot_run_ahead(bus):
    publish_part(bus, 0, 2, None, value=1)
    with pytest.raises(tb.AlreadyExists, match="step="):
        publish_part(bus, 0, 2, None, value=2)
    assert publish_part(bus, 1, 2, None, value=1) == 1
    assert newest(bus) == (1, None, {1})


def test_named_runs_and_other_counts_of_parts_stay_apart(bus, buses):
    old, new, other = buses(3)
    publish_part(old, 0, 2, 5, value=1, run="first")
    assert publish_part(other, 1, 3, 5, value=3, run="first") == 0
    assert publish_part(new, 1, 2, 5, value=2, run="second") == 0
    assert publish_part(old, 0, 2, 5, value=2, run="second") == 1
    assert newest(bus) == (1, 5, {2})


@pytest.mark.parametrize("order", ["old first", "new first"])
def test_what_is_left_of_an_old_run_never_joins_a_new_one(bus, buses, order):
    old, new = buses(2), buses(2)
    for rank in (0, 1):
        publish_part(old[rank], rank, 2, 4, persist=True)
    arrivals = [(old[0], 0, 1), (new[1], 1, 2)]
    for session, rank, value in arrivals if order == "old first" else reversed(arrivals):
        assert publish_part(session, rank, 2, 5, value) == 0
    assert newest(bus) == (1, 4, {4})
    assert publish_part(new[0], 0, 2, 5, 2) == 2
    assert newest(bus) == (2, 5, {2})


def test_a_replaced_rank_costs_one_step_unless_the_run_is_named(bus, buses):
    survivor, lost, replacement, third = buses(4)

    def step(other, number, **options):
        publish_part(survivor, 0, 2, number, **options)
        return publish_part(other, 1, 2, number, **options)

    assert [step(lost, 1), step(replacement, 2), step(replacement, 3)] == [1, 0, 2]
    assert step(third, 4, run="again") == 3
    assert newest(bus) == (3, 4, {4})


def test_a_killed_trainer_leaves_the_last_version_whole(bus, bus_dir, spawn, device):
    ranks = trainer(spawn, 3, device)
    publish_all(ranks, 1, persist=True)
    publish_all(ranks[:2], 2, value=9, persist=True)
    ranks[0].child.kill()
    assert ranks[2].publish(2, value=9, persist=True) == 0
    assert newest(bus) == (1, 1, {1})
    assert not bus.open("policy").publisher_alive
    assert publish_all(trainer(spawn, 3, device), 2, persist=True) == [0, 0, 2]
    assert newest(bus) == (2, 2, {2})
    if device == "cpu":
        eventually(lambda: segment_count(keeper_pid(bus_dir)) == 3)


def test_a_version_that_does_not_persist_goes_with_any_of_its_publishers(bus, spawn):
    ranks = trainer(spawn, 2)
    publish_all(ranks, 1)
    snapshot = bus.open("policy")
    ranks[1].child.kill()
    assert_absent(bus, f"process {ranks[1].child.pid}")
    assert whole_values(snapshot) == {1}


def test_a_waiting_part_outlasts_a_closed_bus_only_if_it_persists(bus):
    for persist, version in ((False, 0), (True, 1)):
        with tb.Bus() as passing:
            publish_part(passing, 0, 2, version, persist=persist)
        assert publish_part(bus, 1, 2, version) == version
    with tb.Bus() as passing:
        publish_part(passing, 0, 2, 9, persist=True, run="left")
    bus.remove("policy")
    assert publish_part(bus, 1, 2, 9, run="left") == 0


def test_each_rank_waits_for_the_readers_of_the_memory_that_it_lent(bus, spawn, device):
    def lend(me, rank, step):
        if step == 1:
            me.shard = row_shard(rank, 2, 0, device)
        fill(me.shard.local, step)
        me.bus.publish("policy", {"w": me.shard}, copy=False, part=rank, parts=2, step=step)
        me.bus.remove("policy", after_readers=1, timeout=30)
        fill(me.shard.local, 255)

    ranks = [spawn(), spawn()]
    for step in (1, 2, 3):
        for rank, child in enumerate(ranks):
            child.start(lend, rank, step)
        with bus.open("policy", newer_than=step - 1, timeout=30) as snapshot:
            assert snapshot.live
            assert not ranks[0].answered(0.03)
            assert whole_values(snapshot) == {step}
        for child in ranks:
            child.result()
        assert_absent(bus, "removed")


def test_a_lender_hears_that_its_step_will_not_be_read(bus, spawn):
    other = Rank(spawn(), 1, 3, "cpu")
    publish_part(bus, 0, 3, 1, copy=False)
    other.publish(1, copy=False)
    other.child.kill()
    with pytest.raises(tb.NotFound, match="discarded"):
        bus.remove("policy", after_readers=1, timeout=30)


def test_a_part_is_withdrawn_when_its_lender_stops_waiting(bus, buses):
    first, late = buses(2)
    for each, rank in ((first, 0), (late, 1)):
        publish_part(each, rank, 2, 1)
    publish_part(first, 0, 2, 2, copy=False)
    with pytest.raises(tb.Timeout, match="withdrawn"):
        first.remove("policy", after_readers=1, timeout=0.01)
    assert publish_part(late, 1, 2, 2, copy=False) == 0
    assert newest(bus) == (1, 1, {1})
    assert publish_part(first, 0, 2, 2, copy=False) == 2
    with pytest.raises(tb.Timeout, match=r"0 of 1 readers have opened it$"):
        first.remove("policy", after_readers=1, timeout=0.01)
    assert newest(bus) == (2, 2, {2})


def test_remove_discards_the_callers_waiting_parts_and_no_others(bus, buses):
    first, late = buses(2)
    for step in (1, 2):
        publish_part(first, 0, 2, step, copy=False)
    with pytest.raises(tb.NotFound, match=r"step 2 lacks parts \[1\]"):
        bus.remove("policy")
    first.remove("policy")
    assert [publish_part(late, 1, 2, step) for step in (1, 2)] == [0, 0]
    assert_absent(bus)


def test_errors_point_to_parts_that_do_not_match(bus):
    publish_part(bus, 0, 2, 1, run="a")
    publish_part(bus, 1, 2, 1, run="b")
    assert_absent(bus, r'run "b" lacks parts \[0\] of 2; .* \[0\] of 2 for step 1 of run "a"')
    bus.publish("forgetful", {"w": row_shard(0, 2, 1)})
    with pytest.raises(tb.InvalidArgument, match="part= and parts="):
        whole_values(bus.open("forgetful"))


def test_drafts_and_plain_tensors_are_parts_too(bus):
    with bus.create("stages", {"first": ((3,), "int32")}, part=0, parts=2, step=1) as draft:
        fill(draft["first"], 1)
    assert draft.version == 0
    assert bus.publish("stages", {"last": np.arange(2)}, part=1, parts=2, step=1) == 1
    snapshot = bus.open("stages")
    found = {name: read(tensor).tolist() for name, tensor in snapshot.items()}
    assert found == {"first": [1, 1, 1], "last": [0, 1]}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"part": 2, "parts": 2}, "part is 2, and must be from 0 to 1"),
        ({"part": -1}, "part is -1"),
        ({"parts": 0}, "parts is 0"),
        ({"parts": 1025}, "from 1 to 1024"),
        ({"run": "x" * 2000}, "run"),
    ],
)
def test_a_place_that_cannot_be_is_refused(bus, options, words):
    with pytest.raises(tb.InvalidArgument, match=words):
        bus.publish("policy", {}, **options)


def test_a_part_does_not_take_a_channel_s_name(bus):
    with bus.writer("policy"), pytest.raises(tb.InvalidArgument, match="is a channel"):
        publish_part(bus, 0, 2, 1)
