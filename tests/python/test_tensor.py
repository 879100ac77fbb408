"""The Tensor class, and the functions that make one."""

import array
import ctypes
import mmap
import pickle

import numpy as np
import pytest

import tensorbus as tb
from support import on_device, run_python, to_numpy


def test_an_empty_tensor_describes_itself(device):
    tensor = tb.empty((2, 3, 4), "bfloat16", device)
    assert (tensor.shape, tensor.strides, tensor.dtype) == ((2, 3, 4), (12, 4, 1), "bfloat16")
    assert (tensor.size, tensor.nbytes, tensor.layout) == (24, 48, "")
    assert tensor.writable and tensor.is_contiguous
    assert tensor.memory_kind == ("host" if device == "cpu" else "device")
    assert repr(tensor) == f"<tensorbus.Tensor bfloat16[2, 3, 4] on {device}>"


def test_a_device_stands_in_for_its_name(device):
    found = tb.empty((), "int8", device).device
    assert found == device == str(found)
    assert found == tb.device(device) == pickle.loads(pickle.dumps(found))
    assert found != "sim:1"
    assert {device: 1}[found] == 1
    assert found in tb.devices()
    assert found.properties.memory_bytes >= found.free_bytes() > 0


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,), (5, 7)])
def test_any_shape_survives_a_trip_to_a_device(device, shape):
    source = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    tensor = on_device(source, device)
    assert tensor.tobytes() == source.tobytes()
    np.testing.assert_array_equal(to_numpy(tensor), source, strict=True)


def test_from_blob_reads_zero_and_negative_strides():
    memory = np.arange(4, dtype=np.int32)
    tensor = tb.from_blob(memory[3:].ctypes.data, (2, 4), "int32", strides=(0, -1))
    assert np.asarray(tensor).tolist() == [[3, 2, 1, 0]] * 2


def test_a_layout_follows_views():
    memory = np.zeros(120, np.uint8)
    image = tb.from_blob(memory.ctypes.data, (2, 3, 4, 5), "uint8", layout="NCHW")
    assert image.permute(0, -2, -1, 1).layout == "NHWC"
    assert image[0, :, 1:].layout == "CHW"


def test_from_blob_infers_the_device_and_checks_a_stated_one(accelerator):
    owner = tb.empty(64, "uint8", accelerator)
    assert tb.from_blob(owner.address + 8, 8, "uint8").device == accelerator
    with pytest.raises(tb.InvalidArgument, match=accelerator):
        tb.from_blob(owner.address, 8, "uint8", device="cpu")


def test_a_read_only_source_stays_read_only():
    frozen = np.zeros(4, np.uint8)
    frozen.flags.writeable = False
    blob = tb.from_blob(frozen.ctypes.data, 4, "uint8", writable=False)
    for tensor in (tb.as_tensor(b"\0\0\0\0"), tb.as_tensor(frozen), blob):
        assert not tensor.writable
        assert not np.asarray(tensor).flags.writeable
        assert not np.from_dlpack(tensor).flags.writeable
        with pytest.raises(tb.Error, match="read-only"):
            tb.copy(tensor, b"abcd")
        assert tensor.tobytes() == bytes(4)


@pytest.mark.parametrize(
    ("source", "dtype", "shape"),
    [
        (bytearray(b"abc"), "uint8", (3,)),
        (b"", "uint8", (0,)),
        (array.array("d", [1.5, 2.5]), "float64", (2,)),
        (array.array("l", [-1]), "int64", (1,)),
        ((ctypes.c_int16 * 2 * 3)((1, 2), (3, 4), (5, 6)), "int16", (3, 2)),
        (ctypes.c_float(2), "float32", ()),
        (memoryview(b"abcdef")[::-2], "uint8", (3,)),
        (memoryview(np.array([True, False])), "bool", (2,)),
        (memoryview(np.array([1j], np.complex64)), "complex64", (1,)),
        (np.float16(3), "float16", ()),
    ],
)
def test_a_buffer_is_a_tensor(source, dtype, shape):
    tensor = tb.as_tensor(source)
    assert (tensor.dtype, tensor.shape) == (dtype, shape)
    assert tensor.tobytes() == memoryview(source).tobytes()


def test_a_buffer_is_shared_and_cannot_be_closed_under_its_tensor():
    with mmap.mmap(-1, 4) as memory:
        tensor = tb.as_tensor(memory)
        tb.copy(tensor, b"abcd")
        assert memory[:] == b"abcd"
        with pytest.raises(BufferError):
            memory.close()
        del tensor


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros(2, ">f4"), "big-endian"),
        (memoryview(np.zeros(2, ">i2")), "big-endian"),
        (np.zeros(2, "datetime64[s]"), "datetime64"),
        (np.zeros(2, object), "object"),
        (np.zeros(2, np.longdouble), "no equal"),
        (np.zeros(2, "u1,f4")["f1"], "whole elements"),
        (memoryview(np.zeros(2, "u1,f4")), "not one number"),
        (np.ma.array([1, 2], mask=[0, 1]), "mask"),
    ],
)
def test_memory_that_would_be_misread_is_refused(source, cause):
    with pytest.raises(tb.Unsupported, match=cause):
        tb.as_tensor(source)


def test_numpy_gets_the_same_memory_unless_it_asks_for_a_copy():
    tensor = on_device(np.arange(4, dtype=np.int32), "cpu")
    assert np.asarray(tensor).ctypes.data == tensor.address
    assert np.array(tensor).ctypes.data != tensor.address
    assert np.asarray(tensor, np.float64).tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="needs a copy"):
        np.asarray(tensor, np.float64, copy=False)


def test_numpy_is_not_given_device_memory(accelerator):
    with pytest.raises(tb.Unsupported, match='copy_to\\("cpu"\\)'):
        np.asarray(tb.empty(4, "uint8", accelerator))


@pytest.mark.parametrize("key", [2, -3, (0, 3), (0, 0, 0), (..., ...)])
def test_an_index_outside_the_tensor_is_an_index_error(key):
    with pytest.raises(IndexError):
        tb.empty((2, 3), "uint8")[key]


@pytest.mark.parametrize("key", [[0], "a", 1.0, True, None, slice(0, 1, 0), slice("a")])
def test_an_index_that_is_no_view_is_refused(key):
    with pytest.raises(tb.InvalidArgument, match="index"):
        tb.empty((2, 3), "uint8")[key]


def test_iteration_gives_the_rows():
    rows = tb.as_tensor(np.arange(4, dtype=np.uint8).reshape(2, 2))
    assert [row.tobytes() for row in rows] == [b"\0\1", b"\2\3"]
    with pytest.raises(TypeError):
        iter(rows[0, 0])


def test_a_write_to_a_closed_standard_error_cannot_reach_a_tensor():
    source = """
        import contextlib, os
        import tensorbus as tb
        tb.empty(1, "uint8")
        os.close(2)
        tensor = tb.empty(32, "uint8")
        tb.copy(tensor, bytes(32))
        with contextlib.suppress(OSError):
            os.write(2, b"a warning")
        print(tensor.tobytes().hex())
    """
    assert run_python(source) == "00" * 32
