"""What comes back after kill -9 of the keeper, and what never does."""

import contextlib
import itertools
import random
import signal
import time

import pytest

import tensorbus as tb
from payloads import filled, values
from probes import (
    GLANCE,
    eventually,
    keeper_pid,
    kill_keeper,
    names,
    readers,
    segment_count,
    stopped,
)

pytest_plugins = ["spawning"]


def leave_behind(loader, name, device="cpu", **options):
    loader.publish(name, 1, device, persist=True, **options)
    loader.exit()


def assert_absent(bus, name):
    with pytest.raises(tb.NotFound):
        bus.open(name)


def test_names_are_back_within_a_second_at_their_newest_version(bus, bus_dir, spawn, device):
    publisher = spawn()
    for value in (1, 2, 3):
        publisher.publish("model", value, device, step=value, metadata={"k": "v"})
    bus.publish("mine", filled(4, device))
    kill_keeper(bus_dir)
    start = time.monotonic()
    with tb.Bus() as newcomer:
        eventually(lambda: names(newcomer) == {"model": 3, "mine": 1})
        assert time.monotonic() - start < 1
        snapshot = newcomer.open("model")
    assert (values(snapshot), snapshot.step, snapshot.metadata) == ({3}, 3, {"k": "v"})
    assert snapshot.publisher_alive


def test_a_restored_name_still_goes_with_its_publisher(bus, bus_dir, spawn):
    publisher = spawn()
    publisher.publish("model", 1)
    held = bus.open("model")
    with stopped(publisher.pid):
        kill_keeper(bus_dir)
        assert bus.open("model").version == 1
    publisher.run(lambda me: me.bus.list())
    publisher.kill()
    eventually(lambda: names(bus) == {})
    assert values(held) == {1}


def test_a_reader_alone_restores_a_persistent_name_for_good(bus, bus_dir, spawn, device):
    leave_behind(spawn(), "model", device)
    reader = spawn()
    reader.open("model")
    kill_keeper(bus_dir)
    eventually(lambda: names(bus) == {"model": 1})
    assert readers(bus, "model") == [reader.pid]
    reader.kill()
    assert values(bus.open("model")) == {1}


def test_a_tensor_alone_restores_its_name_after_its_bus_was_collected(bus_dir, spawn):
    leave_behind(spawn(), "model")
    spawn().run(lambda me: setattr(me, "tensor", tb.Bus().open("model")["a"]))
    kill_keeper(bus_dir)
    with tb.Bus() as bus:
        assert values(bus.open("model")) == {1}


def test_a_name_restored_by_a_reader_can_still_be_opened_for_writing(bus, bus_dir, spawn):
    leave_behind(spawn(), "cache", writable=True)
    watching = bus.open("cache")
    kill_keeper(bus_dir)
    tb.copy(bus.open("cache", writable=True)["a"], filled(2)["a"])
    assert values(watching) == {1, 2}


def test_what_had_ended_never_returns_and_versions_only_rise(bus, bus_dir, spawn):
    publisher, reader = spawn(), spawn()
    for name in ("removed", "replaced", "unheld"):
        publisher.publish(name, 1, persist=True)
    publisher.publish("orphaned", 1)
    held = ("removed", "replaced", "orphaned")
    reader.run(lambda me: setattr(me, "held", [me.bus.open(name) for name in held]))
    # A stopped reader has not heard of these changes when the keeper dies.
    with stopped(reader.pid):
        bus.remove("removed")
        publisher.publish("replaced", 2, persist=True)
        publisher.kill()
        kill_keeper(bus_dir)
    reader.run(lambda me: me.bus.list())
    for name in (*held, "unheld"):
        assert_absent(bus, name)
    assert [bus.publish(name, {}) for name in (*held, "unheld")] == [2, 3, 2, 2]
    assert reader.run(lambda me: [values(snapshot) for snapshot in me.held]) == [{1}] * 3


def test_the_one_loss_is_a_persistent_name_that_nobody_held(bus, bus_dir, spawn):
    leave_behind(spawn(), "model")
    kill_keeper(bus_dir)
    with pytest.raises(tb.NotFound, match="keeper"):
        bus.open("model")


def test_a_live_publisher_restores_a_persistent_name_after_closing_its_bus(bus, bus_dir):
    with tb.Bus() as loader:
        loader.publish("model", filled(1), persist=True)
    kill_keeper(bus_dir)
    assert values(bus.open("model")) == {1}


def test_a_late_holder_does_not_displace_a_newer_version(bus, bus_dir, spawn):
    late = spawn()
    late.publish("model", 1)
    with stopped(late.pid):
        kill_keeper(bus_dir)
        assert bus.publish("model", filled(2)) == 2
    late.open("model")
    assert late.values() == {2}


def test_a_holder_that_was_stopped_for_long_still_restores_its_name(bus, bus_dir, spawn):
    late = spawn()
    late.publish("model", 1)
    with stopped(late.pid):
        kill_keeper(bus_dir)
        assert_absent(bus, "model")
    assert values(bus.open("model", timeout=10)) == {1}


def test_waits_carry_on_with_the_next_keeper(bus, bus_dir, spawn):
    opener, remover = spawn(), spawn()
    opener.run(lambda me: me.bus.list())
    remover.publish("batch", 1)
    held = bus.open("batch")
    opener.start(lambda me: values(me.bus.open("model", timeout=30)))
    remover.start(lambda me: me.bus.remove("batch", after_readers=1, timeout=30))
    assert not opener.answered(GLANCE)
    kill_keeper(bus_dir)
    bus.publish("model", filled(2))
    assert opener.result() == {2}
    assert not remover.answered(GLANCE)
    held.close()
    remover.result()
    assert names(bus) == {"model": 1}


def test_memory_is_not_reused_under_a_reader_that_the_new_keeper_never_met(bus, bus_dir, spawn):
    bus.publish("model", filled(1))
    reader = spawn()
    reader.open("model")
    with stopped(reader.pid):
        kill_keeper(bus_dir)
        for value in range(2, 7):
            bus.publish("model", filled(value))
    assert reader.values() == {1}


def test_a_torn_journal_loses_no_committed_version(bus, bus_dir):
    for value in (1, 2):
        bus.publish("model", filled(value))
    for version in (3, 4):
        with (bus_dir / "journal").open("ab") as journal:
            journal.write(b"\x20\x00\x00")
        kill_keeper(bus_dir)
        assert bus.open("model").version == version - 1
        assert bus.publish("model", filled(version)) == version


def test_stopped_names_do_not_return(bus, bus_dir):
    bus.publish("model", filled(1), persist=True)
    held = bus.open("model")
    assert tb.stop()
    with tb.Bus() as newcomer:
        assert_absent(newcomer, "model")
        assert newcomer.publish("model", filled(2)) == 2
    assert values(held) == {1}


def publish_until(me, flag):
    versions = []
    while not flag.exists():
        step = len(versions)
        versions.append(me.bus.publish("model", filled(step % 256), step=step))
    return versions


def read_until(me, flag):
    seen = []
    while not flag.exists():
        with me.bus.open("model", newer_than=seen[-1][0] if seen else 0, timeout=20) as snapshot:
            seen.append((snapshot.version, snapshot.step, values(snapshot)))
    return seen


def test_kills_during_a_publish_loop_tear_nothing(bus, bus_dir, spawn, tmp_path):
    publisher, reader = spawn(), spawn()
    reader.run(lambda me: me.bus.list())
    publisher.start(publish_until, tmp_path / "published")
    reader.start(read_until, tmp_path / "read")
    newest = 0
    for _ in range(25):
        newest = bus.open("model", newer_than=newest + random.randrange(8), timeout=20).version
        kill_keeper(bus_dir)
    (tmp_path / "read").touch()
    seen = reader.result()
    (tmp_path / "published").touch()
    versions = publisher.result()
    assert versions == list(range(1, len(versions) + 1)), "a publish was lost or applied twice"
    assert seen
    assert all(version == step + 1 and found == {step % 256} for version, step, found in seen)


def test_rival_publishers_and_removals_under_kills_never_share_a_version(
    bus, bus_dir, spawn, tmp_path
):
    def publish_and_check(me, first_step):
        steps, seen = {}, {}
        for step in itertools.count(first_step, 2):
            if (tmp_path / "done").exists():
                return steps, seen
            steps[me.bus.publish("model", filled(step % 256), step=step)] = step
            with contextlib.suppress(tb.NotFound), me.bus.open("model") as snapshot:
                assert snapshot.version >= next(reversed(steps))
                assert values(snapshot) == {snapshot.step % 256}
                seen[snapshot.version] = snapshot.step

    rivals = spawn(), spawn()
    for first_step, rival in enumerate(rivals):
        rival.run(lambda me: me.bus.list())
        rival.start(publish_and_check, first_step)
    for _ in range(25):
        removed = bus.open("model", timeout=20).version
        bus.remove("model")
        kill_keeper(bus_dir)
        assert bus.open("model", timeout=20).version > removed
    (tmp_path / "done").touch()
    (even, seen_by_even), (odd, seen_by_odd) = (rival.result() for rival in rivals)
    assert sorted([*even, *odd]) == list(range(1, len(even) + len(odd) + 1))
    assert (seen_by_even | seen_by_odd).items() <= (even | odd).items()


def test_a_commit_interrupted_under_a_keeper_that_then_dies_leaks_nothing(bus, bus_dir, spawn):
    def publish_until_interrupted(me):
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        me.bus.publish("model", {"w": bytes(1 << 20)}, persist=True)

    publisher = spawn()
    publisher.run(lambda me: me.bus.list())
    with stopped(keeper_pid(bus_dir)):
        with pytest.raises(KeyboardInterrupt):
            publisher.run(publish_until_interrupted)
        assert segment_count(publisher.pid) > 0
        kill_keeper(bus_dir)
    assert names(bus) == {}
    publisher.run(lambda me: me.bus.close())
    eventually(lambda: segment_count(publisher.pid) + segment_count(keeper_pid(bus_dir)) == 0)


def test_a_name_does_not_return_after_a_stop_that_found_no_keeper(bus_dir, spawn):
    publisher = spawn()
    publisher.publish("model", 1, persist=True)
    with stopped(publisher.pid):
        kill_keeper(bus_dir)
        assert not tb.stop()
        bus = tb.Bus()
    with bus:
        publisher.run(lambda me: me.bus.list())
        with pytest.raises(tb.Timeout, match="the bus was stopped"):
            bus.open("model", timeout=GLANCE)
