"""JAX, CuPy and Paddle as producers and consumers."""

import ml_dtypes
import numpy as np
import pytest

import tensorbus as tb
from support import on_device, random_bytes

pytestmark = pytest.mark.full

VALUES = np.arange(12, dtype=np.float32).reshape(3, 4)
SLOW_FILL = """
extern "C" __global__ void slow_fill(int* destination, int value) {
  for (long long start = clock64(); clock64() - start < 200000000;) {}
  destination[threadIdx.x] = value;
}
"""


@pytest.fixture
def jax(monkeypatch):
    # JAX would otherwise take most of the GPU from the tests that follow.
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pytest.importorskip("jax")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def jax_device(request, jax):
    try:
        return jax.devices(request.param)[0]
    except RuntimeError as error:
        pytest.skip(f"JAX has no {request.param}: {error}")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def paddle():
    return pytest.importorskip("paddle")


@pytest.mark.parametrize("dtype", [np.float32, np.int8, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_jax_publishes_and_reads_a_read_only_snapshot(bus, jax, jax_device, dtype):
    expected = VALUES.astype(dtype)
    source = jax.device_put(expected, jax_device)
    assert tb.as_tensor(source).address == source.unsafe_buffer_pointer()
    bus.publish("m", {"w": source})
    tensor = bus.open("m")["w"]
    result = jax.dlpack.from_dlpack(tensor)
    assert (result.unsafe_buffer_pointer(), result.dtype) == (tensor.address, expected.dtype)
    assert np.asarray(result).tobytes() == expected.tobytes()


def test_a_jax_result_is_complete_when_it_is_published(bus, jax, jax_device):
    ones = jax.device_put(np.ones((1024, 1024), np.float32), jax_device)
    for factor in (1, 2, 3):
        bus.publish("m", {"w": ones @ (ones * factor)})
        assert set(memoryview(bus.open("m")["w"].tobytes()).cast("f")) == {1024 * factor}


def test_a_jax_array_is_never_written(jax, jax_device):
    with pytest.raises(tb.PermissionDenied, match="immutable"):
        tb.copy(jax.device_put(VALUES, jax_device), VALUES)


@pytest.mark.parametrize("dtype", ["float32", "int64", "float16", "bfloat16", "bool"])
def test_paddle_publishes_and_reads_a_snapshot(bus, paddle, dtype):
    source = paddle.to_tensor(VALUES).astype(dtype)
    assert tb.as_tensor(source).address == source.data_ptr()
    bus.publish("m", {"w": source})
    tensor = bus.open("m")["w"]
    assert tensor.tobytes() == VALUES.astype(getattr(ml_dtypes, dtype, dtype)).tobytes()
    result = paddle.from_dlpack(tensor)
    assert (result.data_ptr(), result.dtype) == (tensor.address, source.dtype)
    assert result.numpy().tobytes() == tensor.tobytes()


def test_a_paddle_parameter_is_read_into(bus, paddle):
    layer = paddle.nn.Linear(3, 4)
    bus.publish("m", {"weight": VALUES})
    bus.open("m").read_into({"weight": layer.weight})
    assert layer.weight.numpy().tobytes() == VALUES.tobytes()


def test_a_paddle_view_keeps_its_strides_and_offset(paddle):
    view = paddle.to_tensor(VALUES).transpose([1, 0])[1:]
    assert tb.as_tensor(view).tobytes() == VALUES.T[1:].tobytes()


@pytest.mark.gpu
def test_cupy_publishes_and_reads_a_snapshot(bus, cupy):
    bus.publish("m", {"w": cupy.asarray(VALUES).T[1:]})
    tensor = bus.open("m")["w"]
    result = cupy.from_dlpack(tensor)
    assert result.data.ptr == tensor.address
    assert result.get().tolist() == VALUES.T[1:].tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("explicit", [False, True])
def test_publish_waits_for_cupy_s_stream(bus, cupy, explicit):
    slow_fill, source = cupy.RawKernel(SLOW_FILL, "slow_fill"), cupy.empty(32, "int32")
    side = cupy.cuda.Stream(non_blocking=True)
    for value in (1, 2, 3):
        with side:
            slow_fill((1,), (32,), (source, np.int32(value)))
            if not explicit:
                bus.publish("m", {"w": source})
        if explicit:
            bus.publish("m", {"w": source}, stream=side)
        assert bus.open("m")["w"].tobytes() == np.full(32, value, np.int32).tobytes()


@pytest.mark.gpu
def test_managed_memory_is_recognised_and_not_shared(bus, cupy):
    expected = random_bytes(64)
    managed = cupy.ndarray(64, "uint8", cupy.cuda.malloc_managed(64))
    tb.copy(managed, on_device(expected, "cuda:0"))
    for tensor in (tb.as_tensor(managed), tb.from_blob(managed.data.ptr, 64, "uint8")):
        assert (tensor.memory_kind, tensor.device) == ("managed", "cuda:0")
        assert cupy.from_dlpack(tensor).get().tobytes() == expected.tobytes()
    with pytest.raises(tb.Unsupported, match="managed"):
        bus.publish("m", {"w": managed}, copy=False)
