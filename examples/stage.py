"""What the examples stand on: a bus of their own, the command, and processes to kill."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import tensorbus as tb


@contextlib.contextmanager
def temporary_bus() -> Iterator[Path]:
    """Makes a new bus the default of this process and its children, and stops it afterwards."""
    # A loaded model would outlive this process, so SIGTERM must unwind as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="tensorbus-") as directory:
        os.environ["TENSORBUS_DIR"] = directory
        try:
            yield Path(directory)
        finally:
            tb.stop(directory)


def run_command(*arguments: object) -> None:
    print("$ tensorbus", *arguments, flush=True)
    command = [sys.executable, "-m", "tensorbus", *map(str, arguments)]
    if status := subprocess.run(command, check=False).returncode:
        sys.exit(status)


def private_bytes() -> int:
    """The host memory that this process shares with no other. A copy would show here."""
    lines = Path("/proc/self/smaps").read_text().splitlines()
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith("Anonymous:"))


def _serve(connection: Connection, make: Callable[..., Any], arguments: tuple[object, ...]) -> None:
    service = make(*arguments)
    with contextlib.suppress(EOFError):
        while True:
            method, values = connection.recv()
            connection.send(getattr(service, method)(*values))


class Remote:
    """An object that lives in a new process."""

    def __init__(self, make: Callable[..., Any], *arguments: object) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, make, arguments), daemon=True)
        self._process.start()
        theirs.close()
        self.pid = self._process.pid

    def call(self, method: str, *arguments: object) -> Any:
        self.start(method, *arguments)
        return self.result()

    def start(self, method: str, *arguments: object) -> None:
        self._method = method
        with contextlib.suppress(ConnectionError):
            self._connection.send((method, arguments))

    def result(self) -> Any:
        with contextlib.suppress(EOFError, ConnectionError):
            if self._connection.poll(600):
                return self._connection.recv()
        sys.exit(f"process {self.pid} gave no answer to {self._method}")

    def kill(self) -> None:
        self._process.kill()
        self._process.join()
