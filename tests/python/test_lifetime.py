"""How long names and memory last."""

import gc

import numpy as np
import pytest

import tensorbus as tb
from payloads import filled, values
from probes import eventually, inode_at, keeper_pid, names, readers, segment_count

pytest_plugins = ["spawning"]

ENDINGS = {
    "close": lambda child: child.run(lambda me: me.bus.close()),
    "exit": lambda child: child.exit(),
    "kill": lambda child: child.kill(),
}
each_ending = pytest.mark.parametrize("end", ENDINGS.values(), ids=ENDINGS)


@each_ending
def test_a_name_goes_with_its_publisher_but_readers_keep_their_tensors(bus, spawn, end):
    publisher = spawn()
    publisher.publish("model", 1)
    snapshot = bus.open("model")
    assert snapshot.publisher_alive
    end(publisher)
    assert not snapshot.publisher_alive
    eventually(lambda: names(bus) == {})
    with pytest.raises(tb.NotFound, match="persist"):
        bus.open("model")
    assert values(snapshot) == {1}


@each_ending
def test_a_persistent_name_outlives_its_publisher(bus, spawn, end):
    publisher = spawn()
    publisher.publish("model", 1, persist=True)
    end(publisher)
    snapshot = bus.open("model")
    assert (values(snapshot), snapshot.publisher_alive) == ({1}, False)
    eventually(lambda: not bus.list()[0].publisher_alive)


def test_device_memory_outlives_a_killed_publisher_with_no_reader(bus, spawn, accelerator):
    publisher = spawn()
    publisher.publish("model", 1, accelerator, persist=True)
    publisher.kill()
    assert values(bus.open("model")) == {1}


def test_garbage_collection_of_a_bus_ends_nothing(bus):
    tb.Bus().publish("model", filled(1))
    gc.collect()
    snapshot = bus.open("model")
    assert (values(snapshot), snapshot.publisher_alive) == ({1}, True)


def test_a_publisher_is_alive_after_the_thread_that_published_has_ended(bus, spawn):
    def publish_on_a_thread(me):
        import threading

        thread = threading.Thread(target=lambda: me.bus.publish("model", filled(1)))
        thread.start()
        thread.join()

    spawn().run(publish_on_a_thread)
    assert bus.open("model").publisher_alive


def test_close_ends_only_the_names_of_that_bus(bus):
    bus.publish("kept", filled(1))
    with tb.Bus() as other:
        other.publish("gone", filled(2))
    assert names(bus) == {"kept": 1}
    assert bus.open("kept").publisher_alive


def test_a_replaced_publisher_takes_nothing_along(bus):
    with tb.Bus() as other:
        other.publish("model", filled(1))
        bus.publish("model", filled(2))
    assert values(bus.open("model")) == {2}


def test_a_closed_bus_says_so(bus):
    bus.close()
    bus.close()
    for call in (bus.list, lambda: bus.open("model"), lambda: bus.publish("model", filled(1))):
        with pytest.raises(tb.Closed):
            call()


def test_not_found_tells_of_a_removal(bus):
    bus.publish("model", filled(1))
    bus.remove("model")
    with pytest.raises(tb.NotFound, match="removed"):
        bus.open("model")


def test_a_tensor_outlives_its_snapshot_its_name_its_bus_and_the_keeper(bus_dir, device):
    with tb.Bus() as bus:
        bus.publish("model", filled(1, device))
        with bus.open("model") as snapshot:
            view = snapshot["a"][5:]
    tb.stop()
    del bus, snapshot
    gc.collect()
    assert values({"a": view}) == {1}


def test_bus_objects_that_come_and_go_leave_no_descriptors(bus, spawn):
    def growth(me):
        from probes import descriptors

        def churn():
            for _ in range(50):
                tb.Bus().open("model")
                with tb.Bus() as other:
                    other.publish("brief", filled(1))

        churn()
        before = len(descriptors())
        churn()
        return eventually(lambda: len(descriptors()) <= before + 4)

    bus.publish("model", filled(1))
    assert spawn().run(growth)


def test_a_reader_that_exits_leaves_the_name_to_the_next(bus, spawn, device):
    bus.publish("model", filled(1, device))
    reader = spawn()
    reader.open("model")
    reader.exit()
    assert values(bus.open("model")) == {1}


def test_a_killed_reader_is_struck_off_the_listing(bus, spawn, device):
    bus.publish("model", filled(1, device))
    reader = spawn()
    reader.open("model")
    assert readers(bus, "model") == [reader.pid]
    reader.kill()
    eventually(lambda: readers(bus, "model") == [])


def test_memory_returns_with_its_last_holder(bus, bus_dir, spawn):
    publisher, reader = spawn(), spawn()
    for value in (1, 2, 3):
        publisher.publish("model", value)
    reader.open("model")
    bus.remove("model")
    eventually(lambda: segment_count(publisher.pid) + segment_count(keeper_pid(bus_dir)) == 0)
    assert segment_count(reader.pid) > 0
    assert reader.values() == {3}
    reader.release()
    eventually(lambda: segment_count(reader.pid) == 0)


def test_a_publisher_lets_go_of_a_version_that_another_replaced(bus, spawn):
    publisher = spawn()
    publisher.publish("model", 1)
    bus.publish("model", filled(2))
    eventually(lambda: segment_count(publisher.pid) == 0)


def test_repeated_publishes_reuse_host_memory(bus):
    inodes = set()
    for value in range(12):
        bus.publish("model", filled(value))
        with bus.open("model") as snapshot:
            assert values(snapshot) == {value}
            inodes.add(inode_at(snapshot["a"].address))
    assert len(inodes) <= 3


def test_memory_is_not_reused_under_an_array_that_outlived_its_bus(bus, spawn):
    def keep_only_an_array(me):
        with tb.Bus() as other, other.open("model") as snapshot:
            me.array = np.asarray(snapshot["b"])[10:]

    bus.publish("model", filled(1))
    reader = spawn()
    reader.run(keep_only_an_array)
    for value in range(2, 7):
        bus.publish("model", filled(value))
    assert reader.run(lambda me: set(me.array.tolist())) == {1}


def test_versions_may_change_in_size(bus):
    for value, length in enumerate([5000, 5000, 5000, 900_000, 10, 900_000, 899_000, 1]):
        bus.publish("model", filled(value, length=length))
        with bus.open("model") as snapshot:
            assert (snapshot["c"].nbytes, values(snapshot)) == (length, {value})
