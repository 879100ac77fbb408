"""Views, copies and casts of generated tensors, against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tensorbus as tb
from support import on_device, random_bytes, to_numpy

generated = settings(
    deadline=None,
    database=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
SHAPES = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6)
WIDTHS = st.sampled_from([np.uint8, np.int16, np.int32, np.int64, np.complex128])
FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16]


def random_array(shape, dtype, seed=0):
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return random_bytes(count + 16, seed)[:count].view(dtype).reshape(shape)


def same_views(data, array, tensor):
    key = data.draw(arrays.basic_indices(array.shape, allow_newaxis=False))
    key = key if isinstance(key, tuple) else (key,)
    # With an ellipsis NumPy gives a view even of one element.
    array, tensor = array[key if ... in key else (*key, ...)], tensor[key]
    order = data.draw(st.permutations(range(array.ndim)))
    return array.transpose(order), tensor.permute(order)


@generated
@given(SHAPES, WIDTHS, st.data())
def test_views_of_views_hold_what_numpy_s_do(device, shape, dtype, data):
    array = random_array(shape, dtype)
    array, tensor = same_views(data, *same_views(data, array, on_device(array, device)))
    assert tensor.shape == array.shape
    assert tensor.is_contiguous == array.flags.c_contiguous
    assert tensor.tobytes() == array.tobytes()


@generated
@given(SHAPES, WIDTHS, st.sampled_from(["cpu", "sim:1", None]), st.data())
def test_a_copy_into_a_view_changes_nothing_else(device, shape, dtype, source_device, data):
    whole = random_array(shape, dtype)
    tensor = on_device(whole, device)
    part, view = same_views(data, whole, tensor)
    source = random_array(part.shape[::-1], dtype, seed=1)
    part[...] = source.T
    reverse = range(source.ndim)[::-1]
    tb.copy(view, on_device(source, source_device or device).permute(reverse))
    assert tensor.tobytes() == whole.tobytes()


@generated
@given(SHAPES, st.data())
def test_reshape_succeeds_exactly_when_numpy_needs_no_copy(shape, data):
    array = random_array(shape, np.int32)
    array, tensor = same_views(data, array, tb.as_tensor(array))
    factors = [factor for factor in range(1, 7) if array.size % factor == 0]
    wanted = data.draw(st.permutations([data.draw(st.sampled_from(factors)), -1, 1]))
    expected = array.reshape(wanted)
    if array.size == 0 or np.shares_memory(expected, array):
        np.testing.assert_array_equal(np.asarray(tensor.reshape(wanted)), expected, strict=True)
    else:
        with pytest.raises(tb.Error, match="reshape"):
            tensor.reshape(wanted)


def assert_casts_as_numpy(source, dtype, device):
    with np.errstate(all="ignore"):
        expected = source.astype(np.float32).astype(dtype)
        is_nan = np.isnan(expected)
        result = tb.empty(source.shape, dtype, device)
        tb.copy(result, on_device(source, device), cast=True)
        actual = to_numpy(result)
        assert np.isnan(actual[is_nan]).all()
    assert actual[~is_nan].tobytes() == expected[~is_nan].tobytes()


@pytest.mark.parametrize("source", FLOATS[1:])
@pytest.mark.parametrize("dtype", FLOATS)
def test_every_16_bit_float_casts_as_in_numpy(device, source, dtype):
    assert_casts_as_numpy(np.arange(2**16, dtype=np.uint16).view(source), dtype, device)


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_float32_rounds_to_even_at_and_beside_every_tie(device, dtype):
    with np.errstate(all="ignore"):
        values = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float64)
        ties = ((values[:-1] + values[1:]) / 2).astype(np.float32).view(np.uint32)
    assert_casts_as_numpy(np.stack([ties - 1, ties, ties + 1]).view(np.float32), dtype, device)


@generated
@given(arrays.arrays(np.float32, SHAPES), st.sampled_from(FLOATS[1:]))
def test_generated_floats_cast_as_in_numpy(device, source, dtype):
    assert_casts_as_numpy(source, dtype, device)


def test_a_copy_never_casts_unasked():
    destination = np.zeros(2, np.float16)
    with pytest.raises(tb.InvalidArgument, match="cast"):
        tb.copy(destination, np.ones(2, np.float32))
    assert not destination.any()
