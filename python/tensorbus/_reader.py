"""The receiving ends of channels and token streams."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Generic, NoReturn, TypeVar

from . import _check, _core
from ._errors import Closed, InvalidArgument, Unsupported

if TYPE_CHECKING:
    import asyncio

_Item = TypeVar("_Item")
_Self = TypeVar("_Self")

# A writer that is always ahead would otherwise keep the loop's other tasks from running.
_MOST_WITHOUT_YIELDING = 16


def _wake(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


class _Reading(Generic[_Item]):
    """What Reader and TokenReader share."""

    if TYPE_CHECKING:

        @property
        def dropped(self) -> int: ...
        def receive(self, timeout: float | None = None) -> _Item: ...
        def fileno(self) -> int: ...
        def _try_receive(self) -> _Item | None: ...
        def _close(self) -> None: ...

    def _start(self, name: str, index: int) -> None:
        self._name = name
        self._index = index
        # A loop has one callback for a descriptor, however many tasks wait for it.
        self._waiting: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
        self._since_yield = 0

    async def receive_async(self, timeout: float | None = None) -> _Item:
        """As `receive`, while the loop runs other tasks. Cancelling it loses nothing."""
        import asyncio

        seconds = _check.timeout(timeout)
        loop = asyncio.get_running_loop()
        deadline = None if seconds is None else loop.time() + seconds
        self._since_yield += 1
        if self._since_yield > _MOST_WITHOUT_YIELDING:
            self._since_yield = 0
            await asyncio.sleep(0)
        # No await comes between taking a message and returning it.
        while (item := self._try_receive()) is None:
            if deadline is not None and loop.time() >= deadline:
                return self.receive(0)
            await self._readable(loop, deadline)
        return item

    async def _readable(self, loop: asyncio.AbstractEventLoop, deadline: float | None) -> None:
        descriptor = self.fileno()
        if (futures := self._waiting.get(loop)) is None:
            futures = []
            loop.add_reader(descriptor, _wake, futures)
            self._waiting[loop] = futures
        futures.append(future := loop.create_future())
        timer = None if deadline is None else loop.call_at(deadline, _wake, [future])
        try:
            await future
        finally:
            self._since_yield = 0
            futures.remove(future)
            if timer:
                timer.cancel()
            if not futures:
                del self._waiting[loop]
                loop.remove_reader(descriptor)

    def close(self) -> None:
        """Frees the index, once its messages have gone too. Whoever is waiting gets Closed."""
        self._close()
        # Not by the descriptor, which the next reader with this index may silence first.
        for loop, futures in list(self._waiting.items()):
            with contextlib.suppress(RuntimeError):  # The loop has been closed.
                loop.call_soon_threadsafe(_wake, futures)

    def __iter__(self: _Self) -> _Self:
        return self

    def __aiter__(self: _Self) -> _Self:
        return self

    async def __anext__(self) -> _Item:
        try:
            return await self.receive_async()
        except Closed:
            # This raises in a forked child, which must not take its refusal for the channel's end.
            _ = self.dropped
            raise StopAsyncIteration from None

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise Unsupported(
            f"a {type(self).__name__} cannot be pickled, because an index has one reader; pass "
            "the Bus and the name, and make it in the process that receives"
        )

    def __repr__(self) -> str:
        return f"<tensorbus.{type(self).__name__} {self._index} of {self._name!r}>"


class Reader(_core.MessageReader, _Reading[_core.Message]):
    """One receiving end of a channel, which any thread or task may use. Get one from `Bus.reader`.

    Iteration, with `for` or `async for`, ends when the writer or this reader closes.
    """

    def __init__(
        self, bus: _core.Bus | _core.RemoteBus, name: str, index: int, timeout: float | None
    ) -> None:
        if not isinstance(bus, _core.Bus | _core.RemoteBus):
            raise InvalidArgument("a Reader is made by Bus.reader")
        super().__init__(bus, name, index, timeout)
        self._start(name, index)


class TokenReader(_core.StepReader, _Reading[_core.Step]):
    """A Reader of decoding steps. Get one from `Bus.token_reader`.

    A step counts as consumed when the next is asked for, or the reader closes.
    """

    def __init__(
        self, bus: _core.Bus | _core.RemoteBus, name: str, index: int, timeout: float | None
    ) -> None:
        if not isinstance(bus, _core.Bus | _core.RemoteBus):
            raise InvalidArgument("a TokenReader is made by Bus.token_reader")
        super().__init__(bus, name, index, timeout)
        self._start(name, index)
