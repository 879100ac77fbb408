"""The calls by which a Group's ranks move tensors together. The native module reads arguments."""

from collections.abc import Sequence
from typing import Literal

from . import _check, _core, _operands

ReduceOp = Literal[
    "sum",
    "avg",
    "prod",
    "min",
    "max",
    "logical_and",
    "logical_or",
    "logical_xor",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "all",
    "any",
]


class Collectives:
    """Tensors are contiguous, of any shape, and their blocks lie in order of rank."""

    _native: _core.Group

    def barrier(self, *, timeout: float | None = None, stream: object = None) -> None:
        """Waits for all ranks. It also completes the default context's operations.

        With a device's stream, it is that stream which waits for the other ranks' streams.
        """
        self._native.barrier(timeout, stream)

    def broadcast(
        self, tensor: object, root: int = 0, *, timeout: float | None = None, stream: object = None
    ) -> None:
        """Copies the root's tensor into every other rank's."""
        self._native.broadcast(tensor, root, timeout, stream)

    def all_reduce(
        self,
        tensor: object,
        op: ReduceOp = "sum",
        *,
        out: object = None,
        timeout: float | None = None,
        stream: object = None,
    ) -> None:
        """Combines all ranks' tensors, in place or into `out`. Every rank gets the same bits."""
        self._native.all_reduce(tensor, op, out, timeout, stream)

    def reduce(
        self,
        tensor: object,
        root: int = 0,
        op: ReduceOp = "sum",
        *,
        out: object = None,
        timeout: float | None = None,
        stream: object = None,
    ) -> None:
        """As `all_reduce`, but only the root's tensor, or its `out`, is written."""
        self._native.reduce(tensor, root, op, out, timeout, stream)

    def reduce_scatter(
        self,
        dst: object,
        src: object,
        op: ReduceOp = "sum",
        *,
        timeout: float | None = None,
        stream: object = None,
    ) -> None:
        """Gives each rank its block of the combined sources. `dst` may be that block of `src`."""
        self._native.reduce_scatter(dst, src, op, timeout, stream)

    def all_gather(
        self,
        dst: object,
        src: object,
        counts: Sequence[int] | None = None,
        *,
        timeout: float | None = None,
        stream: object = None,
    ) -> None:
        """Gives every rank all the sources. `src` may be this rank's block of `dst`.

        If they differ in size, `counts` gives the number of elements in each.
        """
        self._native.all_gather(dst, src, counts, timeout, stream)

    def all_to_all(
        self,
        dst: object,
        src: object,
        receive_counts: Sequence[int] | None = None,
        send_counts: Sequence[int] | None = None,
        *,
        timeout: float | None = None,
        stream: object = None,
    ) -> None:
        """Sends each rank its block of `src`. With blocks of one size, `src` may be `dst`.

        Otherwise the counts give the number of elements from each rank, and for each.
        """
        self._native.all_to_all(dst, src, receive_counts, send_counts, timeout, stream)

    def decline(self, reason: str) -> None:
        """Stands in for a collective that this rank cannot make. The others raise the reason."""
        with _operands.reading("decline", self._native):
            reason = _check.text(reason, "reason")
        self._native.decline(reason)

    def send(
        self, src: object, rank: int, *, timeout: float | None = None, stream: object = None
    ) -> None:
        """Sends to one rank, in order. A short message is buffered, and a long one waits."""
        self._native.send(src, rank, timeout, stream)

    def receive(
        self, dst: object, rank: int, *, timeout: float | None = None, stream: object = None
    ) -> None:
        """Takes the rank's next message. One of another size or dtype fails the group."""
        self._native.receive(dst, rank, timeout, stream)

    def send_receive(
        self,
        src: object,
        to_rank: int,
        dst: object,
        from_rank: int,
        *,
        timeout: float | None = None,
        stream: object = None,
    ) -> None:
        """Both at once, so that ranks in a ring do not wait for each other."""
        self._native.send_receive(src, to_rank, dst, from_rank, timeout, stream)
