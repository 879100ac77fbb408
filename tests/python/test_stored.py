"""What release 0.1 left in stored/ opens in every later one. Add files there, and change none."""

import pickle
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

import tensorbus as tb

STORED = Path(__file__).parent / "stored"
WEIGHTS = np.arange(24, dtype=np.float32).reshape(4, 6)

MESH = tb.Mesh([[0, 1], [2, 3]])
FUSED = tb.Layout(MESH, [tb.Shard(1, split="balanced", sections=[(4, 2), 2]), tb.Partial("max")])
ROWS = tb.Layout(tb.Mesh([0, 1]), [tb.Shard(0)])
BOXES = tb.Layout.from_boxes({0: [tb.Box((0, 0), (1, 6))], 1: [tb.Box((1, 0), (3, 6))]})


def unpickle(name, directory=""):
    """They are in protocol 0, which is text, so that they can be pointed at a test's own bus."""
    return pickle.loads((STORED / name).read_bytes().replace(b"/BUS", str(directory).encode()))


def test_a_journal_keeps_versions_rising_and_says_why_names_went(bus_dir):
    shutil.copy(STORED / "journal", bus_dir)
    with tb.Bus() as bus:
        with pytest.raises(tb.NotFound, match="it was removed, at version 3"):
            bus.open("removed")
        with pytest.raises(tb.NotFound, match="closed its Bus"):
            bus.open("closed")
        versions = [bus.publish(name, {"w": WEIGHTS}) for name in ("removed", "closed", "current")]
        assert versions == [4, 2, 3]


def test_a_checkpoint_that_was_saved_from_shards(bus):
    bus.load("model", STORED / "model.safetensors")
    with bus.open("model") as snapshot:
        assert dict(snapshot.metadata) == {"epoch": "3"}
        np.testing.assert_array_equal(np.asarray(snapshot["w"]), WEIGHTS, strict=True)
        assert np.asarray(snapshot["steps"]).tolist() == 7


def test_a_pickled_bus_and_snapshot(bus, bus_dir):
    bus.publish("model", {"w": WEIGHTS})
    again, snapshot = unpickle("references.pickle", bus_dir)
    with again, snapshot:
        assert (again.directory, snapshot.name, snapshot.version) == (bus.directory, "model", 1)
        np.testing.assert_array_equal(np.asarray(snapshot["w"]), WEIGHTS)
        assert snapshot["w"].writable  # it was opened with private=["w"]


def test_pickled_layouts_devices_and_errors():
    *values, error = unpickle("values.pickle")
    # The second BOXES came from a snapshot, and so is pickled as its encoding.
    assert values == [MESH, FUSED, ROWS, BOXES, BOXES, tb.Replicate(), tb.device("cpu")]
    assert (type(error), str(error)) == (tb.NotFound, "why")


def test_a_unique_id(bus):
    stored = (b"tbid" + struct.pack("<IQQ", 1, 0xAB, 0xCD)).ljust(128, b"\0")
    assert tb.unique_id()[:8] + tb.unique_id()[24:] == stored[:8] + stored[24:]
    with bus.join(stored, 0, 1) as group:
        assert group.name == f"id-{0xAB:016x}{0xCD:016x}"
