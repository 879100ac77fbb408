"""Reads a PyTorch DTensor's local tensor and layout."""

import itertools
import operator
import sys
import weakref
from dataclasses import replace
from typing import Any

from ._errors import Unsupported
from ._layout import Layout, Mesh
from ._placements import Partial, Placement, Replicate, Shard

_REDUCTIONS = {"product": "prod", "band": "bitwise_and", "bor": "bitwise_or", "bxor": "bitwise_xor"}

# A model's many parameters have a few layouts. A strong key would keep a mesh's process groups.
_layouts: weakref.WeakKeyDictionary[Any, dict[object, Layout]] = weakref.WeakKeyDictionary()


def is_dtensor(value: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def unpack(tensor: Any) -> tuple[object, tuple[int, ...], Layout, int]:
    """The arguments of a Sharded. Its ranks are those of the default process group."""
    layout, shape, rank = _layout_of(tensor), tuple(tensor.shape), tensor.device_mesh.get_rank()
    if layout.mesh.coordinates(rank) is None:
        return None, shape, layout, rank
    with sys.modules["torch"].no_grad():
        local = tensor.to_local()
        if type(local).__name__ == "AsyncCollectiveTensor":
            local = local.wait()
        # PyTorch gives some empty shards the shape (0,).
        if local.numel() == 0 and 0 in (expected := layout.local_shape(shape, rank) or ()):
            local = local.reshape(expected)
    return local, shape, layout, rank


def _layout_of(tensor: Any) -> Layout:
    mesh, placements = tensor.device_mesh, tensor.placements
    order = getattr(tensor._spec, "shard_order", None) or ()
    strides_mean_order = getattr(tensor._spec, "use_strided_shard_as_shard_order", True)
    known = _layouts.setdefault(mesh, {})
    # A subclass of a placement may compare equal to it.
    key = (placements, tuple(map(type, placements)), order, strides_mean_order)
    if key not in known:
        turns = _turns(order)
        converted = [_convert(each, turns.get(axis, 0)) for axis, each in enumerate(placements)]
        ranks = Mesh(mesh.mesh)
        if strides_mean_order:
            converted = _strides_as_order(converted, ranks.shape)
        known[key] = Layout(ranks, converted)
    return known[key]


def _turns(shard_order: Any) -> dict[int, int]:
    """When each mesh axis splits its dimension, where that is not from left to right."""
    orders = (list(entry.mesh_dims) for entry in shard_order)
    return {axis: turn for axes in orders if axes != sorted(axes) for turn, axis in enumerate(axes)}


def _strides_as_order(placements: list[Placement], lengths: tuple[int, ...]) -> list[Placement]:
    """FSDP2 gives a split factor to say that later axes, with that many ranks, split first.

    For uneven lengths, that is not quite the strided shard that the placement describes.
    """
    shards = {axis: each for axis, each in enumerate(placements) if isinstance(each, Shard)}
    if all(shard.split_factor == 1 for shard in shards.values()):
        return placements
    orders: dict[int, list[int]] = {}
    for axis, shard in reversed(shards.items()):
        order = orders.setdefault(shard.dimension, [])
        factors = list(
            itertools.accumulate((lengths[each] for each in order), operator.mul, initial=1)
        )
        if shard.split_factor not in factors:
            return placements
        order.insert(factors.index(shard.split_factor), axis)
    return [
        replace(each, split_factor=1, order=orders[each.dimension].index(axis))
        if isinstance(each, Shard)
        else each
        for axis, each in enumerate(placements)
    ]


def _convert(placement: Any, order: int) -> Placement:
    # By the exact type, because subclasses such as _MaskPartial mean something else.
    kinds = sys.modules["torch.distributed.tensor.placement_types"]
    if type(placement) is kinds.Shard:
        return Shard(placement.dim, order=order)
    if type(placement) is getattr(kinds, "_StridedShard", None):
        return Shard(placement.dim, split_factor=placement.split_factor, order=order)
    if type(placement) is kinds.Replicate:
        return Replicate()
    if type(placement) is kinds.Partial:
        return Partial(_REDUCTIONS.get(placement.reduce_op, placement.reduce_op))
    raise Unsupported(f"the DTensor's placement {placement!r} has no layout; redistribute it first")
