"""Global arrays that are published in shards, and destinations for them."""

import numpy as np

import tensorbus as tb
from payloads import on as on_device
from support_layouts import local_of, on

ROWS = on([0, 1, 2, 3], tb.Shard(0))
COLUMNS = on([0, 1], tb.Shard(1))
UNTOUCHED = 77


def publish(bus, arrays, layout=ROWS, device="cpu", ranks=None, **options):
    """Each rank of the layout publishes its part of the global arrays."""
    ranks = layout.mesh.ranks if ranks is None else ranks
    for part, rank in enumerate(ranks):
        shards = {
            name: tb.Sharded(
                on_device(device, local_of(array, layout, rank)), array.shape, layout, rank
            )
            for name, array in arrays.items()
        }
        bus.publish("policy", shards, part=part, parts=len(ranks), step=0, **options)
    return bus.open("policy")


def blank(shape, layout, rank, device="cpu", dtype="float32"):
    local = layout.local_shape(shape, rank)
    memory = None if local is None else on_device(device, np.full(local, UNTOUCHED, dtype))
    return tb.Sharded(memory, shape, layout, rank)


def assert_same(tensor, expected):
    assert (tensor.shape, tensor.tobytes()) == (expected.shape, expected.tobytes())
