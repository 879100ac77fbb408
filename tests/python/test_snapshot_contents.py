"""What is published is what is opened."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tensorbus as tb
from payloads import fill, filled, noise, on, read, values

pytest_plugins = ["spawning"]

VIEWS = {
    "transposed": lambda tensor: tensor.permute((2, 0, 1)),
    "gaps": lambda tensor: tensor[::2, 1:, ::3],
    "reversed": lambda tensor: tensor[::-1, :, ::-1],
    "column": lambda tensor: tensor[:, 2, 3],
    "tail": lambda tensor: tensor[3:],
}
NUMPY_VIEWS = {**VIEWS, "transposed": lambda array: array.transpose(2, 0, 1)}


def test_another_process_reads_the_same_bytes(bus, spawn, device):
    kinds = ("uint8", "int16", "float16", "float32", "int64", "complex128")
    arrays = {kind: noise((3, 1 + seed, 67), kind, seed) for seed, kind in enumerate(kinds)}
    bus.publish("model", arrays, device=device)

    def describe(me):
        tensors = me.bus.open("model").items()
        return {name: (tuple(t.shape), t.dtype, str(t.device), t.tobytes()) for name, t in tensors}

    expected = {kind: (a.shape, kind, device, a.tobytes()) for kind, a in arrays.items()}
    assert spawn().run(describe) == expected


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float4_e2m1fn"])
def test_dtypes_that_numpy_lacks_keep_their_bits(bus, device, dtype):
    raw = noise((5, 6), "uint8")
    bus.publish("model", {"w": tb.as_tensor(raw).view(dtype)}, device=device)
    tensor = bus.open("model")["w"]
    assert (tensor.dtype, tensor.tobytes()) == (dtype, raw.tobytes())


def test_a_copy_ignores_later_writes_to_its_source(bus, device):
    source = filled(1, device)
    bus.publish("model", source)
    fill(source["a"], 2)
    snapshot = bus.open("model")
    assert values(snapshot) == {1}
    assert not snapshot.live


def test_each_tensor_stays_on_its_device_unless_one_is_given(bus, accelerator):
    tensors = {"host": filled(1)["a"], "device": filled(1, accelerator)["a"]}
    for target, expected in [(None, {"cpu", accelerator}), ("cpu", {"cpu"})]:
        bus.publish("model", tensors, device=target)
        snapshot = bus.open("model")
        assert {str(tensor.device) for tensor in snapshot.values()} == expected
        assert values(snapshot) == {1}


def test_tied_tensors_stay_one_storage(bus, device):
    array = noise((64, 32))
    weight = on(device, array)
    tied = {"embed": weight, "head": weight, "turned": weight.permute((1, 0)), "rows": weight[8:16]}
    bus.publish("model", tied)
    snapshot = bus.open("model")
    base = snapshot["embed"].address
    assert [snapshot[name].address - base for name in tied] == [0, 0, 0, 8 * 32 * 4]
    assert snapshot["turned"].tobytes() == array.T.tobytes()
    assert snapshot["rows"].tobytes() == array[8:16].tobytes()
    assert bus.list()[0].nbytes == array.nbytes


def test_ties_survive_a_move_to_another_device(bus, accelerator):
    array = noise((64, 32))
    bus.publish("model", {"embed": array, "head": array}, device=accelerator)
    snapshot = bus.open("model")
    assert snapshot["embed"].address == snapshot["head"].address


def test_overlapping_views_of_different_dtypes_stay_aligned(bus, device):
    raw = noise((64,), "uint8")
    source = on(device, raw)
    bus.publish("model", {"bytes": source[3:40], "words": source[8:].view("int64")})
    snapshot = bus.open("model")
    assert snapshot["bytes"].tobytes() == raw[3:40].tobytes()
    assert snapshot["words"].tobytes() == raw[8:].tobytes()
    assert snapshot["words"].address % 8 == 0


def test_scalars_and_empty_tensors_come_back(bus, device):
    arrays = {"scalar": np.array(2.5), "none": np.zeros((0,), "int32"), "flat": np.zeros((3, 0, 2))}
    bus.publish("model", arrays, device=device)
    snapshot = bus.open("model")
    for name, array in arrays.items():
        np.testing.assert_array_equal(read(snapshot[name]), array, strict=True)
        assert snapshot[name].device == device


@pytest.mark.parametrize("tensors", [{}, {"none": np.zeros((0, 4))}], ids=["no tensors", "empty"])
def test_a_snapshot_may_hold_no_bytes(bus, device, tensors):
    bus.publish("model", tensors, device=device)
    assert list(bus.open("model")) == list(tensors)


@pytest.mark.parametrize("view", VIEWS)
def test_a_strided_view_comes_back_right(bus, device, view):
    array = noise((5, 6, 7), "int32")
    bus.publish("model", {"w": VIEWS[view](on(device, array))})
    np.testing.assert_array_equal(read(bus.open("model")["w"]), NUMPY_VIEWS[view](array))


def test_a_broadcast_is_stored_once(bus, device):
    array = np.broadcast_to(noise((1, 16), "int32"), (1000, 16))
    bus.publish("model", {"w": array}, device=device)
    tensor = bus.open("model")["w"]
    assert tuple(tensor.strides) == (0, 1)
    np.testing.assert_array_equal(read(tensor), array)


def test_a_column_does_not_take_its_whole_matrix_along(bus, device):
    bus.publish("model", {"w": on(device, noise((256, 256)))[:, 3]})
    assert bus.list()[0].nbytes == 256 * 4


@st.composite
def views(draw):
    steps = st.sampled_from([1, 1, 1, 2, 3, -1, -2])
    bound = st.none() | st.integers(0, 5)
    index = tuple(slice(draw(bound), draw(bound), draw(steps)) for _ in range(3))
    return index, draw(st.permutations(range(3)))


@settings(max_examples=60, deadline=None, suppress_health_check=list(HealthCheck), database=None)
@given(st.lists(views(), min_size=1, max_size=4))
def test_any_views_of_one_array_come_back_right(bus, device, chosen):
    array = noise((4, 5, 6), "int16")
    source = on(device, array)
    bus.publish("model", {str(n): source[i].permute(order) for n, (i, order) in enumerate(chosen)})
    snapshot = bus.open("model")
    for number, (index, order) in enumerate(chosen):
        np.testing.assert_array_equal(read(snapshot[str(number)]), array[index].transpose(order))


def test_the_layout_tag_travels(bus):
    array = noise((1, 2, 3, 4))
    image = tb.from_blob(array.ctypes.data, array.shape, "float32", layout="NHWC")
    bus.publish("model", {"image": image})
    assert bus.open("model")["image"].layout == "NHWC"


def test_a_manifest_may_exceed_any_socket_buffer(bus):
    numbers = np.arange(20_000)
    tensors = {f"layers.{n}.mlp.experts.down_projection": numbers[n : n + 1] for n in numbers}
    bus.publish("model", tensors, metadata={"config": "x" * 1_000_000})
    snapshot = bus.open("model")
    assert {name: tensor.tobytes() for name, tensor in snapshot.items()} == {
        name: array.tobytes() for name, array in tensors.items()
    }
    assert snapshot.metadata == {"config": "x" * 1_000_000}


def test_a_snapshot_is_a_mapping(bus):
    bus.publish("model", filled(1))
    snapshot = bus.open("model")
    assert (len(snapshot), sorted(snapshot)) == (3, ["a", "b", "c"])
    assert "a" in snapshot
    assert "z" not in snapshot
    assert snapshot.get("z") is None
    with pytest.raises(KeyError, match="z"):
        snapshot["z"]


def test_windows_that_overlap_themselves_come_back_right(bus, device):
    array = noise((40,), "int32")
    windows = np.lib.stride_tricks.sliding_window_view(array, 7)
    tensors = {
        "whole": array,
        "windows": windows,
        "apart": windows.copy()[::-3],
        "odd": windows[::2],
    }
    for chosen in (tensors, {"windows": windows}):
        bus.publish("model", chosen, device=device)
        for name, tensor in bus.open("model").items():
            np.testing.assert_array_equal(read(tensor), tensors[name])
