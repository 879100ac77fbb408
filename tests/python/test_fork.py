"""Forked children, and references that travel by pickle."""

import multiprocessing
import pickle

import pytest

import tensorbus as tb
from payloads import LENGTH, fill, filled, values
from probes import GLANCE, eventually, kill_keeper, names, segment_count

pytest_plugins = ["spawning"]


def test_an_inherited_view_pins_its_memory_after_the_parent_is_gone(bus, spawn):
    bus.publish("model", filled(1))
    parent = spawn()
    parent.open("model")
    fork = parent.fork()
    parent.release()
    parent.kill()
    for value in range(2, 7):
        bus.publish("model", filled(value))
    assert fork.values() == {1}


def test_a_fork_that_drops_its_view_does_not_unpin_the_parents(bus, spawn):
    bus.publish("model", filled(1))
    parent = spawn()
    parent.open("model")
    fork = parent.fork()
    fork.release()
    fork.exit()
    for value in range(2, 7):
        bus.publish("model", filled(value))
    assert parent.values() == {1}
    assert parent.run(lambda me: me.bus.list()[0].version) == 6


def test_a_fork_that_closes_the_bus_and_exits_ends_none_of_its_parents_names(bus, spawn):
    parent = spawn()
    parent.publish("model", 1)
    fork = parent.fork()
    fork.run(lambda me: me.bus.close())
    fork.exit()
    snapshot = bus.open("model")
    assert (values(snapshot), snapshot.publisher_alive) == ({1}, True)
    assert parent.publish("model", 2) == 2


def test_a_fork_keeps_no_name_of_a_killed_parent_alive(bus, spawn):
    parent = spawn()
    parent.publish("model", 1)
    snapshot = bus.open("model")
    fork = parent.fork()
    parent.kill()
    assert not snapshot.publisher_alive
    eventually(lambda: names(bus) == {})
    assert fork.run(lambda me: me.bus.list()) == []


def test_a_fork_keeps_none_of_the_memory_that_its_parent_published(bus, spawn):
    parent = spawn()
    for value in (1, 2, 3):
        parent.publish("model", value)
    fork = parent.fork()
    assert fork.run(lambda me: segment_count()) == 0


def test_a_fork_reconnects_and_owns_what_it_publishes(bus, spawn):
    parent = spawn()
    parent.publish("parent", 1)
    fork = parent.fork()
    fork.publish("fork", 2)
    snapshot = bus.open("fork")
    assert (values(snapshot), snapshot.publisher_alive) == ({2}, True)
    fork.kill()
    eventually(lambda: names(bus) == {"parent": 1})
    assert not snapshot.publisher_alive


def test_a_fork_and_its_parent_never_write_the_same_spare_memory(bus, spawn):
    parent = spawn()
    for value in (1, 2, 3):
        parent.publish("model", value)
    fork = parent.fork()
    held = {}
    for value, publisher in enumerate([fork, parent] * 3, start=4):
        publisher.publish("model", value)
        held[value] = bus.open("model")
    assert [values(snapshot) for snapshot in held.values()] == [{value} for value in held]


def test_a_fork_restores_its_own_names_after_the_keeper_is_killed(bus, bus_dir, spawn):
    parent = spawn()
    parent.publish("parent", 1)
    parent.fork().publish("fork", 2)
    kill_keeper(bus_dir)
    assert (values(bus.open("parent")), values(bus.open("fork"))) == ({1}, {2})


def test_a_fork_cannot_commit_its_parents_draft(bus, spawn):
    def begin(me):
        me.draft = me.bus.create("model", {"a": ((LENGTH,), "uint8")})
        fill(me.draft["a"], 1)

    parent = spawn()
    parent.run(begin)
    with pytest.raises(tb.Error, match="fork"):
        parent.fork().run(lambda me: me.draft.commit())
    assert parent.run(lambda me: me.draft.commit()) == 1
    assert values(bus.open("model")) == {1}


def test_a_fork_copies_on_threads_of_its_own(bus, spawn):
    def publish_enough_for_threads(me, value):
        me.bus.publish("model", filled(value, length=8 << 20))

    parent = spawn(TENSORBUS_THREADS="4")
    parent.run(publish_enough_for_threads, 1)
    parent.fork().run(publish_enough_for_threads, 2)
    assert values(bus.open("model")) == {2}


def test_a_fork_works_although_other_threads_were_inside_the_library(bus, spawn):
    def keep_busy(me):
        import threading

        def work():
            while not me.done:
                me.bus.publish("busy", filled(1))
                me.bus.open("busy")

        me.done = False
        me.threads = [threading.Thread(target=work) for _ in range(2)]
        for thread in me.threads:
            thread.start()

    parent = spawn(PYTHONWARNINGS="ignore")
    parent.publish("model", 0)
    parent.run(keep_busy)
    for value in range(1, 25):
        fork = parent.fork()
        fork.publish("model", value)
        fork.open("model")
        assert fork.values() == {value}
        fork.kill()
    parent.run(lambda me: setattr(me, "done", True))


def test_a_device_that_the_parent_used_is_an_error_in_a_fork(bus, spawn, accelerator):
    parent = spawn()
    parent.publish("model", 1, accelerator)
    parent.open("model")
    fork = parent.fork()
    with pytest.raises(tb.Error, match="fork"):
        fork.values()
    fork.release()
    fork.kill()
    assert parent.values() == {1}


def test_a_fork_dropping_its_view_does_not_count_as_the_parents_release(bus, spawn):
    bus.publish("batch", filled(1), copy=False)
    parent = spawn()
    parent.open("batch")
    parent.fork().release()
    with pytest.raises(tb.Timeout):
        bus.remove("batch", after_readers=1, timeout=GLANCE)


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_snapshot_is_an_argument_to_workers(bus, spawn, method):
    def map_over_a_pool(me):
        with multiprocessing.get_context(method).Pool(2) as pool:
            return pool.map_async(values, [me.bus.open("model")] * 3).get(30)

    bus.publish("model", filled(1))
    assert spawn(PYTHONWARNINGS="ignore").run(map_over_a_pool) == [{1}] * 3


def test_references_name_their_bus_and_carry_no_data(bus, bus_dir, spawn):
    bus.publish("model", filled(1), writable=True)
    snapshot = bus.open("model", writable=True)
    assert len(pickle.dumps(snapshot)) < 1000
    worker = spawn(TENSORBUS_DIR=str(bus_dir / "elsewhere"))
    worker.run(lambda me, given: fill(given["a"], 2), snapshot)
    worker.run(lambda me, given: given.publish("reply", filled(3)), bus)
    assert (values(snapshot), values(bus.open("reply"))) == ({1, 2}, {3})


def test_a_reference_to_a_replaced_version_never_opens_another(bus):
    bus.publish("model", filled(1))
    reference = pickle.dumps(bus.open("model"))
    bus.publish("model", filled(2))
    with pytest.raises(tb.NotFound):
        values(pickle.loads(reference))


def test_a_tensor_refuses_to_pickle_and_names_the_remedy(bus):
    bus.publish("model", filled(1))
    with pytest.raises(Exception, match="Snapshot"):
        pickle.dumps(bus.open("model")["a"])
