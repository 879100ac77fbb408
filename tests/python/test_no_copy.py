"""publish(copy=False): the caller's own memory."""

from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import tensorbus as tb
from payloads import fill, filled, values
from probes import GLANCE, eventually, names

pytest_plugins = ["spawning"]

SLICE = 1000


def publish_slices_of_a_vendor_block(me, **options):
    """Four slices, holding 1 to 4, from the middle of what sim has for cudaMalloc."""
    from support_sim import Sim

    me.block = Sim().allocate(0, 1 << 20)
    me.slices = {
        str(value): tb.from_blob(me.block + 4096 * value + 3, (SLICE,), "uint8")
        for value in (1, 2, 3, 4)
    }
    for name, tensor in me.slices.items():
        fill(tensor, int(name))
    me.bus.publish("cache", me.slices, copy=False, **options)


def each_value(snapshot):
    return [values({name: snapshot[name]}) for name in sorted(snapshot)]


def test_readers_see_the_owners_later_writes(bus, spawn, device):
    block = tb.empty((5, SLICE), "uint8", device)
    for value in range(5):
        fill(block[value], value)
    bus.publish("cache", {str(value): block[value] for value in (1, 2, 3, 4)}, copy=False)
    reader = spawn()
    reader.open("cache")
    assert reader.run(lambda me: each_value(me.snapshot)) == [{1}, {2}, {3}, {4}]
    fill(block, 9)
    assert reader.values() == {9}
    assert reader.run(lambda me: me.snapshot.live)


def test_strides_are_shared_as_they_are(bus, device):
    array = np.arange(60, dtype="int32").reshape(6, 10)
    block = tb.as_tensor(array).copy_to(device)
    bus.publish("cache", {"view": block[::-2, 1::3], "none": block[:0]}, copy=False)
    snapshot = bus.open("cache")
    assert snapshot["view"].tobytes() == array[::-2, 1::3].tobytes()
    assert tuple(snapshot["none"].shape) == (0, 10)


def test_memory_is_recognised_after_a_trip_through_numpy(bus):
    array = np.asarray(tb.empty((100,), "uint8"))
    bus.publish("cache", {"a": array[10:]}, copy=False)
    array[:] = 7
    assert values(bus.open("cache")) == {7}


def test_more_allocations_than_one_message_has_descriptors(bus):
    tensors = {f"{n:03}": tb.empty((8,), "uint8") for n in range(300)}
    for name, tensor in tensors.items():
        fill(tensor, int(name) % 256)
    bus.publish("cache", tensors, copy=False)
    assert each_value(bus.open("cache")) == [{n % 256} for n in range(300)]


def test_memory_from_empty_outlives_its_owner(bus, spawn, device):
    owner = spawn()
    owner.publish("cache", 1, device, copy=False, persist=True)
    owner.kill()
    assert values(bus.open("cache")) == {1}


def test_ordinary_host_memory_is_refused_with_the_remedy(bus):
    with pytest.raises(tb.Unsupported, match="empty"):
        bus.publish("cache", {"a": np.ones(4096)}, copy=False)
    assert bus.list() == []


def test_it_never_copies_to_reach_another_device(bus):
    with pytest.raises(tb.Error, match="copy"):
        bus.publish("cache", filled(1), copy=False, device="sim:0")


def test_private_memory_is_refused(bus):
    bus.publish("model", filled(1))
    with pytest.raises(tb.Unsupported, match="private"):
        bus.publish("alias", dict(bus.open("model", private=True)), copy=False)


def test_read_only_memory_cannot_be_offered_for_writing(bus, device):
    bus.publish("model", filled(1, device))
    with pytest.raises(tb.Error, match="read-only"):
        bus.publish("alias", dict(bus.open("model")), copy=False, writable=True)


@pytest.mark.parametrize("elsewhere", [False, True], ids=["same process", "another process"])
def test_republished_memory_is_never_reused(bus, spawn, elsewhere):
    def alias(me):
        me.bus.publish("alias", dict(me.bus.open("model")), copy=False, persist=True)
        me.bus.close()

    bus.publish("model", filled(1))
    if elsewhere:
        child = spawn()
        child.run(alias)
        child.kill()
    else:
        bus.publish("alias", dict(bus.open("model")), copy=False)
    for value in range(2, 7):
        bus.publish("model", filled(value))
    assert values(bus.open("alias")) == {1}


def test_slices_of_a_vendor_block_keep_their_offsets(bus, spawn):
    owner = spawn()
    owner.run(publish_slices_of_a_vendor_block)
    snapshot, again = bus.open("cache"), bus.open("cache")
    assert each_value(snapshot) == [{1}, {2}, {3}, {4}]
    del snapshot
    owner.run(lambda me: fill(me.slices["2"], 9))
    assert each_value(again) == [{1}, {9}, {3}, {4}]


def test_the_owner_of_a_vendor_block_can_open_it_too(spawn):
    owner = spawn()
    owner.run(publish_slices_of_a_vendor_block)
    assert owner.run(lambda me: each_value(tb.Bus().open("cache"))) == [{1}, {2}, {3}, {4}]


def test_a_vendor_block_cannot_persist(spawn):
    with pytest.raises(tb.Unsupported, match="persist"):
        spawn().run(lambda me: publish_slices_of_a_vendor_block(me, persist=True))


def test_a_vendor_block_stays_mapped_but_cannot_be_opened_after_its_owner(bus, spawn):
    owner = spawn()
    owner.run(publish_slices_of_a_vendor_block)
    snapshot = bus.open("cache")
    owner.kill()
    eventually(lambda: names(bus) == {})
    assert each_value(snapshot) == [{1}, {2}, {3}, {4}]


def test_the_published_memory_is_kept_until_its_name_goes(bus, sim):
    block, freed = sim.allocate(0, 4096), []
    tensor = tb.from_blob(block, (4096,), "uint8", deleter=lambda *_: freed.append(block))
    bus.publish("cache", {"a": tensor}, copy=False)
    del tensor
    assert not freed
    bus.remove("cache")
    eventually(lambda: freed)
    sim.free(0, block)


def test_remove_waits_until_enough_readers_have_come_and_gone(bus, spawn, device):
    bus.publish("batch", filled(1, device), copy=False)
    slow = spawn()
    with ThreadPoolExecutor() as pool, tb.Bus() as quick:
        removal = pool.submit(bus.remove, "batch", after_readers=2, timeout=30)
        for _ in range(3):
            assert values(quick.open("batch")) == {1}
        assert not wait([removal], GLANCE).done, "one reader was counted twice"
        slow.open("batch")
        assert not wait([removal], GLANCE).done, "a reader still holds it"
        slow.release()
        removal.result()
    assert bus.list() == []


def test_a_killed_reader_counts_as_gone(bus, spawn):
    bus.publish("batch", filled(1), copy=False)
    reader = spawn()
    reader.open("batch")
    reader.kill()
    bus.remove("batch", after_readers=1, timeout=10)
    assert bus.list() == []


def test_a_reader_that_closed_its_bus_but_kept_a_tensor_is_not_gone(bus):
    bus.publish("batch", filled(1), copy=False)
    with tb.Bus() as other:
        tensor = other.open("batch")["a"]
    with pytest.raises(tb.Timeout):
        bus.remove("batch", after_readers=1, timeout=GLANCE)
    del tensor
    bus.remove("batch", after_readers=1, timeout=10)


def test_the_name_stays_when_remove_times_out(bus):
    bus.publish("batch", filled(1), copy=False)
    with pytest.raises(tb.Timeout, match="batch"):
        bus.remove("batch", after_readers=1, timeout=0.02)
    for _ in range(2):
        assert values(bus.open("batch")) == {1}


def test_a_waiting_remove_spares_a_newer_version(bus):
    bus.publish("batch", filled(1))
    held = bus.open("batch")
    with ThreadPoolExecutor() as pool:
        removal = pool.submit(bus.remove, "batch", after_readers=1, timeout=10)
        assert not wait([removal], 2 * GLANCE).done
        bus.publish("batch", filled(2))
        assert not wait([removal], GLANCE).done, "the owner would free memory under a reader"
        held.close()
        removal.result()
    assert values(bus.open("batch")) == {2}


def test_memory_of_a_draft_that_is_published_again_is_never_reused(bus):
    with bus.create("model", {"a": ((SLICE,), "uint8")}) as draft:
        fill(draft["a"], 1)
        bus.publish("alias", {"a": draft["a"]}, copy=False)
    for value in range(2, 7):
        bus.publish("model", {"a": np.full(SLICE, value, "uint8")})
    assert values(bus.open("alias")) == {1}


def test_a_reader_is_not_gone_while_its_fork_holds_the_view(bus, spawn):
    bus.publish("batch", filled(1), copy=False)
    parent = spawn()
    parent.open("batch")
    fork = parent.fork()
    parent.kill()
    with pytest.raises(tb.Timeout):
        bus.remove("batch", after_readers=1, timeout=GLANCE)
    fork.release()
    bus.remove("batch", after_readers=1, timeout=10)


def test_a_failed_open_does_not_count_as_a_reader(bus):
    bus.publish("batch", filled(1), copy=False)
    with tb.Bus() as reader:
        with pytest.raises(tb.PermissionDenied):
            reader.open("batch", writable=True)
        with pytest.raises(tb.Timeout, match="0 of 1"):
            bus.remove("batch", after_readers=1, timeout=GLANCE)
        reader.open("batch").close()
        bus.remove("batch", after_readers=1, timeout=10)
