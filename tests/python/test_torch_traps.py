"""The PyTorch tensors whose own DLPack export fails, or gives the wrong values."""

import numpy as np
import pytest
import torch

import tensorbus as tb
from support import run_python


def test_a_parameter_is_shared_without_being_detached_first():
    parameter = torch.nn.Parameter(torch.zeros(3))
    assert tb.as_tensor(parameter).address == parameter.data_ptr()
    tb.copy(parameter, np.ones(3, np.float32))
    assert parameter.tolist() == [1, 1, 1] and parameter.requires_grad


def test_an_inference_tensor_is_shared():
    with torch.inference_mode():
        source = torch.arange(3)
    assert tb.as_tensor(source).address == source.data_ptr()


LAZY = {"conjugated": lambda z: z.conj(), "negated": lambda z: z.conj().imag}


@pytest.mark.parametrize("kind", LAZY)
def test_a_lazy_view_is_resolved_where_it_is_copied(bus, kind):
    values = np.array([1 + 2j, 3 - 4j], np.complex64)
    view, expected = LAZY[kind](torch.from_numpy(values)), LAZY[kind](values)
    bus.publish("m", {"w": view})
    tb.copy(result := np.empty_like(expected), view)
    assert bus.open("m")["w"].tobytes() == result.tobytes() == expected.tobytes()


@pytest.mark.parametrize("kind", LAZY)
def test_a_lazy_view_is_refused_where_it_is_shared_or_written(bus, kind):
    view = LAZY[kind](torch.from_dlpack(tb.empty(2, "complex64")))
    bus.publish("m", {"w": view})
    for use in (
        lambda: tb.as_tensor(view),
        lambda: tb.copy(view, view.clone()),
        lambda: bus.publish("m", {"w": view}, copy=False),
        lambda: bus.open("m").read_into({"w": view}),
    ):
        with pytest.raises(tb.Unsupported, match="resolve_neg"):
            use()


def shrunk(to_bytes):
    view = torch.ones(8)[2:]
    view.untyped_storage().resize_(to_bytes)
    return view


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *arguments):
        raise NotImplementedError


HOLLOW = {
    "meta device": lambda: torch.empty(2, device="meta"),
    "to_dense": lambda: torch.eye(2).to_sparse(),
    "quantized": lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
    "nested": lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]),
    "freed: it has 0 bytes": lambda: shrunk(0),
    "freed: it has 28 bytes": lambda: shrunk(28),
    "Wrapper has no memory": lambda: torch.Tensor._make_wrapper_subclass(Wrapper, (2,)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cause", HOLLOW)
def test_a_tensor_with_no_plain_memory_is_refused(bus, cause):
    tensors = {"w": HOLLOW[cause]()}
    with pytest.raises(tb.Error, match=f'publish "m": tensor "w": .*{cause}'):
        bus.publish("m", tensors)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cause", [*HOLLOW, *LAZY])
def test_a_later_destination_is_refused_as_the_first_would_be(bus, cause):
    bad = HOLLOW[cause]() if cause in HOLLOW else LAZY[cause](torch.ones(6, dtype=torch.complex64))
    bus.publish("m", {"first": torch.ones(6), "w": torch.ones(6)})
    with pytest.raises(tb.Error, match=f'tensor "w": .*{cause}'):
        bus.open("m").read_into({"first": (first := torch.zeros(6)), "w": bad})
    assert not first.any()


def test_a_dtensor_is_refused_and_its_remedy_works():
    printed = run_python(
        """
        import torch
        import torch.distributed as distributed
        from torch.distributed.tensor import DTensor, Shard, init_device_mesh
        from torch.testing._internal.distributed.fake_pg import FakeStore
        import tensorbus as tb
        distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
        sharded = DTensor.from_local(torch.ones(2), init_device_mesh("cpu", (2,)), [Shard(0)])
        try:
            tb.as_tensor(sharded)
        except tb.Unsupported as error:
            print("to_local" in str(error), tb.as_tensor(sharded.to_local()).shape)
        distributed.destroy_process_group()
        """,
        quiet=False,
    )
    assert printed == "True (2,)"


def test_a_tensor_whose_storage_is_freed_later_is_not_read():
    source = torch.ones(1024)
    view = tb.as_tensor(source)[1:]
    source.untyped_storage().resize_(0)
    for use in (view.tobytes, view.__dlpack__, lambda: tb.copy(view, np.ones(1023, np.float32))):
        with pytest.raises(tb.InvalidArgument, match="resized"):
            use()


def test_negative_strides_never_reach_torch():
    with pytest.raises(BufferError, match="negative"):
        torch.from_dlpack(tb.empty(4, "float32")[::-1])


def test_shared_memory_is_still_known_after_a_trip_through_torch(bus):
    tensor = torch.from_dlpack(tb.empty(4, "int32")).zero_()
    bus.publish("m", {"w": tensor[1:]}, copy=False)
    snapshot = bus.open("m")
    tensor += 5
    assert np.asarray(snapshot["w"]).tolist() == [5, 5, 5]
