"""The "tensorbus" back end of torch.distributed. Each process group is a Group of its own."""

import atexit
import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

from . import _torch_collectives as plans
from ._bus import Bus
from ._errors import Error
from ._group import Group, unique_id
from ._lane import Lane
from ._torch_buffers import captured, keep_for_stream
from ._torch_calls import Calls
from ._torch_collectives import Tensors, only
from ._torch_dynamo import untraced
from ._torch_messages import Mailbox
from ._torch_work import Batch, Outcome, QueuedWork, Work, for_torch, mark, seconds

NAME = "tensorbus"
_DEVICES = ("cpu", "cuda")
# For calls that nobody has waited for, when their group is destroyed.
_GRACE_SECONDS = 5
_ENDED = Outcome()
_NOTHING_TO_WAIT_FOR = Work([], _ENDED)
# Its stub differs between releases.
_ProcessGroup: Any = dist.ProcessGroup
_open_groups: list["ProcessGroup"] = []


def register() -> None:
    dist.Backend.register_backend(NAME, ProcessGroup, devices=list(_DEVICES))
    # Our threads must not be inside PyTorch when the interpreter ends, and peers may still need
    # what this rank has queued on a GPU.
    atexit.register(_shut_down_all)
    os.register_at_fork(after_in_child=_open_groups.clear)


def _shut_down_all() -> None:
    for group in _open_groups[::-1]:
        with contextlib.suppress(Error):
            group.shutdown()


def _own_address() -> str | None:
    """Where other hosts reach this one, if there may be any."""
    variables = os.environ
    if address := variables.get("TENSORBUS_ADDRESS"):
        return address
    size = variables.get("WORLD_SIZE")
    if "MASTER_ADDR" not in variables or variables.get("LOCAL_WORLD_SIZE", size) == size:
        return None
    family, kind, _, _, master = socket.getaddrinfo(
        variables["MASTER_ADDR"], 1, type=socket.SOCK_DGRAM
    )[0]
    with socket.socket(family, kind) as probe:
        probe.connect(master)  # which only chooses a route, and sends nothing
        return str(probe.getsockname()[0])


def _share_id(store: Store, rank: int, size: int) -> bytes:
    if (address := _own_address()) is None:
        # The first rank's id wins. One that an earlier group left in the store is free again.
        return store.compare_set("tensorbus_id", "", unique_id().hex())
    # An id that spans hosts serves once.
    key = f"tensorbus_id_{(store.add('tensorbus_joins', 1) - 1) // size}"
    if rank == 0:
        store.set(key, unique_id(address).hex())
    return store.get(key)


def _join(store: Store, rank: int, size: int, timeout: float) -> Group:
    with Bus() as bus:
        return bus.join(bytes.fromhex(_share_id(store, rank, size).decode()), rank, size, timeout)


class ProcessGroup(Calls, _ProcessGroup):  # type: ignore[misc]
    """It is also its own Backend, since not every release lets Python define one."""

    supports_splitting = True
    supports_coalescing = False
    options = None

    @untraced
    def __init__(self, store: Store, rank: int, size: int, timeout: timedelta) -> None:
        _ProcessGroup.__init__(self, rank, size)
        self._store = store
        self._timeout = timeout.total_seconds()
        self._name = self._description = ""
        try:
            self._group = _join(store, rank, size, self._timeout)
            self._mailbox = Mailbox(self._group, self._timeout)
        except Error as error:
            raise for_torch(error) from error.__cause__
        self._background = Lane("tensorbus collectives")
        # A Group takes one collective at a time.
        self._turn = threading.Lock()
        self._coalesced: list[Work] | None = None
        _open_groups.append(self)

    def _collective(
        self, plan: Callable[..., plans.Calls], opts: Any, results: Tensors, *arguments: object
    ) -> Work:
        timeout = seconds(opts.timeout, self._timeout)
        try:
            if getattr(opts, "asyncOp", True):
                work = self._begin(captured(results), plan, captured(arguments), timeout)
                return self._noted(work)
            self._background.drain()
            self._run(plan, captured(arguments), timeout)
        except Error as error:
            raise for_torch(error) from error.__cause__
        return _NOTHING_TO_WAIT_FOR

    def _begin(
        self, results: Tensors, plan: Callable[..., plans.Calls], arguments: Any, timeout: float
    ) -> Work:
        run = partial(self._run, plan, arguments, timeout)
        on_gpu = bool(results) and results[0].is_cuda
        # A future's callback runs in the background, and may wait for a collective of its own.
        if not on_gpu and not self._background.is_current():
            return QueuedWork(results, self._background, run)
        self._background.drain()
        run()
        keep_for_stream(arguments)
        return Work(results, Outcome(mark(results[0])) if on_gpu else _ENDED)

    def _run(
        self, plan: Callable[..., plans.Calls], arguments: Sequence[object], timeout: float
    ) -> Outcome:
        with self._turn:
            plans.run(self._group, plan, arguments, timeout)
        return _ENDED

    @untraced
    def send(self, tensors: Tensors, dstRank: int, tag: int) -> Work:
        return self._message(self._mailbox.send, tensors, dstRank, tag)

    @untraced
    def recv(self, tensors: Tensors, srcRank: int, tag: int) -> Work:
        return self._message(self._mailbox.receive, tensors, srcRank, tag)

    @untraced
    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self._message(self._mailbox.receive, tensors, None, tag)

    recvAnysource = recv_anysource

    def _message(
        self, start: Callable[..., Work], tensors: Tensors, rank: int | None, tag: int
    ) -> Work:
        try:
            return self._noted(start(captured(only(tensors)), rank, tag, self._timeout))
        except Error as error:
            raise for_torch(error) from error.__cause__

    @untraced
    def start_coalescing(self, device: object) -> None:
        self._coalesced = []

    @untraced
    def end_coalescing(self, device: object) -> Work:
        works, self._coalesced = self._coalesced, None
        return Batch(works or [])

    _start_coalescing = start_coalescing
    _end_coalescing = end_coalescing

    def _noted(self, work: Work) -> Work:
        if self._coalesced is not None:
            self._coalesced.append(work)
        return work

    @untraced
    def split_group(
        self,
        ranks: Sequence[int],
        timeout: timedelta | None = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        **_: object,
    ) -> "ProcessGroup | None":
        if self.rank() not in ranks:
            return None
        store = PrefixStore(f"{group_name}/{list(ranks)}/", self._store)
        timeout = timeout or timedelta(seconds=self._timeout)
        part = ProcessGroup(store, ranks.index(self.rank()), len(ranks), timeout)
        part.setGroupName(group_name or "")
        part.setGroupDesc(group_desc or f"{self._description}:split")
        return part

    @untraced
    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout.total_seconds()

    @untraced
    def shutdown(self) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        for lane in (self._background, self._mailbox.callbacks, *self._mailbox.senders):
            lane.drain(max(0, deadline - time.monotonic()))
        with contextlib.suppress(ValueError):
            _open_groups.remove(self)
        self._group.close()
        self._background.close()
        self._mailbox.close()

    @untraced
    def abort(self) -> None:
        with contextlib.suppress(Error):
            self._group.abort()
        self.shutdown()

    # The base class would ask its Backends for all the rest.

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    group_name = property(getGroupName)
    group_desc = property(getGroupDesc)

    def get_group_store(self) -> Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        # None while PyTorch sets it up, or that would attach a recorder that needs a Backend.
        is_set_up = self in dist.distributed_c10d._world.pg_map
        return [torch.device(kind) for kind in _DEVICES if is_set_up]

    def _get_backend(self, device: object) -> "ProcessGroup":
        return self

    def eager_connect_single_device(self, device: object) -> None:
        """The ranks are connected already."""

    def perform_nocolor_split(self, device: object) -> None:
        """A new group needs nothing of the ranks outside it."""
