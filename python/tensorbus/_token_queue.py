"""The System V queues that carry FastDeploy's and PaddleNLP's tokens."""

import array
import contextlib
import ctypes
import enum
from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeVar

from . import _buffer, _check, _core, _errors, _sending
from ._writer import SlotState

Format = Literal["speculative", "plain", "plain_256"]
_Choice = TypeVar("_Choice", bound=enum.Enum)


def _choose(choices: type[_Choice], value: object, what: str) -> _Choice:
    if isinstance(value, str) and value in choices.__members__:
        return choices[value]
    raise _check.wrong(what, " or ".join(map(repr, choices.__members__)), value)


def _key(value: object) -> int:
    """C's key_t is signed, and ipcs prints it unsigned."""
    return ctypes.c_int32(_check.integer(value, "key", range(-(2**31), 2**32))).value


def queue_key(
    path: _check.PathLike,
    id: int | None = None,
    scheme: Literal["ftok", "custom_ftok"] = "ftok",
) -> int:
    """The key under which the other side looks for its queue.

    `path` is that side's working directory, or /dev/shm for FastDeploy's plain queue. `id` is by
    default $INFERENCE_MSG_QUEUE_ID, else 1. "ftok" uses its low 8 bits, and "custom_ftok", the
    scheme of newer FastDeploy, its low 20.
    """
    return _core.queue_key(
        _check.path(path, "path"),
        _check.optional_integer(id, "id", _check.INT32),
        _choose(_core.KeyScheme, scheme, "scheme"),
    )


def remove_queue(key: int) -> bool:
    """Removes a queue and its messages. Both ends then raise Closed. False if there was none."""
    return _core.remove_queue(_key(key))


class QueueWriter:
    """Sends steps to a queue. It creates it if need be, and discards what an earlier run left.

    `message_id` is by default $INFERENCE_MSG_ID, else 1. With `enabled=False` it does nothing.
    """

    def __init__(
        self,
        key: int,
        format: Format = "speculative",
        *,
        enabled: bool = True,
        message_id: int | None = None,
    ) -> None:
        self._native = _core.QueueWriter(
            _key(key),
            _choose(_core.QueueFormat, format, "format"),
            bool(enabled),
            _check.optional_integer(message_id, "message_id", _check.INT32),
        )

    @property
    def enabled(self) -> bool:
        """False if it does nothing."""
        return self._native.enabled

    @property
    def discarded(self) -> int:
        """How many messages of an earlier run it found."""
        return self._native.discarded

    def send(
        self,
        tokens: object,
        counts: object = None,
        *,
        states: object = None,
        stop: object = False,
        timeout: float | None = None,
        stream: object = None,
    ) -> None:
        """As `TokenWriter.send`, but it copies device tensors to the host and waits for them.

        A count, or a plain token, may also be a mark: -1 for nothing, -3 for evicted or -9 for
        preempted. A message cannot say that a slot has finished.
        """
        if not self.enabled:
            return
        given = (tokens, counts, None, states, stop, None, None)
        converted: list[Any] = _sending.convert_step("queue", given, stream)
        rows, lengths, _, marks, flag, _, _, follow = map(_as_tensor, converted)
        self._native.send(
            rows, lengths, marks, False if flag is None else flag, _check.timeout(timeout), follow
        )

    def reschedule(self, states: Iterable[int], timeout: float | None = None) -> None:
        """Sends each slot's `SlotState`, and no tokens."""
        values = _check.integers(states, "states", range(len(SlotState)))
        self._native.reschedule(values, _check.timeout(timeout))


def _as_tensor(value: Any) -> Any:
    """Turns a list of integers, or of equal rows, into a tensor."""
    if not isinstance(value, list):
        return value
    if not value or not isinstance(value[0], list):
        return _buffer.from_buffer(array.array("q", value))
    flat = [item for row in value for item in row]
    return _as_tensor(flat).reshape([len(value), len(value[0])])


class QueueStep:
    """One message of a queue. `counts` and `states` have an item for each slot of the batch."""

    def __init__(self, native: _core.QueueStep) -> None:
        self._rows = native.tokens
        self.counts = [len(row) for row in self._rows]
        self.states = [SlotState(state) for state in native.states]
        self.stop = native.stop
        self.message_id = native.message_id

    def tokens(self, slot: int | None = None) -> list[int]:
        """The slot's accepted tokens. With no slot, those of every slot, end to end."""
        if slot is None:
            return [token for row in self._rows for token in row]
        if _check.integer(slot, "slot") not in range(len(self._rows)):
            raise _errors.InvalidArgument(
                f"there is no slot {slot} in a batch of {len(self._rows)}"
            )
        return list(self._rows[slot])

    def __repr__(self) -> str:
        return f"<QueueStep: {len(self.counts)} slots, {sum(self.counts)} tokens, stop={self.stop}>"


class QueueReader:
    """Receives steps from a queue, which it creates if need be. Iteration ends at its removal."""

    def __init__(self, key: int, format: Format = "speculative") -> None:
        self._native = _core.QueueReader(_key(key), _choose(_core.QueueFormat, format, "format"))

    def receive(self, timeout: float | None = None) -> QueueStep:
        """Raises Corrupt for a message that does not fit the format; the next call goes on."""
        return QueueStep(self._native.receive(_check.timeout(timeout)))

    def __iter__(self) -> Iterator[QueueStep]:
        with contextlib.suppress(_errors.Closed):
            while True:
                yield self.receive()
