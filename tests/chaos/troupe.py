"""The run's processes. All are children of this one, so no signal can reach a stranger."""

import ast
import contextlib
import ctypes
import itertools
import os
import signal
import time

from probes import is_running, own_children
from tensorbus.__main__ import command_path

from .actor import FORK_SIGNAL, TRACE_SIGNAL, Order, live, play
from .stage import Violation, require

PR_SET_CHILD_SUBREAPER = 36


class Troupe:
    """This process never uses a bus or a device, so its forks start warm and clean."""

    def __init__(self, directory, patience):
        adopts = ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
        require(adopts, "this kernel does not let a process adopt its orphans")
        signal.pthread_sigmask(signal.SIG_BLOCK, [FORK_SIGNAL])
        self.directory, self.patience = directory, patience
        self.pids, self.forks, self.forks_seen = {}, set(), 0
        self.server = None
        #: When each stopped process is to go on, and its role if it has one.
        self.stopped = {}
        self.dying, self._serials, self._unread = set(), itertools.count(1), b""
        self._reports, self._pipe = os.pipe()
        os.set_blocking(self._reports, False)

    def start(self, role):
        role.own.births += 1
        self.order([role], Order.WORK)
        director = os.getpid()
        self.pids[role] = os.fork() or live(
            self._pipe, role, lambda: play(role, self._pipe, director)
        )

    def keeper(self):
        """None while there is none."""
        with contextlib.suppress(FileNotFoundError, ChildProcessError):
            pid = int((self.directory / "keeper.pid").read_text())
            if not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                return pid
        return None

    def serve(self):
        """Starts tensorbus serve, which takes over from the keeper."""
        quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        words = [command_path(), "serve"]
        environment = {**os.environ, "TENSORBUS_DIR": str(self.directory)}
        self.server = os.posix_spawn(words[0], words, environment, file_actions=quiet)

    def order(self, roles, order):
        for role in roles:
            role.own.order = next(self._serials) * len(Order) + order

    def command(self, roles, order):
        self.order(roles, order)
        self.wait(
            lambda: [role for role in roles if role.own.obeyed != role.own.order],
            f"did not {order.name.lower()}",
        )

    def kill(self, pid):
        """An actor is replaced once it has gone."""
        self.dying.add(pid)
        self.stopped.pop(pid, None)
        os.kill(pid, signal.SIGKILL)

    def stop(self, pid, role, seconds):
        os.kill(pid, signal.SIGSTOP)
        self.stopped[pid] = time.monotonic() + seconds, role

    def wait(self, laggards, complaint):
        """Until there are no laggards."""
        deadline = time.monotonic() + self.patience
        while self.attend() or (late := laggards()):
            if time.monotonic() > deadline:
                self.accuse(late, complaint)
            time.sleep(0.001)

    def accuse(self, late, complaint):
        """Those that are actors or forks first print their stacks."""
        for each in late:
            if each in self.pids or each in self.forks:
                os.kill(self.pids.get(each, each), TRACE_SIGNAL)
                time.sleep(0.05)
        raise Violation(f"{', '.join(map(str, late))} {complaint}")

    def attend(self):
        """Reads reports after reaping, so that a fork is known before its end is."""
        ended = list(self._reap())
        self._read_reports()
        for pid, status in ended:
            self._note_end(pid, status)
        for pid, (due, role) in list(self.stopped.items()):
            if due <= time.monotonic():
                del self.stopped[pid]
                os.kill(pid, signal.SIGCONT)
                self.order([role] if role else [], Order.WORK)

    def _reap(self):
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                yield ended[0], os.waitstatus_to_exitcode(ended[1])

    def _read_reports(self):
        with contextlib.suppress(BlockingIOError):
            self._unread += os.read(self._reports, 1 << 16)
        *lines, self._unread = self._unread.split(b"\n")
        for kind, pid, text in (line.decode().split(" ", 2) for line in lines):
            require(kind == "fork", ast.literal_eval(text))
            self.forks.add(int(pid))
            self.forks_seen += 1

    def _note_end(self, pid, status):
        role = next((role for role, own in self.pids.items() if own == pid), None)
        self.pids.pop(role, None)
        self.forks.discard(pid)
        self.server = None if pid == self.server else self.server
        self.stopped.pop(pid, None)
        was_killed = pid in self.dying and status == -signal.SIGKILL
        self.dying.discard(pid)
        require(was_killed or status == 0, f"{role or 'a keeper or a fork'} ended with {status}")
        if role and was_killed:
            self.start(role)

    def has_children(self):
        with contextlib.suppress(ChildProcessError):
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            return True
        return False

    def disband(self, grace):
        """After a failure. The grace lets work on a GPU end."""
        for pid in self.stopped:
            os.kill(pid, signal.SIGCONT)
        self.order(self.pids, Order.EXIT)
        deadline = time.monotonic() + grace
        while time.monotonic() < deadline and any(map(is_running, self.pids.values())):
            time.sleep(0.01)
        # A fork may not have reported yet, and any process may start another keeper as it ends.
        while self.has_children():
            for pid in own_children():
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
