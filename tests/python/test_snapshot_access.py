"""Who may write a snapshot, who sees it, and copies out of one."""

import ctypes
import signal

import ml_dtypes
import numpy as np
import pytest

import tensorbus as tb
from payloads import LENGTH, fill, filled, noise, on, read, values

pytest_plugins = ["spawning"]


def test_an_opened_tensor_is_read_only(bus, device):
    bus.publish("model", filled(1, device), writable=True)
    snapshot = bus.open("model")
    assert not snapshot["a"].writable
    with pytest.raises(tb.Error, match="read-only"):
        fill(snapshot["a"], 2)
    assert values(snapshot) == {1}


def test_a_stray_write_faults_and_changes_nothing(bus, spawn):
    bus.publish("model", filled(1))
    reader = spawn(wrapper=["prlimit", "--core=0"])
    reader.open("model")
    with pytest.raises(ChildProcessError, match=f"-{signal.SIGSEGV.value}"):
        reader.run(lambda me: ctypes.memset(me.snapshot["a"].address, 2, 1))
    assert values(bus.open("model")) == {1}


def test_writing_needs_the_publishers_permission(bus, device):
    bus.publish("model", filled(1, device))
    with pytest.raises(tb.PermissionDenied, match="writable"):
        bus.open("model", writable=True)


def test_writes_to_a_writable_snapshot_reach_every_process(bus, spawn, device):
    bus.publish("cache", filled(1, device), writable=True)
    watching = bus.open("cache")
    writer = spawn()
    writer.open("cache", writable=True)
    writer.run(lambda me: fill(me.snapshot["b"], 2))
    assert watching.live
    assert [values({name: watching[name]}) for name in "abc"] == [{1}, {2}, {1}]


def test_read_only_and_writable_openings_coexist_in_one_process(bus, device):
    bus.publish("cache", filled(1, device), writable=True)
    watching, writing = bus.open("cache"), bus.open("cache", writable=True)
    fill(writing["a"], 2)
    assert values(watching) == {1, 2}


def test_writes_to_private_tensors_are_seen_by_nobody_else(bus, spawn, device):
    bus.publish("model", filled(1, device))
    mine, sibling = bus.open("model", private=["b"]), bus.open("model", private=["b"])
    assert [mine[name].writable for name in "abc"] == [False, True, False]
    fill(mine["b"], 2)
    assert [values({name: mine[name]}) for name in "abc"] == [{1}, {2}, {1}]
    assert values(sibling) == values(bus.open("model")) == {1}
    assert spawn().run(lambda me: values(me.bus.open("model"))) == {1}


def test_tied_tensors_stay_tied_when_private(bus, device):
    weight = filled(1, device)["a"]
    bus.publish("model", {"embed": weight, "head": weight})
    snapshot = bus.open("model", private=True)
    fill(snapshot["embed"], 2)
    assert values(snapshot) == {2}
    assert values(bus.open("model")) == {1}


def test_a_private_tensor_of_a_live_snapshot_stops_following_it(bus, device):
    owned = filled(1, device)
    bus.publish("cache", owned, copy=False)
    snapshot = bus.open("cache", private=["a"])
    fill(owned["a"], 2)
    fill(owned["b"], 2)
    assert [values({name: snapshot[name]}) for name in "ab"] == [{1}, {2}]


def test_memory_is_not_reused_under_a_private_tensor(bus):
    bus.publish("model", filled(1))
    tensor = bus.open("model", private=True)["b"]
    for value in range(2, 7):
        bus.publish("model", filled(value))
    assert values({"b": tensor}) == {1}


def test_an_unknown_private_name_is_an_error(bus):
    bus.publish("model", filled(1))
    with pytest.raises(tb.Error, match="scale"):
        bus.open("model", private=["scale"])


@pytest.mark.parametrize("outward", [True, False], ids=["to the device", "from the device"])
def test_read_into_fills_strided_memory_and_nothing_around_it(bus, device, outward):
    source, target = ("cpu", device) if outward else (device, "cpu")
    array, expected = noise((6, 5), "int32"), np.zeros((5, 12), "int32")
    bus.publish("model", {"w": array, "unwanted": array[:1]}, device=source)
    destination = on(target, expected)
    bus.open("model").read_into({"w": destination[:, ::2].permute((1, 0))})
    expected[:, ::2] = array.T
    np.testing.assert_array_equal(read(destination), expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_read_into_casts_only_when_asked_and_rounds_to_even(bus, device, dtype):
    halfway = 1 + np.arange(4096, dtype="float32") / 2048
    array = np.concatenate([halfway, np.random.default_rng(0).normal(size=999).astype("float32")])
    bus.publish("model", {"w": array}, device=device)
    destination = tb.empty(array.shape, np.dtype(dtype).name, device)
    with pytest.raises(tb.InvalidArgument, match="cast"):
        bus.open("model").read_into({"w": destination})
    bus.open("model").read_into({"w": destination}, cast=True)
    assert destination.tobytes() == array.astype(dtype).tobytes()


BAD_DESTINATIONS = {
    "unknown name": lambda: {"zebra": np.zeros(LENGTH, "uint8")},
    "wrong shape": lambda: {"c": np.zeros((1, LENGTH), "uint8")},
    "wrong dtype": lambda: {"c": np.zeros(LENGTH, "int8")},
    "read-only": lambda: {"c": np.frombuffer(bytes(LENGTH), "uint8")},
    "self-overlapping": lambda: {
        "c": np.lib.stride_tricks.as_strided(np.zeros(1, "uint8"), (LENGTH,), (0,))
    },
}


@pytest.mark.parametrize("make_bad", BAD_DESTINATIONS.values(), ids=BAD_DESTINATIONS)
def test_read_into_checks_everything_before_a_byte_moves(bus, make_bad):
    bus.publish("model", filled(1))
    good, bad = np.zeros(LENGTH, "uint8"), make_bad()
    with pytest.raises(tb.Error, match=f'"{next(iter(bad))}"'):
        bus.open("model").read_into({"a": good, **bad}, cast=True)
    assert not good.any()


def test_a_copy_may_overlap_its_source_through_a_second_mapping(bus, device):
    before = np.arange(1 << 20, dtype=np.int32)
    with bus.create("cache", {"k": (before.shape, "int32")}, device=device, writable=True) as draft:
        own = draft["k"]
        tb.copy(own, before)
    opened = bus.open("cache")["k"]
    assert opened.address != own.address
    tb.copy(own[1000:], opened[:-1000])
    assert own.tobytes() == before[:1000].tobytes() + before[:-1000].tobytes()


def test_read_into_may_overlap_its_source_through_a_second_mapping(bus, device):
    before = np.arange(1 << 20, dtype=np.int32)
    own = on(device, before)
    bus.publish("cache", {"k": own}, copy=False)
    bus.open("cache").read_into({"k": own[::-1]})
    assert own.tobytes() == before[::-1].tobytes()
