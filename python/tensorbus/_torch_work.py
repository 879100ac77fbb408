"""What the back end of torch.distributed gives its callers: Work objects, and errors."""

import functools
from collections.abc import Callable, Sequence
from concurrent import futures
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from ._errors import Error, Timeout, Unsupported
from ._lane import Lane
from ._torch_dynamo import untraced_methods

# Its stub leaves out the constructor, and differs between releases.
_Work: Any = dist.Work


class Outcome(NamedTuple):
    """`event` follows the call's work on a GPU. `source` is the sender, for a receive."""

    event: Any = None
    source: int | None = None


def mark(tensor: torch.Tensor) -> Any:
    """An event after all that is now on the current stream of a CUDA tensor's device, or None."""
    return torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None


def seconds(timeout: timedelta | None, default: float) -> float:
    """PyTorch spells an unset timeout as zero, or as a negative one."""
    given = timeout.total_seconds() if timeout else 0
    return given if given > 0 else default


def for_torch(error: BaseException) -> BaseException:
    """Makes one of our errors also a DistBackendError, which existing programs catch."""
    if not isinstance(error, Error) or isinstance(error, dist.DistBackendError):
        return error
    told = _make_error(type(error), str(error))
    told.__cause__ = error.__cause__
    return told.with_traceback(error.__traceback__)


def _make_error(kind: type, text: str) -> Error:
    return _with_torch_base(kind)(text)


@functools.cache
def _with_torch_base(kind: type) -> type[Error]:
    members = {"__module__": "tensorbus", "__reduce__": lambda it: (_make_error, (kind, str(it)))}
    return type(kind.__name__, (kind, dist.DistBackendError), members)


@untraced_methods
class Work(_Work):  # type: ignore[misc]
    """A call that has ended, or is queued on a GPU."""

    def __init__(self, results: Sequence[torch.Tensor], outcome: Outcome) -> None:
        super().__init__()
        self._results = results
        self._outcome = outcome

    def wait(self, timeout: timedelta | None = None) -> bool:
        if (event := self._outcome.event) is not None:
            torch.cuda.current_stream(event.device).wait_event(event)
        return True

    def synchronize(self) -> None:
        self.wait()

    block_current_stream = synchronize

    def is_completed(self) -> bool:
        return self._outcome.event is None or bool(self._outcome.event.query())

    def exception(self) -> BaseException | None:
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return list(self._results)

    def source_rank(self) -> int:
        self.wait()
        if self._outcome.source is None:
            raise for_torch(Unsupported("source_rank: only a receive has a source"))
        return self._outcome.source

    _source_rank = source_rank

    def get_future(self) -> Any:
        future = self._new_future()
        future.set_result(self.result())
        return future

    def _new_future(self) -> Any:
        # Given its devices, a future orders the streams of those that wait for it.
        devices: list[Any] = list({each.device for each in self._results if each.is_cuda})
        return torch.futures.Future(devices=devices)


@untraced_methods
class PendingWork(Work):
    """A call that another thread makes.

    A wait ends after `limit` seconds unless it has a timeout of its own. `give_up` then runs, and
    says what became of the call.
    """

    def __init__(
        self,
        results: Sequence[torch.Tensor],
        pending: "futures.Future[Outcome]",
        limit: float | None = None,
        give_up: Callable[[], str] = lambda: "the collective goes on",
    ) -> None:
        super().__init__(results, Outcome())
        self._pending = pending
        self._limit = limit
        self._give_up = give_up

    def wait(self, timeout: timedelta | None = None) -> bool:
        limit = seconds(timeout, 0) or self._limit
        try:
            error = self._pending.exception(limit)
        except futures.TimeoutError:
            error = Timeout(f"wait: {limit:g} s have passed, and {self._give_up()}")
        if error is not None:
            raise for_torch(error)
        self._outcome = self._pending.result()
        return super().wait()

    def is_completed(self) -> bool:
        if not self._pending.done():
            return False
        if self._pending.exception() is None:
            self._outcome = self._pending.result()
        return super().is_completed()

    def exception(self) -> BaseException | None:
        error = self._pending.exception() if self._pending.done() else None
        return error and for_torch(error)

    def get_future(self) -> Any:
        def settle() -> None:
            error = self.exception()
            future.set_exception(error) if error else future.set_result(self.result())

        future = self._new_future()
        # To C++, and so to DDP, what set_exception stores is a value. A callback's error is real.
        chained = future.then(lambda done: done.value())
        self._when_done(settle)
        return chained

    def _when_done(self, callback: Callable[[], None]) -> None:
        self._pending.add_done_callback(lambda _: callback())


@untraced_methods
class QueuedWork(PendingWork):
    """A collective on a lane. Callbacks run there too, so theirs have one order on all ranks."""

    def __init__(
        self, results: Sequence[torch.Tensor], lane: Lane, job: Callable[[], Outcome]
    ) -> None:
        super().__init__(results, lane.submit(job))
        self._lane = lane

    def wait(self, timeout: timedelta | None = None) -> bool:
        self._lane.catch_up(self._pending)
        return super().wait(timeout)

    def get_future(self) -> Any:
        self._lane.catch_up(self._pending)
        return super().get_future()


@untraced_methods
class Batch(Work):
    """The calls that were made while a group was coalescing."""

    def __init__(self, works: Sequence[Work]) -> None:
        super().__init__([tensor for work in works for tensor in work._results], Outcome())
        self._works = works

    def wait(self, timeout: timedelta | None = None) -> bool:
        return all(work.wait(timeout) for work in self._works)

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self._works)

    def exception(self) -> BaseException | None:
        return next(filter(None, (work.exception() for work in self._works)), None)
