"""Snapshots on a device that cannot share memory."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tensorbus as tb
from support import on_device, random_bytes, to_numpy

pytest_plugins = ["spawning"]

DEVICE = "opencl:0"
SIZE = (3 << 20) + 5


@pytest.fixture(autouse=True)
def _needs_opencl():
    try:
        tb.device(DEVICE)
    except tb.Error as error:
        pytest.skip(str(error))


def publish(me, seed, **options):
    return me.bus.publish("model", {"w": on_device(random_bytes(SIZE, seed), DEVICE)}, **options)


def create(me, seed, **options):
    with me.bus.create("model", {"w": ((SIZE,), "uint8")}, device=DEVICE, **options) as draft:
        assert str(draft["w"].device) == DEVICE
        tb.copy(draft["w"], random_bytes(SIZE, seed))


def read(me):
    tensor = me.bus.open("model")["w"]
    return str(tensor.device), tensor.tobytes()


@pytest.mark.parametrize("make", [publish, create])
def test_a_persistent_version_outlives_a_killed_publisher(bus, spawn, make):
    publisher = spawn()
    publisher.run(lambda me: make(me, 1, persist=True))
    publisher.kill()
    assert spawn().run(read) == (DEVICE, random_bytes(SIZE, 1).tobytes())


def test_a_tensor_first_used_after_the_name_has_gone_is_whole(bus, spawn):
    publisher = spawn()
    publisher.run(publish, 1)
    snapshot = bus.open("model")
    for seed in range(2, 6):
        publisher.run(publish, seed)
    publisher.kill()
    assert snapshot["w"].tobytes() == random_bytes(SIZE, 1).tobytes()


def test_a_draft_is_invisible_if_its_maker_is_killed(bus, spawn):
    def start_a_draft(me):
        me.draft = me.bus.create("model", {"w": ((SIZE,), "uint8")}, device=DEVICE)
        tb.copy(me.draft["w"], random_bytes(SIZE, 2))

    maker = spawn()
    maker.run(lambda me: publish(me, 1, persist=True))
    maker.run(start_a_draft)
    maker.kill()
    assert bus.open("model")["w"].tobytes() == random_bytes(SIZE, 1).tobytes()


def test_a_draft_is_frozen_even_if_its_tensors_are_kept(bus):
    with bus.create("model", {"w": ((9,), "uint8"), "none": ((0,), "int8")}, DEVICE) as draft:
        kept = draft["w"]
        tb.copy(kept, random_bytes(9, 1))
    tb.copy(kept, random_bytes(9, 2))
    snapshot = bus.open("model")
    assert (snapshot.live, str(snapshot["none"].device)) == (False, DEVICE)
    assert snapshot["w"].tobytes() == random_bytes(9, 1).tobytes()


def test_one_racer_loads_a_checkpoint_and_all_read_it(bus, spawn, tmp_path):
    weights = {"w": random_bytes(SIZE, 3), "b": np.arange(7.0)}
    save_file(weights, tmp_path / "model.safetensors")

    def race(me):
        snapshot = me.bus.open_or_create("model", lambda: me.bus.load("model", tmp_path, DEVICE))
        return snapshot.version, {
            name: (str(t.device), t.tobytes()) for name, t in snapshot.items()
        }

    racers = [spawn(), spawn()]
    for racer in racers:
        racer.start(race)
    expected = 1, {name: (DEVICE, array.tobytes()) for name, array in weights.items()}
    assert [racer.result() for racer in racers] == [expected] * 2


def test_read_into_and_save_need_no_such_device(bus, spawn, tmp_path):
    expected = random_bytes(SIZE, 1)
    bus.publish("model", {"w": expected}, device=DEVICE)
    (tmp_path / "drivers").mkdir()
    reader = spawn(OCL_ICD_VENDORS=str(tmp_path / "drivers"), OCL_ICD_FILENAMES="")

    def read_into_and_save(me):
        snapshot, mine = me.bus.open("model"), np.zeros(SIZE, "uint8")
        snapshot.read_into({"w": mine})
        snapshot.save(tmp_path)
        return list(snapshot), len(snapshot), "w" in snapshot, mine.tobytes()

    assert reader.run(read_into_and_save) == (["w"], 1, True, expected.tobytes())
    assert load_file(tmp_path / "model.safetensors")["w"].tobytes() == expected.tobytes()
    with pytest.raises(tb.Unsupported, match=r"not visible.*read_into"):
        reader.run(read)


@pytest.mark.parametrize("private", [False, True])
def test_ties_strides_and_other_devices_are_kept(bus, private):
    table = np.arange(600, dtype="int32").reshape(20, 30)
    there = on_device(table, DEVICE)
    views = {"all": np.s_[:], "rows": np.s_[3:7], "column": np.s_[:, 4], "none": np.s_[:0]}
    tensors = {name: there[index] for name, index in views.items()}
    others = {"host": table + 1, "sim": on_device(table + 2, "sim:0")}
    bus.publish("model", {**tensors, **others, "turned": there.permute(1, 0)})
    snapshot = bus.open("model", private=private)
    assert snapshot["rows"].address - snapshot["all"].address == 3 * 30 * 4
    assert snapshot["column"].address - snapshot["turned"].address == 4 * 4
    assert (snapshot["turned"].strides, snapshot["all"].address % 256) == ((1, 30), 0)
    for name, index in views.items():
        assert (str(snapshot[name].device), snapshot[name].writable) == (DEVICE, private)
        assert snapshot[name].shape == table[index].shape
    np.testing.assert_array_equal(to_numpy(snapshot["all"]), table)
    np.testing.assert_array_equal(to_numpy(snapshot["rows"]), table[3:7])
    for name, device, added in [("host", "cpu", 1), ("sim", "sim:0", 2)]:
        assert str(snapshot[name].device) == device
        np.testing.assert_array_equal(to_numpy(snapshot[name]), table + added)


def test_a_private_tensor_parts_from_its_tie(bus):
    tied = random_bytes(99, 1)
    bus.publish("model", {"a": tied, "b": tied}, device=DEVICE)
    snapshot, seen = bus.open("model", private=["a"]), np.zeros(99, "uint8")
    tb.copy(snapshot["a"], random_bytes(99, 2))
    snapshot.read_into({"a": seen})
    assert seen.tobytes() == random_bytes(99, 2).tobytes()
    assert snapshot["b"].tobytes() == bus.open("model")["a"].tobytes() == tied.tobytes()


def test_threads_that_ask_at_once_get_one_copy(bus):
    bus.publish("model", {"w": random_bytes(SIZE)}, device=DEVICE)
    snapshot = bus.open("model")
    with ThreadPoolExecutor(4) as pool:
        tensors = list(pool.map(snapshot.__getitem__, "wwww"))
    assert len({tensor.address for tensor in tensors}) == 1
    assert tensors[0].tobytes() == random_bytes(SIZE).tobytes()


def test_what_needs_shared_memory_is_refused_with_a_remedy(bus):
    tensors = {"w": tb.empty(4, "uint8", DEVICE)}
    with pytest.raises(tb.Unsupported, match="copy=True"):
        bus.publish("model", tensors, copy=False)
    with pytest.raises(tb.Unsupported, match="new version"):
        bus.publish("model", tensors, writable=True)
    with pytest.raises(tb.Unsupported, match="new version"):
        bus.create("model", {"w": ((4,), "uint8")}, device=DEVICE, writable=True)
    assert bus.list() == []
    bus.publish("model", tensors)
    with pytest.raises(tb.PermissionDenied, match="private="):
        bus.open("model", writable=True)


@pytest.mark.parametrize(("where", "copied"), [(DEVICE, True), ("sim:0", False)])
def test_the_copying_shows_everywhere(bus, command, where, copied):
    def output(*words):
        return subprocess.check_output([command, *words], text=True)

    bus.publish("model", {"w": random_bytes(4)}, device=where)
    (listing,) = bus.list()
    assert (listing.copied, listing.devices) == (copied, [where])
    assert bus.describe("model").tensors[0].device == where
    assert bus.open("model").copied == copied
    assert ("copied" in output("ls")) == ("copied" in output("show", "model")) == copied
    assert json.loads(output("ls", "--json"))[0]["copied"] == copied
