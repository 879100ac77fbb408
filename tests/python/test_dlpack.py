"""The DLPack protocol in both directions, with streams that really run late."""

import ctypes
import threading

import numpy as np
import pytest

import tensorbus as tb
from support import on_device

VERSIONED = {"max_version": (1, 3)}
READ_ONLY, COPIED = 1, 2
SOURCE = np.arange(6, dtype=np.int16).reshape(2, 3)


def flags_of(capsule):
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    # After the version, the context and the deleter.
    return ctypes.c_uint64.from_address(pointer_of(capsule, b"dltensor_versioned") + 24).value


class Producer:
    """Another library's array, which notes what it is asked for."""

    def __init__(self, array):
        self.array = array
        self.requests = []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        self.requests.append(options)
        return self.array.__dlpack__(**options)


class LegacyProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


@pytest.mark.parametrize("kind", [Producer, LegacyProducer])
def test_a_producer_s_memory_is_shared_with_its_strides(kind):
    view = SOURCE.T[::-1, 1:]
    tensor = tb.as_tensor(kind(view))
    assert (tensor.address, tensor.tobytes()) == (view.ctypes.data, view.tobytes())


def test_a_producer_s_read_only_flag_is_kept():
    assert not tb.as_tensor(Producer(np.frombuffer(b"ab", np.uint8))).writable


def test_a_producer_s_refusal_is_passed_on():
    with pytest.raises(tb.Unsupported, match="Producer cannot be exported"):
        tb.as_tensor(Producer(np.zeros(1, "datetime64[s]")))


def test_a_capsule_is_consumed_once():
    capsule = SOURCE.__dlpack__()
    assert tb.as_tensor(capsule).tobytes() == SOURCE.tobytes()
    assert '"used_dltensor"' in repr(capsule)
    with pytest.raises(tb.InvalidArgument, match="consumed"):
        tb.as_tensor(capsule)


@pytest.mark.parametrize(
    ("max_version", "name"),
    [(None, "dltensor"), ((0, 8), "dltensor"), ((1, 0), "dltensor_versioned")],
)
def test_the_consumer_chooses_the_kind_of_capsule_even_for_read_only_memory(max_version, name):
    assert f'"{name}"' in repr(tb.as_tensor(b"ab").__dlpack__(max_version=max_version))


def test_flags_say_read_only_and_copied():
    tensor = tb.as_tensor(b"ab")
    assert flags_of(tensor.__dlpack__(**VERSIONED, copy=False)) == READ_ONLY
    assert flags_of(tensor.__dlpack__(**VERSIONED, copy=True)) == COPIED


def test_negative_strides_are_exported_only_as_a_copy():
    backwards = tb.as_tensor(SOURCE)[::-1]
    with pytest.raises(BufferError, match="negative"):
        np.from_dlpack(backwards)
    assert np.from_dlpack(backwards, copy=True).tolist() == SOURCE[::-1].tolist()


def test_a_consumer_can_ask_for_device_memory_on_the_host(accelerator):
    tensor = on_device(SOURCE, accelerator)
    assert np.from_dlpack(tensor, device="cpu").tolist() == SOURCE.tolist()
    assert flags_of(tensor.__dlpack__(**VERSIONED, dl_device=(1, 0))) == COPIED
    with pytest.raises(BufferError, match="needs a copy"):
        np.from_dlpack(tensor, device="cpu", copy=False)


def test_an_unknown_device_is_a_buffer_error():
    with pytest.raises(BufferError, match="99"):
        tb.as_tensor(SOURCE).__dlpack__(dl_device=(99, 0))


def test_a_padded_dtype_needs_the_versioned_protocol():
    with pytest.raises(BufferError):
        tb.empty(2, "int4_padded").__dlpack__()


def test_a_producer_is_told_the_stream_by_the_protocol_s_numbers(accelerator):
    producer, stream = Producer(on_device(SOURCE, accelerator)), tb.Stream.create(accelerator)
    for argument in (None, 0, stream, stream.handle):
        assert tb.as_tensor(producer, stream=argument).tobytes() == SOURCE.tobytes()
    default = 1 if accelerator == "cuda:0" else 0
    asked = [request["stream"] for request in producer.requests]
    assert asked == [default, default, stream.handle, stream.handle]


def test_a_host_producer_is_told_no_stream():
    producer = Producer(SOURCE)
    tb.as_tensor(producer, stream=tb.Stream.create("sim:0"))
    assert producer.requests == [VERSIONED]


@pytest.mark.gpu
def test_cuda_s_special_stream_numbers():
    tensor = on_device(SOURCE, "cuda:0")
    assert tensor.__dlpack_device__() == (2, 0)
    for stream in (None, -1, 1, 2):
        assert tb.as_tensor(tensor.__dlpack__(stream=stream)).tobytes() == SOURCE.tobytes()
    with pytest.raises(tb.InvalidArgument, match="forbids stream 0"):
        tensor.__dlpack__(stream=0)


@pytest.fixture
def zeros():
    return on_device(np.zeros(64, np.uint8), "sim:0")


def test_a_consumer_s_stream_waits_for_the_producer_s(sim, zeros):
    producing, consuming, idle = (tb.Stream.create("sim:0") for _ in range(3))
    ordered, unordered = zeros.copy_to("sim:0"), zeros.copy_to("sim:0")

    def queue_read(destination, stream):
        sim.copy(0, destination.address, zeros.address, 64, sim.DEVICE_TO_DEVICE, stream.handle)

    with sim.held(0, producing.handle):
        sim.fill(0, zeros.address, 7, 64, producing.handle)
        tensor = tb.as_tensor(Producer(zeros), stream=producing)
        capsules = [tensor.__dlpack__(stream=consuming.handle), tensor.__dlpack__(stream=-1)]
        queue_read(ordered, consuming)
        queue_read(unordered, idle)
        idle.synchronize()
    consuming.synchronize()
    del capsules
    assert (ordered.tobytes(), unordered.tobytes()) == (b"\7" * 64, bytes(64))


def read_by_copy(tensor, stream, bus):
    tb.copy(result := bytearray(64), tensor, stream=stream)
    return bytes(result)


def read_by_publishing(tensor, stream, bus):
    bus.publish("m", {"w": tensor}, stream=stream)
    return bus.open("m")["w"].tobytes()


@pytest.mark.parametrize(
    "read",
    [
        read_by_copy,
        read_by_publishing,
        lambda tensor, stream, bus: read_by_publishing(tensor, None, bus),
        lambda tensor, stream, bus: tensor.tobytes(stream),
        lambda tensor, stream, bus: tensor.copy_to("cpu", stream).tobytes(),
        lambda tensor, stream, bus: tb.as_tensor(Producer(tensor), stream).tobytes(),
    ],
)
def test_a_read_waits_for_the_stream_without_the_gil(bus, sim, zeros, read):
    stream = tb.Stream.create("sim:0")
    # The delay only gives a read that does not wait the time to go wrong.
    release = threading.Timer(0.1, sim.release, [sim.hold(0, stream.handle)])
    sim.fill(0, zeros.address, 7, 64, stream.handle)
    release.start()
    try:
        assert read(zeros, stream.handle, bus) == b"\7" * 64
    finally:
        release.join()
