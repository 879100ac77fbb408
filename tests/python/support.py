"""What several of the Python package's test files need."""

import contextlib
import os
import select
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np

import tensorbus as tb

PATIENCE = 120


def _python(source, environment):
    folders = [Path(tb.__file__).parent.parent, Path(__file__).parent, os.getenv("PYTHONPATH")]
    path = os.pathsep.join(str(folder) for folder in folders if folder)
    return {
        "args": [sys.executable, "-c", textwrap.dedent(source)],
        "env": {**os.environ, "PYTHONPATH": path, **environment},
        "text": True,
    }


def run_python(source, quiet=True, **environment):
    """Runs a program to a clean end, and returns what it printed."""
    ended = subprocess.run(**_python(source, environment), capture_output=True, timeout=PATIENCE)
    assert ended.returncode == 0, ended.stderr
    assert not (quiet and ended.stderr), ended.stderr
    return ended.stdout.strip()


@contextlib.contextmanager
def python_process(source, **environment):
    """Starts a program, and gives its process and the first line that it prints."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(**_python(source, environment), **pipes) as process:
        try:
            assert select.select([process.stdout], [], [], PATIENCE)[0], "it printed nothing"
            line = process.stdout.readline()
            assert line, "it ended early"
            yield process, line.strip()
        finally:
            process.kill()


@contextlib.contextmanager
def serving(command, wrapper=()):
    with subprocess.Popen([*wrapper, command, "serve"], stdout=subprocess.PIPE) as server:
        try:
            assert select.select([server.stdout], [], [], 30)[0]
            assert server.stdout.readline().startswith(b"serving ")
            yield server
        finally:
            server.kill()


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


def random_bytes(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, count, dtype=np.uint8)


def on_device(array, device):
    return tb.as_tensor(array).copy_to(device)


def to_numpy(tensor):
    return np.asarray(tensor.copy_to("cpu"))
