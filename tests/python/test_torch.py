"""tensorbus.torch: state dicts, and modules on shared weights."""

import ctypes

import numpy as np
import pytest
import torch
from torch import nn

import tensorbus as tb
from support import random_bytes
from tensorbus.torch import attach, memory_pool, state_dict, tensors


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 4)
        self.norm = nn.BatchNorm1d(4)
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("scale", torch.rand(4), persistent=False)
        self.register_buffer("absent", None)

    def forward(self, tokens):
        return self.head(self.norm(self.embed(tokens)) * self.scale)


def hollow(kind=Model, *arguments):
    with torch.device("meta"):
        return kind(*arguments).eval()


def shared(bus, values, **options):
    bus.publish("m", values, **options)
    return bus.open("m")


def without(values, *names):
    return {name: value for name, value in values.items() if name not in names}


def test_a_state_dict_has_every_kind_of_tensor(bus):
    values = {
        "scalar": torch.tensor(3),
        "empty": torch.empty(0, 2),
        "transposed": torch.rand(3, 4).bfloat16().T,
        "expanded": torch.arange(3).expand(2, 3),
        "mask": torch.tensor([True, False]),
    }
    torch.testing.assert_close(state_dict(shared(bus, values)), values, rtol=0, atol=0)


def test_only_identical_views_become_one_storage(bus):
    weight = torch.rand(4, 4)
    values = {"a": weight, "b": weight, "turned": weight.T, "bits": weight.view(torch.int32)}
    state = state_dict(shared(bus, values))
    assert state["a"].untyped_storage() is state["b"].untyped_storage()
    torch.testing.assert_close(state, values, rtol=0, atol=0)


@pytest.mark.parametrize("live", [False, True])
def test_a_write_to_a_host_tensor_stays_local(bus, live):
    snapshot = shared(bus, {"w": torch.from_dlpack(tb.empty(4, "int32")).fill_(1)}, copy=not live)
    assert state_dict(snapshot)["w"].add_(1).tolist() == [2] * 4
    assert np.asarray(snapshot["w"]).tolist() == state_dict(bus.open("m"))["w"].tolist() == [1] * 4


def test_a_write_to_a_writable_snapshot_is_shared(bus):
    reader = shared(bus, {"w": torch.ones(2)}, writable=True)
    state_dict(bus.open("m", writable=True))["w"].add_(1)
    assert np.asarray(reader["w"]).tolist() == [2, 2]


def test_a_state_dict_outlives_its_snapshot_and_its_name(bus):
    with shared(bus, {"w": torch.ones(1024)}) as snapshot:
        state = state_dict(snapshot)
    for value in range(2, 5):
        bus.publish("m", {"w": torch.full((1024,), float(value))})
    bus.remove("m")
    assert state["w"].eq(1).all()


def test_packed_fp4_arrives_in_pairs(bus):
    memory = random_bytes(8)
    packed = tb.as_tensor(memory).view("float4_e2m1fn").reshape(2, 8)
    pairs = state_dict(shared(bus, {"w": packed}))["w"]
    assert (pairs.dtype, pairs.shape) == (torch.float4_e2m1fn_x2, (2, 4))
    assert pairs.view(torch.uint8).flatten().tolist() == memory.tolist()


@pytest.mark.parametrize(("dtype", "device"), [("float8_e3m4", "cpu"), ("float32", "sim:0")])
def test_a_tensor_that_torch_cannot_take_is_named(bus, dtype, device):
    with pytest.raises(tb.Unsupported, match='"odd"'):
        state_dict(shared(bus, {"odd": tb.empty(4, dtype, device)}))


def test_tensors_lists_ties_and_non_persistent_buffers():
    model = Model()
    assert set(tensors(model)) == {*model.state_dict(), "scale"}


@pytest.mark.parametrize("left_out", ["", "embed.weight", "head.weight"])
def test_an_attached_module_computes_the_same_and_keeps_its_tie(bus, left_out):
    original, model, tokens = Model().eval(), hollow(), torch.tensor([0, 3])
    attach(model, shared(bus, without(tensors(original), left_out)))
    assert torch.equal(model(tokens), original(tokens))
    assert model.head.weight is model.embed.weight
    assert isinstance(model.head.weight, nn.Parameter) and model.head.weight.requires_grad
    assert set(model.state_dict()) == set(original.state_dict())


def test_attach_makes_no_copy(bus):
    bus.publish("m", tensors(Model()), writable=True)
    snapshot = bus.open("m", writable=True)
    attached = tensors(attach(hollow(), snapshot))
    assert all(attached[name].data_ptr() == snapshot[name].address for name in snapshot)


def test_a_prefix_works_in_either_direction(bus):
    inner = nn.Linear(2, 2)
    outer = nn.ModuleDict({"body": inner})
    part = attach(hollow(nn.Linear, 2, 2), shared(bus, tensors(outer)), prefix="body.")
    whole = nn.ModuleDict({"body": hollow(nn.Linear, 2, 2)})
    attach(whole, shared(bus, tensors(inner)), prefix="body.")
    assert torch.equal(part.weight, inner.weight) and torch.equal(whole.body.weight, inner.weight)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8])
def test_a_parameter_takes_the_snapshot_s_dtype_and_keeps_its_attributes(bus, dtype):
    model = hollow(nn.Linear, 2, 2, False)
    model.weight.output_dim = 0
    attach(model, shared(bus, {"weight": torch.ones(2, 2, dtype=dtype)}))
    assert (model.weight.dtype, model.weight.output_dim) == (dtype, 0)


def test_attach_lists_all_that_is_wrong_and_changes_nothing(bus):
    values = without(tensors(Model()), "embed.weight", "head.weight", "scale")
    model = hollow()
    with pytest.raises(tb.NotFound) as raised:
        attach(model, shared(bus, {**values, "norm.bias": torch.ones(3)}))
    assert str(raised.value).splitlines()[1:] == [
        "  scale: not in the snapshot",
        "  embed.weight = head.weight: not in the snapshot",
        "  norm.bias: [4] in the module, [3] in the snapshot",
    ]
    assert all(tensor.is_meta for tensor in tensors(model).values())


def test_a_wrong_shape_alone_is_an_invalid_argument(bus):
    with pytest.raises(tb.InvalidArgument, match="scale"):
        attach(hollow(), shared(bus, {**tensors(Model()), "scale": torch.ones(1)}))


def test_only_a_non_persistent_buffer_counts_as_filled_by_its_own_memory(bus):
    model = Model()
    scale, values = model.scale, without(tensors(Model()), "scale")
    assert attach(model, shared(bus, values)).scale is scale
    with pytest.raises(tb.NotFound, match="norm.running_var"):
        attach(model, shared(bus, without(values, "norm.running_var")))


def test_a_memory_pool_needs_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(tb.Unsupported, match="no CUDA device"):
        memory_pool()


def test_the_pool_s_allocator_returns_null_instead_of_throwing():
    library = ctypes.CDLL(tb._core.__file__)
    allocate = library.tensorbus_torch_allocate
    allocate.restype = ctypes.c_void_p
    assert allocate(ctypes.c_size_t(1 << 20), 99, None) is None
    assert library.tensorbus_torch_release


@pytest.mark.parametrize(
    "change",
    [lambda w: w + 1, lambda w: -w, lambda w: w.view(torch.int32)],
    ids=["value", "sign of zero", "dtype"],
)
def test_tied_names_that_differ_in_the_snapshot_are_refused(bus, change):
    weight, model = torch.zeros(5, 4), hollow()
    values = {**tensors(Model()), "embed.weight": weight, "head.weight": change(weight)}
    snapshot = shared(bus, values)
    with pytest.raises(tb.InvalidArgument, match=r"embed\.weight = head\.weight: tied"):
        attach(model, snapshot)
    assert all(tensor.is_meta for tensor in tensors(model).values())


def test_equal_copies_fill_a_tie_whatever_their_strides(bus):
    weight = torch.rand(5, 4).fill_diagonal_(torch.nan)
    values = {**tensors(Model()), "embed.weight": weight, "head.weight": weight.T.contiguous().T}
    snapshot = shared(bus, values)
    assert snapshot["embed.weight"].address != snapshot["head.weight"].address
    model = attach(hollow(), snapshot)
    assert model.head.weight is model.embed.weight
    assert model.head.weight.detach().cpu().numpy().tobytes() == weight.numpy().tobytes()


def test_a_plain_attribute_on_the_meta_device_is_unfilled(bus):
    model, snapshot = hollow(), shared(bus, tensors(Model()))
    model.norm.mask = torch.ones(2, device="meta")
    with pytest.raises(tb.NotFound, match=r"norm\.mask: a plain attribute"):
        attach(model, snapshot)
    assert model.embed.weight.is_meta
    model.norm.mask = mask = torch.ones(2)
    assert attach(model, snapshot).norm.mask is mask
