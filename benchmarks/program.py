"""The C++ programs that cases drive."""

import select
import shutil
import subprocess
from functools import partial
from pathlib import Path

import tensorbus as tb
from harness import Skipped, Timing, interleave


def find_program(name: str) -> str:
    build_tree = Path(tb.__file__).parents[2] / "bin"
    program = shutil.which(name, path=build_tree) or shutil.which(name)
    if program is None:
        raise FileNotFoundError(f"{name} is not on PATH; build with -DTENSORBUS_BENCHMARKS=ON")
    return program


def require_device(name: str) -> None:
    try:
        tb.device(name)
    except tb.Error as error:
        raise Skipped(str(error)) from None


class Program:
    """Answers each line of its input with a line."""

    def __init__(self, name: str, *arguments: str) -> None:
        self._name = name
        self._process = subprocess.Popen(
            [find_program(name), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, line: str = "") -> str:
        assert self._process.stdin
        assert self._process.stdout
        print(line, file=self._process.stdin, flush=True)
        if not select.select([self._process.stdout], [], [], 20)[0]:
            self._process.kill()
        if not (answer := self._process.stdout.readline()):
            status = self._process.wait()
            raise RuntimeError(f"{self._name} gave no answer, and ended with status {status}")
        return str(answer)

    def race(self, lines: dict[str, str], rounds: int) -> list[Timing]:
        """Interleaves named contenders, each of which is a line whose answer is its seconds."""
        return interleave({name: partial(self._time, line) for name, line in lines.items()}, rounds)

    def _time(self, line: str) -> float:
        return float(self.ask(line))

    def __enter__(self) -> "Program":
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self._process.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
