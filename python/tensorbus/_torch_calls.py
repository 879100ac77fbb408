"""The methods by which torch.distributed calls a process group, under the names of each release."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from torch import Tensor
from torch._C import _distributed_c10d as c10d

from . import _torch_collectives as plans
from ._torch_collectives import Tensors, reduction
from ._torch_dynamo import untraced_methods
from ._torch_work import Work

# PyTorch passes them by the name `opts`. These stand in when a program calls a method itself.
_PLAIN: Any = c10d.AllgatherOptions()
_SUM: Any = c10d.ReduceOptions()


@untraced_methods
class Calls:
    """The collectives. Each names its plan, the tensors that it gives, and the plan's arguments."""

    def _collective(
        self, plan: Callable[..., plans.Calls], opts: Any, results: Tensors, *arguments: object
    ) -> Work:
        raise NotImplementedError

    def barrier(self, opts: Any = _PLAIN) -> Work:
        return self._collective(plans.barrier, opts, [])

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        opts = c10d.BarrierOptions()
        opts.timeout = timeout or opts.timeout
        self.barrier(opts).wait()

    def broadcast(self, tensors: Tensors, opts: Any = _SUM) -> Work:
        return self._collective(plans.broadcast, opts, tensors, tensors, opts.rootRank)

    def allreduce(self, tensors: Tensors, opts: Any = _SUM) -> Work:
        return self._collective(plans.all_reduce, opts, tensors, tensors, reduction(opts))

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = _SUM) -> Work:
        return self._collective(plans.all_reduce_coalesced, opts, tensors, tensors, reduction(opts))

    def reduce(self, tensors: Tensors, opts: Any = _SUM) -> Work:
        return self._collective(
            plans.reduce, opts, tensors, tensors, opts.rootRank, reduction(opts)
        )

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = _SUM) -> Work:
        return self._collective(
            plans.reduce_scatter, opts, outputs, outputs, inputs, reduction(opts)
        )

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = _SUM) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = _SUM
    ) -> Work:
        plan = plans.reduce_scatter_tensor
        return self._collective(plan, opts, outputs, outputs, inputs, reduction(opts))

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = _PLAIN) -> Work:
        return self._collective(plans.all_gather, opts, _flat(outputs), outputs, inputs)

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = _PLAIN
    ) -> Work:
        return self._collective(plans.all_gather_coalesced, opts, _flat(outputs), outputs, inputs)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = _PLAIN) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = _PLAIN
    ) -> Work:
        return self._collective(plans.all_gather_into_tensor, opts, outputs, outputs, inputs)

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = _SUM) -> Work:
        results = _flat(outputs) or inputs
        return self._collective(plans.gather, opts, results, outputs, inputs, opts.rootRank)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any = _SUM) -> Work:
        plan = plans.gather_into_tensor
        return self._collective(plan, opts, [output], output, input, opts.rootRank)

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = _SUM) -> Work:
        return self._collective(plans.scatter, opts, outputs, outputs, inputs, opts.rootRank)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = _PLAIN) -> Work:
        return self._collective(plans.all_to_all, opts, outputs, outputs, inputs)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Any = _PLAIN,
    ) -> Work:
        splits = [list(map(int, sizes)) for sizes in (output_split_sizes, input_split_sizes)]
        return self._collective(plans.all_to_all_single, opts, [output], output, input, *splits)

    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    gather_into_tensor = gather_single
    alltoall_base = all_to_all_single


def _flat(lists: Sequence[Tensors]) -> list[Tensor]:
    return [tensor for tensors in lists for tensor in tensors]
