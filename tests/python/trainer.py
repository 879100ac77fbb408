"""What a trainer's rank does. It is apart from support_sync.py so that no child imports pytest."""

import numpy as np

import tensorbus as tb
from payloads import on

ROWS, COLUMNS = 24, 1001


def row_shard(rank, ranks, value, device="cpu"):
    layout = tb.Layout(tb.Mesh(range(ranks)), [tb.Shard(0)])
    local = np.full(layout.local_shape((ROWS, COLUMNS), rank), value, np.uint8)
    return tb.Sharded(on(device, local), (ROWS, COLUMNS), layout, rank)


def publish_part(bus, rank, ranks, step, value=None, device="cpu", **options):
    shard = row_shard(rank, ranks, step % 256 if value is None else value, device)
    return bus.publish("policy", {"w": shard}, part=rank, parts=ranks, step=step, **options)
