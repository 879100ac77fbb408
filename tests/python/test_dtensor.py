"""DTensors are taken as they are."""

import itertools
import sys

import numpy as np
import pytest

import tensorbus as tb
from support_layouts import local_of, on
from support_reshard import in_processes

pytest_plugins = ["spawning"]
torch = pytest.importorskip("torch")
dtensor = pytest.importorskip("torch.distributed.tensor")


@pytest.fixture
def become():
    """Makes this process one rank of six, in a process group that sends nothing."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def leave():
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()

    def become(rank):
        leave()
        torch.distributed.init_process_group("fake", store=FakeStore(), rank=rank, world_size=6)

    hook = sys.excepthook
    yield become
    leave()
    sys.excepthook = hook


def distribute(array, mesh, placements):
    return dtensor.distribute_tensor(torch.tensor(array), mesh, placements, src_data_rank=None)


@pytest.mark.parametrize("rank", range(6))
def test_local_shards_are_those_of_pytorch(become, rank):
    become(rank)
    strided = dtensor.placement_types._StridedShard
    kinds = [dtensor.Shard(0), dtensor.Shard(1), dtensor.Replicate(), strided(0, split_factor=2)]
    rng = np.random.default_rng(0)
    for ranks in ([0, 1, 2, 3], [[0, 1], [2, 3], [4, 5]], [[0, 2, 4], [1, 3, 5]]):
        mesh = dtensor.DeviceMesh("cpu", ranks)
        for placements in list(itertools.product(kinds, repeat=mesh.ndim)) * 2:
            # With these placements, FSDP2 and distribute_tensor split uneven lengths differently.
            is_fsdp2 = placements == (kinds[3], kinds[0])
            array = rng.standard_normal(rng.integers(1, 14, 2) * (2 if is_fsdp2 else 1))
            tensor = distribute(array, mesh, placements)
            sharded = tb.as_sharded(tensor)
            assert (sharded.global_shape, sharded.rank) == (array.shape, rank)
            if mesh.get_coordinate() is None:
                assert sharded.local is None
                continue
            assert np.array_equal(sharded.local, local_of(array, sharded.layout, rank)), placements
            assert sharded.local.shape == sharded.layout.local_shape(array.shape, rank)
            assert sharded.local.data_ptr() == tensor.to_local().data_ptr()


@pytest.mark.parametrize("rows", [12, 9, 7, 2])
def test_fsdp2_over_tensor_parallel_holds_what_its_layout_says(become, rows):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    for rank in range(6):
        become(rank)
        mesh = dtensor.init_device_mesh("cpu", (3, 2), mesh_dim_names=("data", "tensor"))
        layer = torch.nn.Linear(4, rows)
        whole = {name: value.numpy().copy() for name, value in layer.state_dict().items()}
        parallelize_module(layer, mesh["tensor"], ColwiseParallel(), src_data_rank=None)
        for name, value in fully_shard(layer, mesh=mesh["data"]).state_dict().items():
            sharded = tb.as_sharded(value)
            assert np.array_equal(sharded.local, local_of(whole[name], sharded.layout, rank))


def test_partial_placements_keep_their_reductions_and_their_subclasses_are_refused(become):
    become(0)
    mesh = dtensor.DeviceMesh("cpu", [0, 1])

    def layout_of(placement):
        return tb.as_sharded(dtensor.DTensor.from_local(torch.ones(2), mesh, [placement])).layout

    for theirs, ours in {"sum": "sum", "avg": "avg", "max": "max", "product": "prod"}.items():
        assert layout_of(dtensor.Partial(theirs)) == on([0, 1], tb.Partial(ours))
    with pytest.raises(tb.Unsupported, match="redistribute it first"):
        layout_of(type("Masked", (dtensor.Partial,), {})())


def test_dtensors_are_sources_and_destinations(become, bus):
    become(0)
    mesh, array = dtensor.DeviceMesh("cpu", [0]), np.arange(6.0).reshape(2, 3)
    source = distribute(array, mesh, [dtensor.Shard(0)])
    parameter = torch.nn.Parameter(distribute(array * 0, mesh, [dtensor.Shard(1)]))
    with bus.join("job", 0, 1) as group:
        tb.reshard(group, {"w": source}, {"w": parameter})
        kept = tb.reshard(group, source, on([0], tb.Shard(0))).local
    assert np.array_equal(parameter.to_local().detach(), array)
    assert kept.address == source.to_local().data_ptr()
    source._local_tensor.untyped_storage().resize_(0)
    with pytest.raises(tb.InvalidArgument, match="resized"):
        kept.tobytes()


@pytest.mark.full
def test_reshard_agrees_with_redistribute_on_gloo(spawn, tmp_path):
    def body(group):
        store = f"file://{tmp_path}/store"
        torch.distributed.init_process_group("gloo", store, rank=group.rank, world_size=4)
        mesh = dtensor.init_device_mesh("cpu", (2, 2))
        kinds = [dtensor.Shard(0), dtensor.Shard(1), dtensor.Replicate()]
        torch.manual_seed(group.rank)
        terms = torch.randint(99, (5, 7)).float()
        partial = dtensor.DTensor.from_local(terms, mesh, [dtensor.Partial()] * 2)
        tensors = [partial.redistribute(mesh, each) for each in itertools.product(kinds, repeat=2)]
        mixed = partial.redistribute(mesh, [dtensor.Partial(), dtensor.Shard(1)])
        for source, expected in itertools.product([partial, mixed, *tensors], tensors):
            to = torch.zeros_like(expected)
            tb.reshard(group, source, to)
            assert torch.equal(to.to_local(), expected.to_local()), (source, expected)
        torch.distributed.destroy_process_group()

    in_processes([spawn() for _ in range(4)], body)
