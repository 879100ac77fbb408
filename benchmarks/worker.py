"""A second process that runs functions on request."""

import contextlib
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar, cast

T = TypeVar("T")


def _serve(connection: Connection, leads_group: bool) -> None:
    if leads_group:
        os.setpgid(0, 0)
    with contextlib.suppress(EOFError):
        while True:
            _answer(connection)


def _answer(connection: Connection) -> None:
    function, arguments = connection.recv()
    try:
        reply = (True, function(*arguments))
    except Exception:
        reply = (False, traceback.format_exc())
    # Releasing shared tensors takes time, which must not fall into the caller's next round.
    del arguments
    connection.send(reply)


class Worker:
    """Arguments travel by multiprocessing's pickler, to which PyTorch adds its tensor sharing.

    A worker that leads a group takes the processes that it started along when it is killed.
    """

    def __init__(self, timeout: float = 60, leads_group: bool = False) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, leads_group))
        self._process.start()
        theirs.close()
        self._timeout = timeout
        self._leads_group = leads_group

    def start(self, function: Callable[..., object], *arguments: object) -> None:
        self._connection.send((function, arguments))

    def result(self) -> Any:
        if not self._connection.poll(self._timeout):
            raise TimeoutError(f"the worker gave no answer in {self._timeout:g} s")
        try:
            succeeded, value = self._connection.recv()
        except EOFError:
            self._process.join(5)
            raise RuntimeError(f"the worker died with status {self._process.exitcode}") from None
        if not succeeded:
            raise RuntimeError(value)
        return value

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        self.start(function, *arguments)
        return cast(T, self.result())

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        self._connection.close()
        self._process.join(10)
        if self._process.exitcode != 0 and self._leads_group and self._process.pid:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
