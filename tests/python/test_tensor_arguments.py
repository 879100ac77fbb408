"""The package's errors, and what it says of bad arguments."""

import pickle

import numpy as np
import pytest

import tensorbus as tb
from support import run_python

ONE = {"w": np.ones(2, np.float32)}


@pytest.mark.parametrize(
    ("error", "built_in"),
    [
        (tb.NotFound, KeyError),
        (tb.AlreadyExists, FileExistsError),
        (tb.Timeout, TimeoutError),
        (tb.Closed, EOFError),
        (tb.PeerDied, ConnectionError),
        (tb.InvalidArgument, ValueError),
        (tb.Unsupported, NotImplementedError),
        (tb.OutOfMemory, MemoryError),
        (tb.PermissionDenied, PermissionError),
        (tb.Corrupt, ValueError),
        (tb.DeviceError, RuntimeError),
    ],
)
def test_an_error_is_also_a_built_in_one_and_pickles(error, built_in):
    copy = pickle.loads(pickle.dumps(error('open "model": why')))
    assert type(copy) is error and isinstance(copy, tb.Error) and isinstance(copy, built_in)
    assert str(copy) == 'open "model": why'


BAD_CALLS = {
    "name must be a str": lambda bus: bus.open(b"model"),
    "surrogate": lambda bus: bus.publish("\ud800", ONE),
    "each key of the tensors": lambda bus: bus.publish("m", {1: ONE["w"]}),
    "the tensors must be a mapping": lambda bus: bus.publish("m", [ONE["w"]]),
    'publish "m": tensor "w": .*__dlpack__': lambda bus: bus.publish("m", {"w": [1.0]}),
    r"metadata\['epoch'\] must be a str": lambda bus: bus.publish("m", ONE, metadata={"epoch": 3}),
    "step must be an integer from": lambda bus: bus.publish("m", ONE, step=2**63),
    "step must be an integer, not 1.5": lambda bus: bus.publish("m", ONE, step=1.5),
    "stream must be": lambda bus: bus.publish("m", ONE, stream="default"),
    "device must be": lambda bus: bus.publish("m", ONE, device=0),
    "version must be an integer from 0": lambda bus: bus.open("m", version=-1),
    "newer_than .* 33220 bits": lambda bus: bus.open("m", newer_than=10**10000),
    "private must be True or a list": lambda bus: bus.open("m", private="scale"),
    "timeout .* -1": lambda bus: bus.open("m", timeout=-1),
    "timeout .* nan": lambda bus: bus.open("m", timeout=float("nan")),
    "timeout .* '1'": lambda bus: bus.open("m", timeout="1"),
    "make must be callable": lambda bus: bus.open_or_create("m", ONE),
    "after_readers": lambda bus: bus.remove("m", after_readers=-1),
    'tensor "k": its spec': lambda bus: bus.create("m", {"k": "float32"}),
    "path must be a path": lambda bus: bus.load("m", None),
    "NUL": lambda bus: bus.load("m", "a\0b"),
    "progress must be callable": lambda bus: bus.load("m", "a", progress=True),
    "directory must be a path": lambda bus: tb.Bus(3),
    "each item of shape": lambda bus: tb.empty((2, 2**70), "uint8"),
    "-2": lambda bus: tb.empty((-2,), "uint8"),
    "unknown dtype": lambda bus: tb.empty(2, "float33"),
    "dtype must be": lambda bus: tb.empty(2, None),
    "address must be": lambda bus: tb.from_blob(-1, 2, "uint8"),
    "copy: the source": lambda bus: tb.copy(ONE["w"], None),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_argument_is_named(bus, message):
    with pytest.raises(tb.InvalidArgument, match=message):
        BAD_CALLS[message](bus)
    assert bus.list() == []


def test_an_error_can_quote_a_path_that_is_not_utf8(bus, tmp_path):
    with pytest.raises(tb.NotFound, match="absent"):
        bus.load("m", bytes(tmp_path) + b"/absent\xff")


def test_a_tensor_refuses_to_pickle_and_names_the_remedy():
    with pytest.raises(tb.Unsupported, match="Snapshot"):
        pickle.dumps(tb.empty(1, "uint8"))


def test_a_snapshot_is_a_mapping_until_it_is_closed(bus):
    bus.publish("m", ONE)
    with bus.open("m") as snapshot:
        assert list(snapshot) == ["w"] and "w" in snapshot and 5 not in snapshot
        assert snapshot.get("x") is None and snapshot.get(5) is None
        tensor = snapshot["w"]
    with pytest.raises(tb.Closed):
        snapshot["w"]
    assert tensor.tobytes() == ONE["w"].tobytes()


def test_a_draft_that_has_handed_out_tensors_still_commits_frozen(bus):
    with bus.create("m", {"w": ((2,), np.float32)}) as draft:
        tb.copy(draft["w"], ONE["w"])
        assert draft.version is None and list(draft) == ["w"]
    snapshot = bus.open("m", version=draft.version)
    assert not snapshot.live and snapshot["w"].tobytes() == ONE["w"].tobytes()


def test_the_package_works_with_no_framework_imported(bus_dir):
    printed = run_python("""
        import sys
        import tensorbus as tb
        bus = tb.Bus()
        bus.publish("m", {"w": b"abc"}, device="sim:0")
        print(bus.open("m")["w"].tobytes(), {"numpy", "torch", "jax", "cupy"} & set(sys.modules))
    """)
    assert printed == "b'abc' set()"
