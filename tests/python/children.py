"""Runs functions in real child processes.

A test's functions and lambdas travel by value, so a child imports only what they use. Each gets the
child's Self as its first argument. What a child must keep between calls, it stores there.
"""

import contextlib
import dis
import functools
import importlib
import io
import marshal
import os
import pickle
import signal
import socket
import subprocess
import sys
import traceback
import types
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle

import tensorbus as tb
from payloads import filled, values
from probes import eventually, has_ended, is_running

TIMEOUT = 60


class Self:
    @functools.cached_property
    def bus(self):
        return tb.Bus()


def _global_names(code):
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return names.union(*map(_global_names, inner))


def _rebuild(code, names, defaults, cells):
    closure = tuple(map(types.CellType, cells))
    scope = {"__builtins__": __builtins__, **names}
    return types.FunctionType(marshal.loads(code), scope, None, defaults, closure)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value):
        if isinstance(value, types.ModuleType):
            return importlib.import_module, (value.__name__,)
        if not isinstance(value, types.FunctionType):
            return NotImplemented
        if "<" not in value.__qualname__ and not value.__module__.startswith("test_"):
            return NotImplemented
        used = _global_names(value.__code__) & value.__globals__.keys()
        names = {name: value.__globals__[name] for name in used}
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return _rebuild, (marshal.dumps(value.__code__), names, value.__defaults__, cells)


class Child:
    """One process. A function's result, or its exception, comes back to the caller."""

    def __init__(self, connection, pid, process=None):
        self._connection = connection
        self._process = process
        self._forks = []
        self.pid = pid

    @classmethod
    def spawn(cls, wrapper=(), **environment):
        ours, theirs = socket.socketpair()
        start = "import sys; sys.path[0] = sys.argv[1]; import children; children.main()"
        arguments = [os.path.dirname(__file__), str(theirs.fileno())]
        with theirs:
            process = subprocess.Popen(
                [*wrapper, sys.executable, "-c", start, *arguments],
                pass_fds=[theirs.fileno()],
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **environment},
            )
        return cls(Connection(ours.detach()), process.pid, process)

    def fork(self):
        """The child forks. Its fork is driven like any other child."""
        ours, theirs = socket.socketpair()
        with theirs:
            self.start(_fork)
            send_handle(self._connection, theirs.fileno(), self.pid)
        self._forks.append(Child(Connection(ours.detach()), self.result()))
        return self._forks[-1]

    def reap(self, fork):
        """Kills one of its forks, with that one's own, and leaves no zombie."""
        self._forks.remove(fork)
        for inner in fork._forks:
            inner.end()
        fork.kill()
        fork.end()
        self.run(lambda me, pid: os.waitpid(pid, 0), fork.pid)

    def start(self, function, *arguments):
        message = io.BytesIO()
        _Pickler(message).dump((function, arguments))
        self._connection.send_bytes(message.getvalue())

    def answered(self, timeout=0):
        return self._connection.poll(timeout)

    def result(self):
        assert self.answered(TIMEOUT), f"process {self.pid} gave no answer in {TIMEOUT} s"
        try:
            value, trace = self._connection.recv()
        except (EOFError, ConnectionError):
            raise ChildProcessError(f"process {self.pid} ended with {self._wait()}") from None
        if trace:
            raise value from ChildProcessError(trace)
        return value

    def run(self, function, *arguments):
        self.start(function, *arguments)
        return self.result()

    def publish(self, name, value, device="cpu", **options):
        """Publishes tensors in which every byte is the value."""
        return self.run(lambda me: me.bus.publish(name, filled(value, device), **options))

    def open(self, name, **options):
        """Keeps the snapshot as me.snapshot, and returns its version."""

        def open_and_keep(me):
            me.snapshot = me.bus.open(name, **options)
            return me.snapshot.version

        return self.run(open_and_keep)

    def values(self):
        return self.run(lambda me: values(me.snapshot))

    def release(self):
        self.run(lambda me: delattr(me, "snapshot"))

    def exit(self):
        """Lets the interpreter end in the ordinary way, with everything still open."""
        self._connection.close()
        assert not self._wait()

    def kill(self):
        if self._process:
            self._process.kill()
        elif is_running(self.pid):
            os.kill(self.pid, signal.SIGKILL)
        self._wait()

    def end(self):
        """Asks first, so that work on a GPU can finish. Only a stuck process is killed."""
        for fork in self._forks:
            fork.end()
        self._connection.close()
        if self._process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
        self.kill()

    def _wait(self):
        if self._process:
            return self._process.wait(TIMEOUT)
        eventually(lambda: has_ended(self.pid))
        return None


def _fork(me):
    descriptor = recv_handle(me.connection)
    if pid := os.fork():
        os.close(descriptor)
        return pid
    me.connection.close()
    me.connection = Connection(descriptor)
    _serve(me)
    sys.exit()


def _answer(me, message):
    try:
        function, arguments = pickle.loads(message)
        return pickle.dumps((function(me, *arguments), None))
    except (Exception, KeyboardInterrupt) as error:
        return pickle.dumps((error, traceback.format_exc()))


def _serve(me):
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            me.connection.send_bytes(_answer(me, me.connection.recv_bytes()))


_self = Self()


def main():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    _self.connection = Connection(int(sys.argv[2]))
    os.set_inheritable(_self.connection.fileno(), False)
    _serve(_self)
