"""Every dtype, with NumPy, ml_dtypes and PyTorch as oracles."""

import ml_dtypes
import numpy as np
import pytest
import torch

import tensorbus as tb
from support import on_device, random_bytes, to_numpy

IN_NUMPY = [
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("bool", "float16", "float32", "float64", "complex64", "complex128"),
]
FP8_IN_TORCH = [f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]
IN_ML_DTYPES = ["bfloat16", *FP8_IN_TORCH, "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz"]
UNDER_A_BYTE = ["int2", "uint2", "int4", "uint4", "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"]
IN_TORCH = [*IN_NUMPY, "bfloat16", *FP8_IN_TORCH, "complex32", "float4_e2m1fn_x2"]


def memory_for(name):
    return random_bytes(6 * 32).reshape(6, 32) & (1 if name == "bool" else 255)


@pytest.mark.parametrize("name", IN_NUMPY + IN_ML_DTYPES + UNDER_A_BYTE)
def test_a_numpy_array_comes_back_the_same(device, name):
    source = memory_for(name).view(getattr(ml_dtypes, name, name)).T[::-1]
    tensor = on_device(source, device)
    assert tensor.dtype == (name + "_padded" if name in UNDER_A_BYTE else name)
    assert tb.empty((), source.dtype).dtype == tb.empty((), source.dtype.type).dtype == tensor.dtype
    result = to_numpy(tensor)
    assert (result.dtype, result.shape) == (source.dtype, source.shape)
    assert result.tobytes() == source.tobytes()


@pytest.mark.parametrize("name", IN_NUMPY)
def test_numpy_takes_its_own_dtypes_through_dlpack(name):
    memory = memory_for(name)
    result = np.from_dlpack(tb.as_tensor(memory).view(name))
    assert (result.dtype, result.ctypes.data) == (np.dtype(name), memory.ctypes.data)
    assert result.tobytes() == memory.tobytes()


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", IN_TORCH)
def test_a_torch_tensor_comes_back_the_same(device, name):
    memory = memory_for(name)
    source = torch.from_numpy(memory).view(getattr(torch, name))
    tensor = on_device(source, device)
    assert tensor.dtype == tb.empty((), source.dtype).dtype == name
    result = torch.from_dlpack(tensor.copy_to("cpu"))
    assert (result.dtype, result.shape) == (source.dtype, source.shape)
    assert result.view(torch.uint8).numpy().tobytes() == memory.tobytes()


@pytest.mark.parametrize("name", ["bfloat16", *FP8_IN_TORCH])
def test_ml_dtypes_and_torch_agree_on_what_a_name_means(name):
    source = memory_for(name).view(getattr(ml_dtypes, name))
    with np.errstate(invalid="ignore"):
        expected = source.astype(np.float32)
    np.testing.assert_array_equal(torch.from_dlpack(tb.as_tensor(source)).float(), expected)


@pytest.mark.parametrize(
    ("name", "nbytes"),
    [("float4_e2m1fn", 6), ("int4", 6), ("float6_e2m3fn", 9), ("uint2", 3), ("float32_x4", 192)],
)
def test_packed_and_vector_elements_take_their_exact_room(device, name, nbytes):
    memory = random_bytes(nbytes)
    tensor = on_device(tb.from_blob(memory.ctypes.data, (3, 4), name), device)
    assert (tensor.nbytes, tensor.tobytes()) == (nbytes, memory.tobytes())
    through_dlpack = tb.as_tensor(tensor.__dlpack__(max_version=(1, 3)))
    assert (through_dlpack.dtype, through_dlpack.shape) == (name, (3, 4))
    with pytest.raises(tb.Unsupported, match="uint8"):
        to_numpy(tensor)


def test_a_view_as_another_width_changes_the_last_length():
    tensor = tb.empty((2, 8), "float4_e2m1fn")
    assert tensor.view("float4_e2m1fn_x2").shape == (2, 4)
    assert tensor.view(torch.float32).shape == (2, 1)
    with pytest.raises(tb.InvalidArgument):
        tensor.view("float64")


def test_a_torch_device_names_a_device():
    assert tb.empty(1, "uint8", torch.device("cpu", 0)).device == "cpu"
