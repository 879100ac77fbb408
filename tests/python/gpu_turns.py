"""A test that watches the GPU's free memory must have it alone, even under pytest-xdist."""

import contextlib
import fcntl
import os
from pathlib import Path

HERE = Path(__file__)


@contextlib.contextmanager
def _locked(path, how):
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        # A test's forks have the descriptor too.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


@contextlib.contextmanager
def turn(alone):
    with contextlib.ExitStack() as stack:
        # Whoever waits holds the door, or a stream of sharers would keep it waiting for ever.
        with _locked(HERE.parent, fcntl.LOCK_EX):
            stack.enter_context(_locked(HERE, fcntl.LOCK_EX if alone else fcntl.LOCK_SH))
        yield
