"""A thread that runs jobs in order."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from ._errors import Closed

_Result = TypeVar("_Result")


class Lane:
    """Its thread starts with the first job. An executor's would keep the process from exiting."""

    def __init__(self, name: str) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._jobs = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        # Guards the next two.
        self._changed = threading.Condition()
        self._unfinished = 0
        self._closed = False

    def submit(self, job: Callable[[], _Result]) -> "Future[_Result]":
        future: Future[_Result] = Future()
        with self._changed:
            if self._closed:
                raise Closed("the process group has been destroyed")
            if self._thread.ident is None:
                self._thread.start()
            self._unfinished += 1
            self._jobs.put((job, future))
        return future

    def is_current(self) -> bool:
        """Whether the caller is one of its jobs, or a callback of one."""
        return threading.get_ident() == self._thread.ident

    def drain(self, timeout: float | None = None) -> None:
        """Waits for the jobs so far, and for their futures' callbacks."""
        if self._unfinished and not self.is_current():
            with self._changed:
                self._changed.wait_for(lambda: not self._unfinished, timeout)

    def catch_up(self, future: "Future[Any]") -> None:
        """For a callback that needs a later job: runs those up to it, as no other thread would."""
        while self.is_current() and not future.done() and self._run_next():
            self._count_finished()

    def close(self) -> None:
        """Takes no more jobs, and waits for those that it has."""
        with self._changed:
            self._closed = True
            self._jobs.put(None)
        if self._thread.is_alive() and not self.is_current():
            self._thread.join()

    def _serve(self) -> None:
        while self._run_next():
            self._count_finished()

    def _count_finished(self) -> None:
        with self._changed:
            self._unfinished -= 1
            self._changed.notify_all()

    # A function of its own, so that an idle thread keeps no job's tensors.
    def _run_next(self) -> bool:
        if (entry := self._jobs.get()) is None:
            return False
        job, future = entry
        try:
            result = job()
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(result)
        return True
