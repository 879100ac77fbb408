"""Sharded snapshots to and from checkpoints, their checksums, and their listings."""

import json
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tensorbus as tb
from payloads import fill, noise
from payloads import on as on_device
from probes import status_bytes
from support_layouts import Case, local_of, on
from support_sharded import COLUMNS, ROWS, UNTOUCHED, assert_same, blank, publish

pytest_plugins = ["spawning"]


def test_a_checkpoint_that_was_loaded_whole_is_read_into_any_layout(bus, device, tmp_path):
    array = noise((10, 7))
    save_file({"w": array}, tmp_path / "model.safetensors")
    bus.load("policy", tmp_path, device)
    layout = on([[0, 1], [2, 3]], tb.Shard(0, split_factor=2), tb.Shard(1))
    for rank in range(4):
        into = blank(array.shape, layout, rank, device)
        bus.open("policy").read_into({"w": into})
        assert_same(into.local, local_of(array, layout, rank))


def test_random_shards_are_saved_as_whole_tensors(bus, device, tmp_path):
    cases, plain = {str(seed): Case(seed, 4) for seed in range(40)}, noise((5, 3), "int16")
    for rank in range(4):
        shards = {
            name: case.sharded(rank, lambda array: on_device(device, array))
            for name, case in cases.items()
        }
        bus.publish("policy", {**shards, "2nd": plain, "z": plain * 1.0}, part=rank, parts=4)
    reports = []
    bus.open("policy").save(tmp_path, lambda *report: reports.append(report))
    saved = load_file(tmp_path / "model.safetensors")
    expected = {name: case.array for name, case in cases.items()} | {"2nd": plain, "z": plain * 1.0}
    assert saved.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(saved[name], array, strict=True)
    assert reports == sorted(reports)
    assert reports[-1] == (sum(array.nbytes for array in expected.values()),) * 2


@pytest.mark.parametrize("shape", [(7001, 1801), (2, 6_300_001)])
def test_saving_gathers_a_large_tensor_in_bounded_memory(bus, spawn, tmp_path, shape):
    def save(me):
        snapshot, before, most = me.bus.open("policy"), status_bytes("RssAnon"), []
        snapshot.save(tmp_path, lambda *_: most.append(status_bytes("RssAnon")))
        return max(most) - before

    array = noise(shape)
    for rank, local in enumerate(np.array_split(array, 2, axis=1)):
        bus.publish("policy", {"w": tb.Sharded(local, shape, COLUMNS, rank)}, part=rank, parts=2)
    assert spawn().run(save) < 20 << 20 < array.nbytes / 2
    assert_same(load_file(tmp_path / "model.safetensors")["w"], array)


def test_a_gap_leaves_no_file(bus, tmp_path):
    with pytest.raises(tb.InvalidArgument, match='tensor "w": .*gap'):
        publish(bus, {"w": noise((8, 12))}, ranks=[0, 1, 3]).save(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_checksum_shows_that_a_lender_wrote_too_early(bus, device, tmp_path):
    array = noise((8, 12))
    memory = on_device(device, np.hstack([array, array]))
    for rank in (0, 1):
        shard = tb.Sharded(memory[:, 6 * rank : 6 * rank + 6], array.shape, COLUMNS, rank)
        bus.publish("policy", {"w": shard}, copy=False, checksum=True, part=rank, parts=2)
    snapshot = bus.open("policy")
    fill(memory[:, 12:], 0)
    snapshot.verify()
    fill(memory[7:, 11:12], 0)
    changed, intact = (blank(array.shape, COLUMNS, rank, device) for rank in (1, 0))
    reads = (lambda: snapshot.read_into({"w": changed}), lambda: snapshot.save(tmp_path))
    for action in (snapshot.verify, *reads):
        with pytest.raises(tb.Corrupt, match='"w" of rank 1 has changed'):
            action()
    assert_same(changed.local, np.full((8, 6), UNTOUCHED, "float32"))
    assert not list(tmp_path.iterdir())
    snapshot.read_into({"w": intact})
    assert_same(intact.local, array[:, :6])


def test_a_checksum_covers_a_copy_and_is_only_there_on_request(bus, device):
    tensors = {"w": noise((33, 5)).T, "none": np.zeros((0, 2)), "scalar": np.array(3)}
    bus.publish("model", tensors, device)
    with pytest.raises(tb.InvalidArgument, match="checksum=True"):
        bus.open("model").verify()
    bus.publish("model", tensors, device, writable=True, checksum=True)
    bus.open("model").verify()
    fill(bus.open("model", writable=True)["w"][4:, 32:], 0)
    with pytest.raises(tb.Corrupt, match='"w" has changed'):
        bus.open("model").verify()


def test_listings_count_a_sharded_tensor_once_and_show_its_layout(bus, command):
    def output(*arguments):
        return subprocess.check_output([command, *arguments], text=True, timeout=60)

    for rank in range(4):
        tensors = {"w": blank((8, 12), ROWS, rank), "scale": np.ones(2, "float32")}
        bus.publish("policy", tensors, part=rank, parts=4, step=3)
    (listing,) = bus.list()
    assert (listing.parts, listing.tensor_count, listing.nbytes) == (4, 2, 4 * (96 + 8))
    assert bus.describe("policy").tensors == [
        ("scale", (2,), "float32", "cpu", 8, None),
        ("w", (8, 12), "float32", "cpu", 384, ROWS),
    ]
    assert "4 parts" in output("ls")
    assert output("show", "policy").splitlines()[-1].endswith(repr(ROWS))
    shown = json.loads(output("show", "policy", "--json"))
    assert (shown["parts"], [each["layout"] for each in shown["tensors"]]) == (
        4,
        [None, repr(ROWS)],
    )
