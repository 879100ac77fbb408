"""Weight sync with PyTorch's DTensors, state dicts, streams and graphs."""

import contextlib

import pytest
import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.testing._internal.distributed.fake_pg import FakeStore

import tensorbus as tb
from support_layouts import on

pytest_plugins = ["spawning"]

#: About 50 ms of a GPU's clock.
SLOW = 100_000_000
COLUMNS = on([0, 1], tb.Shard(1))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def torch_device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return request.param


@contextlib.contextmanager
def as_rank(rank, size, device):
    """This process plays one rank after another. Nothing here needs their collectives."""
    distributed.init_process_group("fake", store=FakeStore(), rank=rank, world_size=size)
    try:
        yield init_device_mesh(device, (size,))
    finally:
        distributed.destroy_process_group()


def small_model(device):
    """Its rows do not divide by 4, one rank's bias is empty, and it has a tie and buffers."""
    torch.manual_seed(0)
    layers = [torch.nn.Embedding(10, 6), torch.nn.Linear(6, 5), torch.nn.BatchNorm1d(5)]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(6, 10, bias=False))
    model[3].weight = model[0].weight
    return model.to(device)


def test_an_fsdp2_state_dict_fills_dtensors_as_they_are(bus, torch_device):
    expected = small_model(torch_device).state_dict()
    for rank in range(4):
        with as_rank(rank, 4, torch_device) as mesh:
            state = fully_shard(small_model(torch_device), mesh=mesh).state_dict()
            version = bus.publish("policy", state, part=rank, parts=4, step=1)
    assert version == 1
    for rank in (0, 1):
        with as_rank(rank, 2, torch_device) as mesh:
            into = {name: torch.full_like(value, 7) for name, value in expected.items()}
            for name in ("0.weight", "1.weight"):
                half = into[name].to(torch.bfloat16)
                shard = distribute_tensor(half, mesh, [Shard(1)], src_data_rank=None)
                into[name] = torch.nn.Parameter(shard)
            bus.open("policy").read_into(into, cast=True)
            for name, value in expected.items():
                if name in ("0.weight", "1.weight"):
                    assert into[name].to_local().equal(value.bfloat16().chunk(2, 1)[rank])
                else:
                    assert into[name].equal(value), name


def test_a_dict_exports_only_one_tensor_and_follows_the_others_to_new_memory(
    bus, torch_device, monkeypatch
):
    whole = torch.arange(24.0, device=torch_device).reshape(4, 6)
    bus.publish("policy", {"row": whole[:1], "tied": whole[:1]} | dict.fromkeys("abc", whole))
    row, fused = torch.zeros_like(whole)[::4], whole.new_zeros(6, 8)
    parameter = torch.nn.Parameter(torch.zeros_like(whole))
    into = {"row": row, "tied": row, "a": parameter, "b": fused[:, :4].T}
    into["c"] = tb.Sharded(fused[:3, 4:].T, (4, 6), COLUMNS, 1)
    exports, export = [], torch.Tensor.__dlpack__
    monkeypatch.setattr(
        torch.Tensor, "__dlpack__", lambda *self, **how: exports.append(1) or export(*self, **how)
    )
    bus.open("policy").read_into(into)
    assert len(exports) == 1 or not hasattr(torch.Tensor, "__dlpack_c_exchange_api__")
    assert row.equal(whole[:1]) and parameter.equal(whole)
    assert into["b"].equal(whole) and into["c"].local.equal(whole[:, 3:])
    earlier, parameter.data = parameter.data.zero_(), torch.zeros_like(whole)
    bus.open("policy").read_into(into)
    assert parameter.equal(whole) and not earlier.any()


@pytest.mark.gpu
@pytest.mark.parametrize("names_another", [False, True])
def test_every_tensor_of_a_dict_is_written_after_the_current_streams_work(bus, names_another):
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    bus.publish("policy", {name: torch.ones(1024, device="cuda") for name in "ab"})
    into = {name: torch.zeros(1024, device="cuda") for name in "ab"}
    snapshot, stream = bus.open("policy"), torch.cuda.Stream() if names_another else None
    for delay in (0, SLOW):  # The first read makes the plan.
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(delay)
            into["b"].fill_(-1)
            snapshot.read_into(into, stream=stream)
        torch.cuda.synchronize()
        assert into["b"].eq(1).all()


def test_destinations_notice_that_pytorch_has_freed_their_memory(bus):
    bus.publish("policy", {"w": torch.ones(1024)})
    for wrap in (lambda tensor: tensor, tb.as_tensor):
        parameter = torch.zeros(1024)
        kept = tb.Destinations({"w": wrap(parameter)})
        bus.open("policy").read_into(kept)
        assert parameter.equal(torch.ones(1024))
        parameter.untyped_storage().resize_(0)
        with pytest.raises(tb.InvalidArgument, match="resized the storage"):
            bus.open("policy").read_into(kept)


def publish_from_cuda(me, rank, step, copy):
    """The fill is still queued, on a stream of its own, when it is published."""
    if not hasattr(me, "rows"):
        me.rows, me.stream = torch.zeros(512, 1024, device="cuda"), torch.cuda.Stream()
        torch.cuda.synchronize()
    with torch.cuda.stream(me.stream):
        torch.cuda._sleep(SLOW)
        me.rows.fill_(10 * step + rank)
        layout = tb.Layout(tb.Mesh([0, 1]), [tb.Shard(0)])
        shard = tb.Sharded(me.rows, (1024, 1024), layout, rank)
        me.bus.publish("policy", {"w": shard}, copy=copy, part=rank, parts=2, step=step)
    if not copy:
        me.bus.remove("policy", after_readers=1, timeout=60)


@pytest.mark.gpu
@pytest.mark.parametrize("copy", [True, False])
def test_a_captured_graph_replays_on_each_update_from_other_processes(bus, spawn, copy):
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    weight = torch.zeros(1024, 512, dtype=torch.bfloat16, device="cuda")
    kept = tb.Destinations({"w": tb.Sharded(weight, (1024, 1024), COLUMNS, 1)})
    output, graph, stream = weight + 1, torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        torch.add(weight, 1, out=output)
    ranks = [spawn(), spawn()]
    for step in (1, 2, 3):
        for rank, child in enumerate(ranks):
            child.start(publish_from_cuda, rank, step, copy)
        with torch.cuda.stream(stream):
            with bus.open("policy", newer_than=step - 1, timeout=60) as snapshot:
                # The read must follow this stream, which was not current when `kept` was made.
                torch.cuda._sleep(SLOW)
                weight.fill_(-1)
                snapshot.read_into(kept, cast=True)
            graph.replay()
            found = [half.unique().tolist() for half in output.chunk(2)]
        assert found == [[10 * step + 1], [10 * step + 2]]
        for child in ranks:
            child.result()
