"""The Group class, and the ways to join one that need no Bus."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, Literal

from . import _check, _core, _device, _dtype, _operands
from ._collectives import Collectives
from ._context import Context
from ._errors import Error, InvalidArgument
from ._functions import as_tensor
from ._tensor import Tensor

Compare = Literal["==", "!=", "<", "<=", ">", ">="]


class _KernelHandle(bytes):
    """Keeps its team, whose memory the bytes point to."""

    team: Group


class Group(Collectives, Context):
    """One rank's handle on a group, or on a team split from it. Get one from `Bus.join` or `init`.

    Every rank makes the collective calls, in one order, and one at a time. If ranks disagree, or
    one's arguments are wrong, all raise, nothing is written, and the group can go on. A death, an
    abort or a collective's timeout fails the group and all its teams, for good.

    A tensor is any DLPack or buffer object. A call on device tensors meets the other ranks, and
    then only queues its work on `stream`: by default the current stream of the tensors' framework,
    else the device's default stream. Any other call first waits for a `stream` that it is given.

    The rank leaves at the end of a `with` block, or when the Group is dropped.
    """

    def __init__(self, native: _core.Group, *, _is_team: bool = False) -> None:
        if not isinstance(native, _core.Group):
            raise InvalidArgument("a Group is made by Bus.join or init")
        # In this order the context is dropped last, and it alone lets go without the GIL.
        self._native = native
        self._is_team = _is_team
        super().__init__(native.default_context())

    @property
    def rank(self) -> int:
        """This rank's number, from 0."""
        return self._native.rank

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._native.size

    @property
    def name(self) -> str:
        """A team has its group's."""
        return self._native.name

    def is_local(self, rank: int) -> bool:
        """Whether the rank is on this host. Only then can `peer` or a kernel reach its memory."""
        return self._native.is_local(_check.integer(rank, "rank", range(-(2**31), 2**31)))

    def unique_id(self) -> bytes:
        """An id for another group, which any of these ranks can join, wherever they are."""
        return self._native.unique_id()

    def context(self) -> Context:
        """A new context for one-sided operations."""
        return Context(self._native.context())

    def empty(
        self,
        shape: int | Sequence[int],
        dtype: object,
        device: object = "cpu",
        *,
        alignment: int = 64,
        timeout: float | None = None,
    ) -> Tensor:
        """Collective. Symmetric memory of unspecified contents, reused once no rank has a view."""
        with _operands.reading("empty", self._native):
            spec = _check.integers(shape, "shape"), _dtype.parse(dtype), _device.parse(device)
            alignment = _check.integer(alignment, "alignment")
            options = _core.CallOptions(timeout)
        return Tensor(self._native.empty(*spec, alignment, options))

    def free(self, tensor: object, *, timeout: float | None = None) -> None:
        """Collective. Views that are left stay valid, but are no longer symmetric."""
        with _operands.reading("free", self._native):
            arguments = _operands.tensor(tensor, "tensor", False), _core.CallOptions(timeout)
        self._native.free(*arguments)

    def register_buffer(
        self, buffer: object, descriptor: object = None, *, timeout: float | None = None
    ) -> Tensor:
        """Collective. Makes a buffer, of one length on every rank, symmetric, and gives an alias.

        On a device it may be any contiguous tensor, such as PyTorch's. On the host its memory is
        from `tensorbus.empty`, or is a shared mapping of `descriptor`: a number, or an open file.
        That stays the caller's, and must not shrink while it is registered.
        """
        with _operands.reading("register_buffer", self._native):
            native = _operands.tensor(buffer, "buffer", True)
            number, options = _number_of(descriptor), _core.CallOptions(timeout)
        return Tensor(self._native.register_buffer(native, number, options))

    def unregister_buffer(
        self, alias: object, *, timeout: float | None = None, stream: object = None
    ) -> None:
        """Collective. Ends a registration, after the stream's work. The buffer stays as it is."""
        self._native.unregister_buffer(alias, timeout, stream)

    def kernel_handle(
        self, device: object, *, wait_limit: float = 60, timeout: float | None = None
    ) -> bytes:
        """Collective. A `tensorbus::gpu::Team`, for a kernel on that device to take by value.

        It keeps this Group alive. Each wait in a kernel ends after `wait_limit` seconds.
        """
        with _operands.reading("kernel_handle", self._native):
            arguments = _device.parse(device), _operands.number(wait_limit, "float64", "wait_limit")
            options = _core.CallOptions(timeout)
        handle = _KernelHandle(self._native.kernel_handle(*arguments, options))
        handle.team = self
        return handle

    def peer(self, tensor: object, rank: int) -> Tensor:
        """A direct view of the rank's copy of a symmetric tensor."""
        with _operands.reading("peer", self._native, collective=False):
            native = _operands.tensor(tensor, "tensor", False)
            rank = _check.integer(rank, "rank", _check.INT32)
        return Tensor(self._native.peer(native, rank))

    def is_symmetric(self, tensor: object) -> bool:
        """Whether every rank of this group has a copy."""
        with _operands.reading("is_symmetric", self._native, collective=False):
            native = as_tensor(tensor)._usable()
        return self._native.is_symmetric(native)

    def wait_until(
        self,
        signals: object,
        compare: Compare,
        value: float,
        *,
        source: int | None = None,
        timeout: float | None = None,
        stream: object = None,
    ) -> None:
        """Waits until each of this rank's own symmetric signals has compared so with the value.

        `source` is the rank that is to write; without it, the wait goes on while any rank can. A
        timeout here fails nothing. On a device the host waits, once the stream's work has ended.
        """
        self._native.wait_until(signals, compare, value, source, timeout, stream)

    def wait_any(
        self,
        signals: object,
        compare: Compare,
        value: float,
        *,
        source: int | None = None,
        timeout: float | None = None,
        stream: object = None,
    ) -> int:
        """As `wait_until`, but for one of the signals, whose index it returns."""
        return self._native.wait_any(signals, compare, value, source, timeout, stream)

    def test(
        self, signals: object, compare: Compare, value: float, *, stream: object = None
    ) -> bool:
        """Whether each of the signals compares so now."""
        return self._native.test(signals, compare, value, None, None, stream)

    def split_strided(
        self, start: int, stride: int, size: int, *, timeout: float | None = None
    ) -> Group | None:
        """Collective. The team of `size` ranks, `stride` apart from `start`, or None outside it."""
        with _operands.reading("split_strided", self._native):
            start = _check.integer(start, "start", _check.INT32)
            stride = _check.integer(stride, "stride", _check.INT32)
            size = _check.integer(size, "size", _check.INT32)
            options = _core.CallOptions(timeout)
        team = self._native.split_strided(start, stride, size, options)
        return None if team is None else Group(team, _is_team=True)

    def split_2d(self, row_length: int, *, timeout: float | None = None) -> tuple[Group, Group]:
        """Collective. This rank's row and column, with the ranks in rows of that length."""
        with _operands.reading("split_2d", self._native):
            row_length = _check.integer(row_length, "row_length", _check.INT32)
            options = _core.CallOptions(timeout)
        row, column = self._native.split_2d(row_length, options)
        return Group(row, _is_team=True), Group(column, _is_team=True)

    def split(
        self, color: int | None, key: int = 0, *, timeout: float | None = None
    ) -> Group | None:
        """Collective. Ranks of one colour form a team, by key and then rank. None gives None."""
        with _operands.reading("split", self._native):
            color, key = _check.optional_integer(color, "color"), _check.integer(key, "key")
            options = _core.CallOptions(timeout)
        team = self._native.split(color, key, options)
        return None if team is None else Group(team, _is_team=True)

    def translate(self, rank: int, other: Group) -> int | None:
        """What another team of the same group calls one of these ranks, if it has that rank."""
        with _operands.reading("translate", self._native, collective=False):
            rank = _check.integer(rank, "rank", _check.INT32)
            if not isinstance(other, Group):
                raise _check.wrong("other", "a Group", other)
        return self._native.translate(rank, other._native)

    def check(self) -> None:
        """Raises if the group has failed, or one of its ranks has died."""
        self._native.check()

    def lost_ranks(self) -> list[int]:
        """Once the group has failed: the ranks that died, aborted, gave up, or had left."""
        return self._native.lost_ranks()

    def abort(self, status: int = 1) -> None:
        """Fails every rank of the group and of its teams. It ends no process."""
        self._native.abort(_check.integer(status, "status", _check.INT32))

    def close(self) -> None:
        """Leaves, and its teams too, once its queued device work has ended. Tensors stay valid."""
        self._native.close()

    def __enter__(self) -> Group:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        status = error.code if isinstance(error, SystemExit) else error
        if status not in (None, 0) and not self._is_team:
            # A rank that only learns of a failure is not among the lost.
            with contextlib.suppress(Error):
                self.check()
                self.abort(status if isinstance(status, int) else 1)
        self.close()

    def __repr__(self) -> str:
        return f"<tensorbus.Group {self.name!r}, rank {self.rank} of {self.size}>"


def init(directory: _check.PathLike | None = None, timeout: float | None = 60) -> Group:
    """Joins the ranks that `tensorbus run`, mpirun, srun or torchrun started.

    They meet in the directory of a bus. Each call makes a new group. With no launcher it raises.
    """
    return Group(_core.init(_check.directory(directory), _core.CallOptions(timeout)))


def unique_id(address: str | None = None) -> bytes:
    """Stands in for a group's name. One rank makes it, and sends it to the others by any means.

    `address`, or else $TENSORBUS_ADDRESS, is an address or a network interface at which ranks on
    other hosts can reach this one. With one, the id holds a secret and serves once: this process
    listens there until the group has formed.
    """
    return _core.unique_id("" if address is None else _check.text(address, "address"))


def _number_of(descriptor: Any) -> int | None:
    number = descriptor.fileno() if hasattr(descriptor, "fileno") else descriptor
    return _check.optional_integer(number, "descriptor", range(2**31))
