"""The sending ends of channels and token streams."""

from __future__ import annotations

import atexit
import contextlib
import enum
import itertools
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn, TypeVar

from . import _check, _core, _draft, _sending
from ._errors import Error, InvalidArgument, Unsupported
from ._tensor import Tensor

_Self = TypeVar("_Self")

#: Every writer of this process, by a number that a compiled graph can hold.
writers: weakref.WeakValueDictionary[int, _Writing] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class SlotState(enum.IntEnum):
    """What has become of the request in one slot of a batch."""

    RUNNING = 0
    FINISHED = 1
    EVICTED = 2
    PREEMPTED = 3


def ring_options(capacity: object, readers: object, on_full: object) -> _core.WriterOptions:
    if on_full not in ("block", "drop"):
        raise _check.wrong("on_full", '"block" or "drop"', on_full)
    return _core.WriterOptions(
        _check.integer(capacity, "capacity"),
        _check.integer(readers, "readers", _check.INT32),
        on_full == "drop",
    )


class _Writing:
    """What Writer and TokenWriter share."""

    if TYPE_CHECKING:

        def close(self) -> None: ...
        def abort(self) -> None: ...

    def _enrol(self, bus: _core.Bus, name: str) -> None:
        self._bus = bus
        self._name = name
        self._number = next(_numbers)
        writers[self._number] = self

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, exception_type: object, *details: object) -> None:
        if exception_type is None:
            self.close()
        else:
            self.abort()

    def __reduce__(self) -> NoReturn:
        raise Unsupported(
            f"a {type(self).__name__} cannot be pickled, because a channel has one writer; pass "
            "the Bus and the name, and make it in the process that sends"
        )

    def __repr__(self) -> str:
        return f"<tensorbus.{type(self).__name__} of {self._name!r}>"


class Writer(_core.MessageWriter, _Writing):
    """The sending end of a channel, which any thread may use. Get one from `Bus.writer`.

    A `with` block closes it at the end, and aborts it on an exception. Dropping it closes it.
    """

    def __init__(self, bus: _core.Bus, name: str, options: _core.WriterOptions) -> None:
        if not isinstance(bus, _core.Bus):
            raise InvalidArgument("a Writer is made by Bus.writer")
        super().__init__(bus, name, options, _sending)
        self._enrol(bus, name)

    def claim(
        self,
        room: int | Mapping[str, tuple[Sequence[int], object]],
        timeout: float | None = None,
        stream: object = None,
    ) -> Claim:
        """Takes room for the next message: so many bytes, or a (shape, dtype) for each name.

        Its contents are unspecified. The options are those of `send`.
        """
        follow = _sending.parse_stream(self._name, stream, None)
        if isinstance(room, Mapping):
            specs = _draft.parse_specs(room, f'claim on "{self._name}"')
            return Claim(self._claim_tensors(specs, timeout, follow), self)
        size = _check.integer(room, "a claim's size", range(2**63))
        return Claim(self._claim_bytes(size, timeout, follow), self)


class TokenWriter(_core.StepWriter, _Writing):
    """A Writer of decoding steps. Get one from `Bus.token_writer`."""

    def __init__(
        self, bus: _core.Bus, name: str, options: _core.TokenWriterOptions, enabled: bool
    ) -> None:
        if not isinstance(bus, _core.Bus):
            raise InvalidArgument("a TokenWriter is made by Bus.token_writer")
        super().__init__(bus, name, options, _sending)
        self._enrol(bus, name)
        self._enabled = enabled

    @property
    def enabled(self) -> bool:
        """If it is not, every call does nothing."""
        return self._enabled


class Claim:
    """Room for the next message, to fill in place. Until it ends, the writer's other threads wait.

    A `with` block commits it at the end, and aborts it on an exception. Dropping it aborts it.
    """

    def __init__(self, native: _core.Claim, writer: Writer) -> None:
        self._native = native
        self._writer = writer
        self._data: memoryview | None = None
        self._ended = False
        # The native claim is for one thread, and commits without the GIL.
        self._lock = threading.Lock()

    @property
    def data(self) -> memoryview:
        """Its bytes. The view is released when the claim ends."""
        with self._lock:
            fresh = self._native.data()
            if self._data is None or _is_released(self._data):
                self._data = fresh
            return self._data

    def __getitem__(self, name: str) -> Tensor:
        with self._lock:
            return Tensor(self._native.tensor(_check.text(name, "a tensor's name")))

    def commit(self, used: int | None = None) -> bool:
        """Sends the first `used` bytes, or all of it. Returns False if it was dropped."""
        size = _check.optional_integer(used, "used", _check.UINT64)
        with self._lock:
            sent = self._native.commit(size)
            self._end()
            return sent

    def abort(self) -> None:
        """Gives it up. Nothing is sent."""
        with self._lock:
            self._native.abort()
            self._end()

    def _end(self) -> None:
        self._ended = True
        if self._data is not None:
            # It cannot be taken back from a library that has its buffer.
            with contextlib.suppress(BufferError):
                self._data.release()
            self._data = None

    def __enter__(self) -> Claim:
        return self

    def __exit__(self, exception_type: object, *details: object) -> None:
        if exception_type is None and not self._ended:
            self.commit()
        else:
            self.abort()

    def __reduce__(self) -> NoReturn:
        raise Unsupported("a Claim cannot be pickled; fill it in the writer's process")

    def __repr__(self) -> str:
        return f"<tensorbus.Claim on {self._writer._name!r}>"


def _is_released(view: memoryview) -> bool:
    try:
        len(view)
    except ValueError:
        return True
    return False


def _living() -> list[_Writing]:
    # Unlike values(), this is safe while another thread makes a writer.
    return [writer for reference in writers.valuerefs() if (writer := reference()) is not None]


def abort_those_of(bus: _core.Bus) -> None:
    for writer in _living():
        if writer._bus is bus:
            writer.abort()


@atexit.register
def _end_all() -> None:
    """Readers must be able to tell a finished stream from one that an error cut short."""
    # At a prompt, the last traceback is not why the interpreter exits.
    failed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    problem = None
    for writer in _living():
        try:
            writer.abort() if failed else writer.close()
        except Error as error:
            problem = error
    if problem:
        raise problem
