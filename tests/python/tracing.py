"""Takes a test's own process through its system calls, one by one."""

import ctypes
import os
import signal
import time

import pytest

from children import TIMEOUT

DETACH, SYSCALL, SEIZE, INTERRUPT = 17, 24, 0x4206, 0x4207
MARK_SYSCALLS, KILL_WITH_TRACER = 0x1, 0x100000
AT_SYSCALL = signal.SIGTRAP | 0x80

_ptrace = ctypes.CDLL(None, use_errno=True).ptrace
_ptrace.argtypes = [ctypes.c_long] * 4


class Traced:
    """Only the process's first thread is traced. It starts out halted."""

    def __init__(self, pid):
        self.pid = pid
        if _ptrace(SEIZE, pid, 0, MARK_SYSCALLS | KILL_WITH_TRACER) != 0:
            pytest.skip(f"needs leave to trace: {os.strerror(ctypes.get_errno())}")
        _ptrace(INTERRUPT, pid, 0, 0)
        os.waitpid(pid, 0)

    def allow(self, calls, is_done):
        """Each call halts it twice: on the way in, and on the way out."""
        return all(self._advance(is_done) for _ in range(2 * calls))

    def release(self):
        """It must be halted, as it is unless `is_done()` came first."""
        assert _ptrace(DETACH, self.pid, 0, 0) == 0

    def kill_at(self, call, is_done):
        """Counts from 0. Returns False if `is_done()` came first. It is killed either way."""
        try:
            return self._advance(is_done) and self.allow(call, is_done)
        finally:
            os.kill(self.pid, signal.SIGKILL)
            while os.WIFSTOPPED(os.waitpid(self.pid, 0)[1]):
                pass

    def _advance(self, is_done):
        deadline = time.monotonic() + TIMEOUT
        _ptrace(SYSCALL, self.pid, 0, 0)
        while not is_done():
            assert time.monotonic() < deadline, "it neither ended its work nor made a call"
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if not pid:
                time.sleep(0.00002)
            elif os.WSTOPSIG(status) == AT_SYSCALL:
                return True
            else:
                assert os.WIFSTOPPED(status), "it ended by itself"
                # The trap that follows an exec is the tracer's own.
                number = os.WSTOPSIG(status)
                _ptrace(SYSCALL, self.pid, 0, 0 if number == signal.SIGTRAP else number)
        return False
