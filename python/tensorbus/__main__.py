"""Runs the tensorbus command that came with this package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def command_path() -> Path:
    """The native executable."""
    return (Path(__file__).parent / "bin" / "tensorbus").resolve()


def main() -> NoReturn:
    """Replaces this process with the command."""
    # Python ignores these, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    path = str(command_path())
    try:
        os.execv(path, [path, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"tensorbus: run {path}: {error.strerror}; build or install tensorbus again")


if __name__ == "__main__":
    main()
