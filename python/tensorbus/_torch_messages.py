"""The sends and receives of torch.distributed, which have tags and do not block, on a Group's.

A thread for each destination announces a message on a counter there, and then sends its label and
its elements. While a receive waits, or a send is held up, one thread takes whatever is announced,
and keeps what nobody has asked for yet. So no message is ever stuck behind another.
"""

import contextlib
import struct
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _operands
from ._errors import Error, InvalidArgument, Timeout, Unsupported, within
from ._group import Group
from ._lane import Lane
from ._torch_buffers import is_plain, keep_for_stream, readable, store
from ._torch_dynamo import untraced_methods
from ._torch_tensor import check_memory
from ._torch_work import Outcome, PendingWork, Work, mark

# The tag, the number of elements, whether they are on a GPU, and the name of their dtype.
_LABEL = struct.Struct("<qq?31p")
_LOOK_SECONDS = 0.05
_HELD_UP_SECONDS = 0.01
# A message's time runs out in its Work. But a rank that waits for ever counts as unable to send.
_A_YEAR = 365 * 24 * 3600


class _Message(NamedTuple):
    source: int
    tag: int
    tensor: Tensor
    written: Any


@dataclass(eq=False)
class _Receive:
    source: int | None
    tag: int
    tensor: Tensor
    posted: Any
    pending: "futures.Future[Outcome]" = field(default_factory=futures.Future)

    def wants(self, source: int, tag: int) -> bool:
        return self.source in (None, source) and self.tag == tag

    def fits(self, count: int, dtype: torch.dtype) -> bool:
        return (self.tensor.numel(), self.tensor.dtype) == (count, dtype)

    def fill(self, message: _Message) -> None:
        """Ends it, with a copy unless the message came straight into its tensor."""
        try:
            if message.tensor is not self.tensor:
                self._copy(message)
            outcome = Outcome(mark(self.tensor), message.source)
        except Exception as error:
            self.pending.set_exception(error)
        else:
            self.pending.set_result(outcome)

    def _copy(self, message: _Message) -> None:
        sent = message.tensor
        if not self.fits(sent.numel(), sent.dtype):
            raise InvalidArgument(
                f"recv: rank {message.source} sent {sent.numel()} of {sent.dtype} with tag "
                f"{self.tag}, and the tensor has {self.tensor.numel()} of {self.tensor.dtype}"
            )
        _follow(sent, message.written)
        _follow(self.tensor, self.posted)
        store(self.tensor, sent)


class _Transfer(PendingWork):
    """Its future's callbacks may wait for messages, so they have a thread of their own."""

    callbacks: Lane

    def _when_done(self, callback: Callable[[], None]) -> None:
        def hand_over() -> None:
            self.callbacks.submit(partial(self._call, callback))

        callback() if self._pending.done() else super()._when_done(hand_over)

    def _call(self, callback: Callable[[], None]) -> None:
        _use_own_stream(self._results[0].device)
        callback()


@untraced_methods
class _Sending(_Transfer):
    """Its receiver may be in a send too, so a long wait also takes this rank's messages."""

    listening: Callable[[], contextlib.AbstractContextManager[None]]

    def wait(self, timeout: timedelta | None = None) -> bool:
        held_up = futures.wait([self._pending], _HELD_UP_SECONDS).not_done
        with self.listening() if held_up else contextlib.nullcontext():
            return super().wait(timeout)


class Mailbox:
    """Making one is collective."""

    def __init__(self, group: Group, timeout: float) -> None:
        self._group = group
        # Element r counts the messages from rank r that this rank has not begun to take.
        self._announced = group.empty(group.size, "int64", timeout=timeout)
        torch.utils.dlpack.from_dlpack(self._announced).zero_()
        group.barrier(timeout=timeout)
        self._counters = [self._announced[rank : rank + 1] for rank in range(group.size)]
        self.senders = [Lane(f"tensorbus to {rank}") for rank in range(group.size)]
        self.reader = Lane("tensorbus receives")
        self.callbacks = Lane("tensorbus callbacks")
        # Where to keep a GPU's message that comes before its receive.
        self._gpu: torch.device | None = None
        # Guards the next four.
        self._lock = threading.Lock()
        self._waiting: list[_Receive] = []
        self._early: list[_Message] = []
        self._held_up_sends = 0
        self._is_reading = False

    def send(self, tensor: Tensor, rank: int, tag: int, timeout: float) -> Work:
        self._check("send", tensor, rank)
        self._note_gpu(tensor)
        keep_for_stream(tensor)
        values = readable(tensor)
        if rank == self._group.rank:
            values = values.data.clone()
            self._arrive(_Message(rank, tag, values, mark(values)))
            return Work([tensor], Outcome(mark(values)))
        name = str(values.dtype).removeprefix("torch.").encode()
        label = _LABEL.pack(tag, values.numel(), values.is_cuda, name)
        pending = self.senders[rank].submit(partial(self._send, label, values, rank, mark(values)))
        work = _Sending([tensor], pending, timeout, partial(self._break_off, "to", rank))
        work.callbacks, work.listening = self.callbacks, self._listening
        return work

    def receive(self, tensor: Tensor, rank: int | None, tag: int, timeout: float) -> Work:
        self._check("recv", tensor, rank)
        self._note_gpu(tensor)
        receive = _Receive(rank, tag, tensor, mark(tensor))
        if message := self._post(receive):
            receive.fill(message)
        work = _Transfer([tensor], receive.pending, timeout, partial(self._withdraw, receive))
        work.callbacks = self.callbacks
        return work

    def close(self) -> None:
        for lane in (*self.senders, self.reader, self.callbacks):
            lane.close()

    def _check(self, operation: str, tensor: Tensor, rank: int | None) -> None:
        if rank is not None and not 0 <= rank < self._group.size:
            last = self._group.size - 1
            raise InvalidArgument(f"{operation}: the rank is {rank}, and the ranks are 0 to {last}")
        # Once a message is announced, a tensor that the Group refuses would fail the group.
        try:
            check_memory(tensor)
            _check_dtype(tensor.dtype)
        except Error as error:
            raise within(operation, error) from None
        if not (tensor.is_cpu or tensor.is_cuda):
            raise Unsupported(f"{operation}: the tensor is on {tensor.device}; use the CPU or CUDA")
        if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
            raise Unsupported(f"{operation}: a CUDA graph cannot capture it; use a collective")

    def _note_gpu(self, tensor: Tensor) -> None:
        if tensor.is_cuda:
            self._gpu = tensor.device
        elif self._gpu is None and torch.cuda.is_initialized():
            self._gpu = torch.device("cuda", torch.cuda.current_device())

    def _send(self, label: bytes, values: Tensor, rank: int, written: Any) -> Outcome:
        try:
            _use_own_stream(values.device)
            _follow(values, written)
            self._group.atomic(self._counters[self._group.rank], "add", 1, rank)
            self._group.send(memoryview(label), rank, timeout=_A_YEAR)
            self._group.send(values, rank, timeout=_A_YEAR)
        except Exception:
            self._fail_group()
            raise
        return Outcome(mark(values))

    def _post(self, receive: _Receive) -> _Message | None:
        """Gives its message if that has come already."""
        with self._lock:
            for index, message in enumerate(self._early):
                if receive.wants(message.source, message.tag):
                    return self._early.pop(index)
            self._start_reading()
            self._waiting.append(receive)
        return None

    @contextlib.contextmanager
    def _listening(self) -> Iterator[None]:
        with self._lock:
            self._start_reading()
            self._held_up_sends += 1
        try:
            yield
        finally:
            with self._lock:
                self._held_up_sends -= 1

    def _start_reading(self) -> None:
        """Needs the lock."""
        if not self._is_reading:
            self.reader.submit(self._read)
            self._is_reading = True

    def _claim(self, source: int, tag: int) -> _Receive | None:
        """Needs the lock."""
        receive = next((each for each in self._waiting if each.wants(source, tag)), None)
        if receive:
            self._waiting.remove(receive)
        return receive

    def _arrive(self, message: _Message, receive: _Receive | None = None) -> None:
        with self._lock:
            if (receive := receive or self._claim(message.source, message.tag)) is None:
                self._early.append(message)
                return
        if self.reader.is_current():
            _use_own_stream(receive.tensor.device)
        receive.fill(message)

    def _read(self) -> None:
        try:
            while (sources := self._awaited_sources()) is not None:
                if (source := self._next_sender(sources)) is not None:
                    self._take(source)
        except Exception as error:
            self._fail_group()
            with self._lock:
                failed, self._waiting, self._is_reading = self._waiting, [], False
            for receive in failed:
                receive.pending.set_exception(error)

    def _awaited_sources(self) -> set[int | None] | None:
        """Each receive's, or None once the reading has ended."""
        with self._lock:
            self._is_reading = bool(self._waiting or self._held_up_sends)
            return {receive.source for receive in self._waiting} if self._is_reading else None

    def _next_sender(self, sources: set[int | None]) -> int | None:
        group = self._group
        # A wait fails the group when its source has left, or with none, when all others have.
        needed = None if None in sources else group.rank
        with contextlib.suppress(Timeout):
            return group.wait_any(self._announced, ">", 0, source=needed, timeout=_LOOK_SECONDS)
        group.check()
        for source in sources:
            if source is not None:
                with contextlib.suppress(Timeout):
                    group.wait_until(self._counters[source], ">", 0, source=source, timeout=0)
        return None

    def _take(self, source: int) -> None:
        label = bytearray(_LABEL.size)
        self._group.atomic(self._counters[source], "add", -1, self._group.rank)
        self._group.receive(label, source, timeout=_A_YEAR)
        tag, count, on_gpu, name = _LABEL.unpack(label)
        with self._lock:
            receive = self._claim(source, tag)
        try:
            tensor = self._place_for(receive, count, getattr(torch, name.decode()), on_gpu)
            self._group.receive(tensor, source, timeout=_A_YEAR)
        except Exception as error:
            if receive:
                receive.pending.set_exception(error)
            raise
        self._arrive(_Message(source, tag, tensor, mark(tensor)), receive)

    def _place_for(
        self, receive: _Receive | None, count: int, dtype: torch.dtype, on_gpu: bool
    ) -> Tensor:
        device = (self._gpu or torch.device("cuda", 0)) if on_gpu else torch.device("cpu")
        _use_own_stream(device)
        fits = receive and receive.fits(count, dtype) and receive.tensor.device == device
        if receive and fits and is_plain(receive.tensor):
            _follow(receive.tensor, receive.posted)
            return receive.tensor
        return torch.empty(count, dtype=dtype, device=device)

    def _withdraw(self, receive: _Receive) -> str:
        sender = "any rank" if receive.source is None else f"rank {receive.source}"
        text = f"no message with tag {receive.tag} has come from {sender}"
        with self._lock:
            if receive not in self._waiting:
                return self._break_off("from", receive.source)
            self._waiting.remove(receive)
        receive.pending.set_exception(Timeout(f"recv: {text}"))
        return text

    def _break_off(self, direction: str, rank: int | None) -> str:
        """Its owner may now reuse the tensor, so the rest of the message must not move."""
        self._fail_group()
        peer = "any rank" if rank is None else f"rank {rank}"
        return f"a message {direction} {peer} is unfinished; the group has failed"

    def _fail_group(self) -> None:
        with contextlib.suppress(Error):
            self._group.check()
            self._group.abort()


@cache
def _check_dtype(dtype: torch.dtype) -> None:
    _operands.tensor(torch.empty(1, dtype=dtype, device="cpu"), "tensor", writes=False)


def _use_own_stream(device: torch.device) -> None:
    """For our threads. On the default stream, a message would hold up the program's kernels."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
        if torch.cuda.current_stream(device) == torch.cuda.default_stream(device):
            torch.cuda.set_stream(torch.cuda.Stream(device))


def _follow(tensor: Tensor, event: Any) -> None:
    """Lets the current stream use a tensor that another stream had until the event."""
    if event is not None:
        stream = torch.cuda.current_stream(tensor.device)
        stream.wait_event(event)
        tensor.data.record_stream(stream)
