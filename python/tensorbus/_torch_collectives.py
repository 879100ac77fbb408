"""Turns each collective of torch.distributed into calls of a Group.

Each function only prepares, and yields the calls. So `run` can tell an error of this rank alone,
which the others must hear of, from one that they all have.
"""

import contextlib
import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from . import _collectives
from ._errors import Error, InvalidArgument, Unsupported, within
from ._group import Group
from ._torch_buffers import Outputs, apart, joined, readable

Calls = Iterator[Callable[..., None]]
Tensors = Sequence[Tensor]
_Item = TypeVar("_Item")

# The names for numbers, and for bool. PyTorch's own enum is slow to hash and to compare.
_OPS: dict[int, tuple[_collectives.ReduceOp, _collectives.ReduceOp]] = {
    ReduceOp.SUM.value: ("sum", "logical_or"),
    ReduceOp.AVG.value: ("avg", "avg"),
    ReduceOp.PRODUCT.value: ("prod", "logical_and"),
    ReduceOp.MIN.value: ("min", "logical_and"),
    ReduceOp.MAX.value: ("max", "logical_or"),
    ReduceOp.BAND.value: ("bitwise_and", "logical_and"),
    ReduceOp.BOR.value: ("bitwise_or", "logical_or"),
    ReduceOp.BXOR.value: ("bitwise_xor", "logical_xor"),
}


def run(
    group: Group, collective: Callable[..., Calls], arguments: Sequence[object], timeout: float
) -> None:
    outputs = Outputs()
    calls = collective(group, outputs, *arguments)
    while True:
        try:
            call = next(calls, None)
        except Exception as error:
            # If the group has failed, the others know that already.
            with contextlib.suppress(Error):
                group.decline(str(error))
            if isinstance(error, Error):
                raise within(collective.__name__, error) from None
            raise
        if call is None:
            return
        call(timeout=timeout)
        outputs.copy_back()


def only(items: Sequence[_Item]) -> _Item:
    if len(items) != 1:
        raise InvalidArgument(f"it takes one tensor of each rank, and was given {len(items)}")
    return items[0]


def reduction(opts: Any) -> Any:
    """The number of its ReduceOp, or a copy of an unusual one. The caller may reuse `opts`."""
    op = opts.reduceOp
    number = op.op.value
    return number if number in _OPS else copy.copy(op)


def barrier(group: Group, _: Outputs) -> Calls:
    yield group.barrier


def broadcast(group: Group, outputs: Outputs, tensors: Tensors, root: int) -> Calls:
    tensor = only(tensors)
    buffer = readable(tensor) if root == group.rank else outputs.written(tensor)
    yield partial(group.broadcast, buffer, root)


def all_reduce(group: Group, outputs: Outputs, tensors: Tensors, op: Any) -> Calls:
    yield _reduction_to_all(group, outputs, only(tensors), op)


def all_reduce_coalesced(group: Group, outputs: Outputs, tensors: Tensors, op: Any) -> Calls:
    for tensor in tensors:
        yield _reduction_to_all(group, outputs, tensor, op)


def reduce(group: Group, outputs: Outputs, tensors: Tensors, root: int, op: Any) -> Calls:
    tensor = only(tensors)
    yield _reduction_to(root, group, outputs, tensor, tensor, op)


def reduce_scatter(
    group: Group, outputs: Outputs, results: Tensors, lists: Sequence[Tensors], op: Any
) -> Calls:
    result, blocks = only(results), only(lists)
    # Always a copy, since the result may overlap a block.
    counts, whole = _counts(group, blocks), joined(blocks)
    if len(set(counts)) == 1:
        yield from reduce_scatter_tensor(group, outputs, [result], [whole], op)
        return
    for root, block in enumerate(whole.split(counts)):
        yield _reduction_to(root, group, outputs, result, block, op)


def reduce_scatter_tensor(
    group: Group, outputs: Outputs, results: Tensors, sources: Tensors, op: Any
) -> Calls:
    for result, source in _pairs(results, sources):
        block = outputs.written(result)
        whole = apart(source, block, -group.rank * block.nbytes)
        yield partial(group.reduce_scatter, block, *_terms(whole, op))


def all_gather(group: Group, outputs: Outputs, lists: Sequence[Tensors], sources: Tensors) -> Calls:
    for blocks, source in _pairs(lists, sources):
        counts = _counts(group, blocks)
        uneven = counts if len(set(counts)) > 1 else None
        yield partial(group.all_gather, outputs.joined(blocks), readable(source), uneven)


def all_gather_coalesced(
    group: Group, outputs: Outputs, by_rank: Sequence[Tensors], sources: Tensors
) -> Calls:
    yield from all_gather(group, outputs, list(zip(*by_rank, strict=True)), sources)


def all_gather_into_tensor(
    group: Group, outputs: Outputs, results: Tensors, sources: Tensors
) -> Calls:
    for result, source in _pairs(results, sources):
        whole = outputs.written(result)
        own_block = group.rank * whole.nbytes // group.size
        yield partial(group.all_gather, whole, apart(source, whole, own_block))


def gather(
    group: Group, outputs: Outputs, lists: Sequence[Tensors], sources: Tensors, root: int
) -> Calls:
    source = readable(only(sources))
    sent = _for_root(group, root, source)
    if root == group.rank:
        received, whole = _counts(group, only(lists)), outputs.joined(only(lists))
    else:
        received, whole = [0] * group.size, source.new_empty(0)
    yield partial(group.all_to_all, whole, source, received, sent)


def gather_into_tensor(
    group: Group, outputs: Outputs, result: Tensor, source: Tensor, root: int
) -> Calls:
    sent = _for_root(group, root, source)
    whole = outputs.written(result) if root == group.rank else source.new_empty(0)
    received = [source.numel() if root == group.rank else 0] * group.size
    yield partial(group.all_to_all, whole, apart(source, whole), received, sent)


def scatter(
    group: Group, outputs: Outputs, results: Tensors, lists: Sequence[Tensors], root: int
) -> Calls:
    result = outputs.written(only(results))
    received = _for_root(group, root, result)
    if root == group.rank:
        sent, whole = _counts(group, only(lists)), joined(only(lists))
    else:
        sent, whole = [0] * group.size, result.new_empty(0)
    yield partial(group.all_to_all, result, whole, received, sent)


def all_to_all(group: Group, outputs: Outputs, results: Tensors, sources: Tensors) -> Calls:
    counts = _counts(group, results), _counts(group, sources)
    yield partial(group.all_to_all, outputs.joined(results), joined(sources), *counts)


def all_to_all_single(
    group: Group, outputs: Outputs, result: Tensor, source: Tensor, *splits: Sequence[int]
) -> Calls:
    # Always with counts, since one rank may give splits where another gives none.
    received, sent = _split(group, result, splits[0]), _split(group, source, splits[1])
    buffer = outputs.written(result)
    yield partial(group.all_to_all, buffer, apart(source, buffer), received, sent)


def _terms(tensor: Tensor, op: Any) -> tuple[Tensor, _collectives.ReduceOp]:
    """What this rank gives to a reduction, and the Group's name for that."""
    if isinstance(op, int):
        return tensor, _OPS[op][tensor.dtype is torch.bool]
    if op.op != ReduceOp.PREMUL_SUM:
        raise Unsupported(f"there is no reduction for {op.op}")
    if not (tensor.is_floating_point() or tensor.is_complex()):
        raise Unsupported(f"PREMUL_SUM takes floating-point tensors, and this is {tensor.dtype}")
    factor = op.__getstate__()[1]
    # With no dimensions, a tensor changes neither the dtype nor the shape of the product.
    return tensor.data * (factor.reshape(()) if isinstance(factor, Tensor) else factor), "sum"


def _reduction_to_all(
    group: Group, outputs: Outputs, tensor: Tensor, op: Any
) -> Callable[..., None]:
    buffer = outputs.updated(tensor)
    terms, name = _terms(buffer, op)
    if terms is buffer:  # A partial with keywords is slow to call.
        return partial(group.all_reduce, buffer, name)
    return partial(group.all_reduce, terms, name, out=buffer)


def _reduction_to(
    root: int, group: Group, outputs: Outputs, result: Tensor, source: Tensor, op: Any
) -> Callable[..., None]:
    terms, name = _terms(readable(source), op)
    out = outputs.written(result) if root == group.rank else None
    return partial(group.reduce, terms, root, name, out=out)


def _pairs(results: Sequence[_Item], sources: Tensors) -> Iterator[tuple[_Item, Tensor]]:
    if len(results) != len(sources):
        raise InvalidArgument(f"there are {len(results)} outputs for {len(sources)} inputs")
    return zip(results, sources, strict=True)


def _counts(group: Group, blocks: Tensors) -> list[int]:
    if len(blocks) != group.size:
        raise InvalidArgument(
            f"a list has {len(blocks)} tensors, and needs one for each of {group.size} ranks"
        )
    return [block.numel() for block in blocks]


def _for_root(group: Group, root: int, tensor: Tensor) -> list[int]:
    if not 0 <= root < group.size:
        raise InvalidArgument(f"the root is {root}, and the ranks are 0 to {group.size - 1}")
    return [tensor.numel() if rank == root else 0 for rank in range(group.size)]


def _split(group: Group, tensor: Tensor, rows: Sequence[int]) -> list[int]:
    """The number of elements for each rank."""
    length = tensor.shape[0] if tensor.dim() else 1
    if len(rows) == 0:
        rows = [length // group.size] * group.size
    if sum(rows) != length:
        raise InvalidArgument(
            f"a tensor's {length} rows cannot be split into {list(rows)}; give splits of that sum"
        )
    return [count * math.prod(tensor.shape[1:]) for count in rows]
