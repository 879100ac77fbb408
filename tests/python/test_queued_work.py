"""Snapshots against work that is still queued, on sim, whose streams can be held back."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import tensorbus as tb
from payloads import LENGTH, filled, values
from probes import GLANCE, eventually, names, readers

pytest_plugins = ["spawning"]

SIM = "sim:0"
#: TB_DEVICE_ERROR in plugin.h.
FAILED = 6


@pytest.fixture
def stream():
    return tb.Stream.create(SIM)


def after_a_late_fill(sim, stream, tensor, value, call):
    """Makes the call while a fill of the tensor is held back, and checks that it waits."""
    with ThreadPoolExecutor() as pool:
        with sim.held(0, stream.handle):
            sim.fill(0, tensor.address, value, tensor.nbytes, stream.handle)
            result = pool.submit(call)
            assert not wait([result], GLANCE / 3).done
        return result.result(20)


@pytest.mark.parametrize("options", [{}, {"copy": False}, {"device": "cpu"}], ids=str)
@pytest.mark.parametrize("named", [True, False], ids=["stream given", "no stream"])
def test_publish_waits_for_the_publishers_queued_work(bus, sim, stream, options, named):
    tensor = filled(0, SIM)["a"]

    def publish_and_read():
        bus.publish("model", {"a": tensor}, stream=stream if named else None, **options)
        return values(bus.open("model"))

    for value in (1, 2, 3):
        assert after_a_late_fill(sim, stream, tensor, value, publish_and_read) == {value}


@pytest.mark.parametrize("named", [True, False], ids=["stream given", "no stream"])
def test_commit_waits_for_the_work_that_fills_the_draft(bus, sim, stream, named):
    specs = {"a": ((LENGTH,), "uint8")}
    draft = bus.create("model", specs, device=SIM, stream=stream if named else None)
    after_a_late_fill(sim, stream, draft["a"], 1, draft.commit)
    assert values(bus.open("model")) == {1}


def test_read_into_follows_the_work_queued_on_its_destination(bus, sim, stream):
    bus.publish("model", filled(1, SIM))
    snapshot, destination = bus.open("model"), {"a": filled(0, SIM)["a"]}
    after_a_late_fill(
        sim, stream, destination["a"], 2, lambda: snapshot.read_into(destination, stream=stream)
    )
    assert values(destination) == {1}


def test_memory_stays_mapped_and_unchanged_under_a_readers_queued_work(bus, sim, stream, spawn):
    publisher = spawn()
    publisher.publish("model", 1, SIM)
    result = tb.empty((LENGTH,), "uint8", SIM)
    snapshot = bus.open("model")
    mapped = sim.mapped_bytes(0)
    with sim.held(0, stream.handle):
        source = snapshot["a"].address
        sim.copy(0, result.address, source, LENGTH, sim.DEVICE_TO_DEVICE, stream.handle)
        snapshot.close()
        for value in (2, 3, 4):
            publisher.publish("model", value, SIM)
        publisher.kill()
    assert sim.synchronize(0) == 0
    assert values({"a": result}) == {1}
    eventually(lambda: sim.mapped_bytes(0) < mapped)


def test_a_reader_is_not_gone_before_its_queued_work_has_ended(bus, sim, stream, spawn):
    spawn().publish("batch", 1, SIM, copy=False)
    snapshot = bus.open("batch")
    with sim.held(0, stream.handle):
        snapshot.close()
        with pytest.raises(tb.Timeout):
            bus.remove("batch", after_readers=1, timeout=GLANCE)
    bus.remove("batch", after_readers=1, timeout=10)


def test_an_aborted_draft_stays_mapped_under_queued_work(bus, sim, stream):
    draft = bus.create("model", {"a": ((LENGTH,), "uint8")}, device=SIM)
    with sim.held(0, stream.handle):
        sim.fill(0, draft["a"].address, 1, LENGTH, stream.handle)
        draft.abort()
    assert sim.synchronize(0) == 0


def test_device_memory_returns_with_its_last_holder(spawn):
    def mapped_bytes(me):
        from support_sim import Sim

        return Sim().mapped_bytes(0)

    publisher, reader = spawn(), spawn()
    for value in (1, 2, 3):
        publisher.publish("model", value, SIM)
        reader.open("model")
    publisher.run(lambda me: me.bus.remove("model"))
    assert reader.run(mapped_bytes) > 0
    reader.release()
    eventually(lambda: publisher.run(mapped_bytes) + reader.run(mapped_bytes) == 0)


@pytest.mark.parametrize("entry", ["create_shared", "reserve", "map", "copy"])
def test_a_device_that_fails_in_publish_leaves_the_last_version_whole(bus, sim, entry):
    tensors = filled(2)
    bus.publish("model", filled(1), device=SIM)
    sim.fail(entry, 0, FAILED)
    with pytest.raises(tb.DeviceError):
        bus.publish("model", tensors, device=SIM)
    assert (names(bus), values(bus.open("model"))) == ({"model": 1}, {1})


@pytest.mark.parametrize("entry", ["reserve", "map"])
def test_a_device_that_fails_in_open_leaves_no_reader_behind(bus, sim, spawn, entry):
    spawn().publish("model", 1, SIM)
    sim.fail(entry, 0, FAILED)
    with pytest.raises(tb.DeviceError):
        bus.open("model")
    eventually(lambda: not readers(bus, "model"))
    assert values(bus.open("model")) == {1}


def test_a_pin_is_released_even_if_marking_the_devices_work_fails(bus, spawn):
    def close_while_failing(me):
        from support_sim import Sim

        Sim().fail("record_device_event", 0, FAILED)
        Sim().fail("synchronize_device", 0, FAILED)
        me.snapshot.close()
        eventually(lambda: Sim().mapped_bytes(0) == 0)

    bus.publish("model", filled(1, SIM))
    reader = spawn()
    reader.open("model")
    reader.run(close_while_failing)
    bus.remove("model", after_readers=1, timeout=10)
