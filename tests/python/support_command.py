"""Runs the tensorbus command on a terminal."""

import contextlib
import fcntl
import os
import pty
import select
import struct
import subprocess
import termios

import pytest


def terminal_output(command, *arguments, kind="xterm", size=(0, 0)):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))
    output = b""
    with subprocess.Popen(
        [command, *arguments], stdout=theirs, stderr=theirs, env=os.environ | {"TERM": kind}
    ) as process:
        os.close(theirs)
        # Reading fails once nobody has the other side open, the keeper included.
        with contextlib.suppress(OSError):
            while select.select([ours], [], [], 30)[0]:
                output += os.read(ours, 4096)
            pytest.fail("something still holds the terminal")
    os.close(ours)
    assert process.returncode == 0
    return output.decode()
