"""What each rank does to train with DDP and FSDP2, and to compute with DTensors.

Under torchrun it does all three, on the device that its argument names.
"""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

from support_torch_collectives import place, same, terms, total


def network(device, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(
        nn.Linear(9, 65), nn.Tanh(), nn.Linear(65, 600), nn.Tanh(), nn.Linear(600, 3)
    ).to(device)


def mesh_of(device, *shape, names=None):
    return init_device_mesh(torch.device(device).type, shape, mesh_dim_names=names)


def ddp(device, **options):
    # The seeds differ, so that rank 0's weights must be broadcast.
    return DistributedDataParallel(network(device, dist.get_rank()), bucket_cap_mb=0.01, **options)


def ddp_with_a_hook(device):
    model = ddp(device, find_unused_parameters=True, gradient_as_bucket_view=True)
    model.register_comm_hook(None, allreduce_hook)
    return model


def fsdp(device, mesh=None):
    model, mesh = network(device), mesh or mesh_of(device, dist.get_world_size())
    for layer in model[::2]:
        fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def hybrid_fsdp(device):
    return fsdp(device, mesh_of(device, 2, dist.get_world_size() // 2, names=("copy", "shard")))


def losses(model, device, learns_from):
    """This rank's losses, as the model learns from the batches of those ranks."""
    rank, size = place()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    generator, found = torch.Generator().manual_seed(1), []
    for _ in range(5):
        inputs = torch.randn(size, 16, 9, generator=generator).to(device)[learns_from]
        each = (model(inputs) - inputs[..., :3]).square().mean((1, 2))
        found.append(each[learns_from.index(rank)].item())
        optimizer.zero_grad()
        each.mean().backward()
        optimizer.step()
    return found


def training(device):
    """Checks each way's losses against one process's that has all the data, and gives them."""
    rank, size = place()
    alone = losses(network(device), device, list(range(size)))
    ways = (ddp, ddp_with_a_hook, fsdp, hybrid_fsdp)
    found = {way.__name__: losses(way(device), device, [rank]) for way in ways}
    torch.testing.assert_close(found, dict.fromkeys(found, alone), rtol=1e-4, atol=0)
    return found


def compiled_training(device):
    rank, _ = place()
    # Dynamo refuses buckets as small as ddp's.
    model = DistributedDataParallel(network(device, rank))
    found = losses(torch.compile(model, backend="aot_eager"), device, [rank])
    torch.testing.assert_close(found, losses(ddp(device), device, [rank]), rtol=1e-4, atol=0)


def dtensors(device):
    rank, size = place()
    mesh, rows = mesh_of(device, size), terms(device, 7, 10)
    placements = (Shard(0), Shard(1), Replicate())
    for first in placements:
        x = distribute_tensor(rows[rank].clone(), mesh, [first])
        summed = DTensor.from_local(rows[rank].clone(), mesh, [Partial()])
        same(summed.redistribute(mesh, [first]).full_tensor(), total(rows))
        for second in placements:
            same(x.redistribute(mesh, [second]).full_tensor(), rows[0])
    x = distribute_tensor(rows[0].clone(), mesh_of(device, size // 2, 2), [Shard(0), Shard(1)])
    same((x @ x.T).full_tensor(), rows[0] @ rows[0].T)


if __name__ == "__main__":
    if sys.argv[1] != "cpu":
        torch.cuda.set_device(sys.argv[1])
    # The second time, the launcher's store still holds what the first wrote.
    for check in (training, dtensors):
        dist.init_process_group("tensorbus")
        check(sys.argv[1])
        print(f"rank {dist.get_rank()} passed {check.__name__}\n", end="", flush=True)
        dist.destroy_process_group()
