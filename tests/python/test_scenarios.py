"""Faults that users of similar systems have reported. Most returned success with wrong bytes."""

import time
from concurrent import futures

import numpy as np
import pytest

import tensorbus as tb
from payloads import LENGTH, fill, filled, noise, values
from probes import descriptors, eventually, keeper_pid, private_bytes, status_bytes

pytest_plugins = ["spawning"]


def test_a_reader_that_numbers_devices_differently_gets_the_same_one(bus, spawn):
    def locate(me):
        device = me.snapshot["a"].device
        return str(device), device.properties.uuid

    bus.publish("model", filled(1, "sim:0"))
    reader = spawn(TENSORBUS_SIM_DEVICES="1,0")
    reader.open("model")
    assert reader.run(locate) == ("sim:1", tb.device("sim:0").properties.uuid)
    assert reader.values() == {1}


def test_a_hidden_device_is_an_error_that_names_it(bus, spawn, accelerator):
    bus.publish("model", filled(1, accelerator))
    reader = spawn(TENSORBUS_SIM_DEVICES="1", CUDA_VISIBLE_DEVICES="")
    with pytest.raises(tb.Error, match=accelerator.partition(":")[0]):
        reader.open("model")
    eventually(lambda: not bus.list()[0].reader_pids)


def test_one_readers_close_does_not_free_the_others_memory(bus, spawn, device):
    bus.publish("model", filled(1, device))
    staying = spawn()
    staying.open("model")
    bus.open("model").close()
    staying.run(lambda me: me.bus.open("model").close())
    bus.remove("model")
    for value in range(2, 6):
        bus.publish("model", filled(value, device))
    assert staying.values() == {1}


def test_no_reader_sees_two_versions_mixed(bus, spawn, device):
    def follow(me, pause):
        seen, version = [], 0
        while True:
            with me.bus.open("model", newer_than=version, timeout=30) as snapshot:
                version, found = snapshot.version, set()
                for name in snapshot:
                    found |= values({name: snapshot[name]})
                    time.sleep(pause)
                seen.append((version, found))
                if snapshot.metadata:
                    return seen

    fast, slow = spawn(), spawn()
    for reader, pause in [(fast, 0), (slow, 0.01)]:
        reader.run(lambda me: filled(0, device) and None)
        reader.start(follow, pause)
    for version in range(1, 201):
        last = {"last": "yes"} if version == 200 else None
        bus.publish("model", filled(version, device), metadata=last)
    for reader in (fast, slow):
        assert [(version, found) for version, found in reader.result() if found != {version}] == []


def test_more_than_the_device_has_is_an_error_at_once(bus, device):
    total = tb.device(device).properties.memory_bytes
    bus.publish("model", filled(1, device))
    with pytest.raises(tb.OutOfMemory, match=f"cannot allocate .* on {device}"):
        bus.create("model", {"w": ((2 * total,), "uint8")}, device=device)
    with pytest.raises(tb.OutOfMemory, match=f"cannot allocate .* on {device}"):
        tb.empty((2 * total,), "uint8", device)
    assert values(bus.open("model")) == {1}


def advance(me, stage, device):
    steps = [
        lambda: setattr(me, "draft", me.bus.create("model", {"a": ((LENGTH,), "uint8")}, device)),
        lambda: fill(me.draft["a"], 1),
        lambda: me.draft.commit(),
        lambda: setattr(me, "snapshot", me.bus.open("model")),
    ]
    for step in steps[: stage + 1]:
        step()


@pytest.mark.parametrize("stage", range(4), ids=["created", "filled", "committed", "opened"])
@pytest.mark.parametrize("device", ["cpu", "sim:0"])
def test_a_name_is_usable_after_its_creator_is_killed(bus_dir, spawn, device, stage):
    creator = spawn()
    creator.run(advance, stage, device)
    creator.kill()
    array = noise((3, 5), "float64")
    with tb.Bus() as bus:
        version = bus.publish("model", {"a": array}, device=device)
        tensor = bus.open("model")["a"]
    assert (tensor.dtype, tensor.tobytes()) == ("float64", array.tobytes())
    assert version == (2 if stage >= 2 else 1)


def test_a_publisher_killed_in_mid_copy_leaves_a_whole_version(bus, spawn):
    def publish_for_ever(me):
        versions = [filled(value, length=4 << 20) for value in range(3)]
        for step in range(10**9):
            me.bus.publish("model", versions[step % 3], step=step, persist=True)

    newest = 0
    for _ in range(4):
        publisher = spawn()
        publisher.start(publish_for_ever)
        bus.open("model", newer_than=newest + 4, timeout=30).close()
        publisher.kill()
        with bus.open("model") as snapshot:
            assert values(snapshot) == {snapshot.step % 3}
            newest = snapshot.version


def test_a_tensor_larger_than_any_staging_buffer_moves_in_pieces(spawn, accelerator):
    def round_trip(me, source, destination):
        me.bus.publish("model", {"w": source[::-1]}, device=accelerator)
        me.bus.open("model").read_into({"w": destination[::-1]})

    def measure(me):
        source = noise((6144, 8192), "int32")
        destination = np.ones_like(source)
        round_trip(me, source[:8], destination[:8])
        before = most = private_bytes()
        with futures.ThreadPoolExecutor() as pool:
            moving = pool.submit(round_trip, me, source, destination)
            while not futures.wait([moving], 0.005).done:
                most = max(most, private_bytes())
        moving.result()
        return np.array_equal(source, destination), (most - before) / source.nbytes

    equal, growth = spawn(TENSORBUS_THREADS="2").run(measure)
    assert equal
    assert growth < 1 / 3


def test_a_thousand_updates_leave_memory_and_descriptors_flat(bus_dir, spawn, device):
    def update(me, count):
        tensors = filled(1, device)
        for _ in range(count):
            me.bus.publish("model", tensors)

    def follow(me, last):
        version = 0
        while version < last:
            me.snapshot = me.bus.open("model", newer_than=version, timeout=30)
            version = me.snapshot.version

    def usage_after(count, last):
        reader.start(follow, last)
        publisher.run(update, count)
        reader.result()
        return usage()

    def usage():
        pids = (publisher.pid, reader.pid, keeper_pid(bus_dir))
        return np.array([(len(descriptors(pid)), status_bytes("VmRSS", pid)) for pid in pids])

    publisher, reader = spawn(), spawn()
    before = usage_after(100, last=100)
    usage_after(1000, last=1100)
    eventually(lambda: (usage() - before <= [4, 8 << 20]).all())
    assert reader.values() == {1}
