"""What the kernel says of processes, and bounded waiting for it to change."""

import contextlib
import os
import signal
import time
from pathlib import Path

#: How long a test watches for something that must not happen. A short time only makes it lenient.
GLANCE = 0.15


def eventually(condition, timeout=15):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.002)
    return result


def _state_and_parent(pid):
    try:
        letter, parent, *_ = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return "X", None
    return letter.decode(), int(parent)


def state(pid):
    return _state_and_parent(pid)[0]


def own_children():
    """Not every kernel has /proc/self/task/*/children."""
    pids = map(int, filter(str.isdigit, os.listdir("/proc")))
    return [pid for pid in pids if _state_and_parent(pid)[1] == os.getpid()]


def is_running(pid):
    return state(pid) not in "ZX"


def has_ended(pid):
    """As waitpid would say. Its first thread is a zombie while the others still hold its files."""
    try:
        return not is_running(pid) and len(os.listdir(f"/proc/{pid}/task")) <= 1
    except (FileNotFoundError, ProcessLookupError):
        return True


def descriptors(pid="self"):
    """What each open descriptor refers to."""
    targets = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(link))
    return targets


def segment_count(pid="self"):
    """The descriptors and mappings through which a process keeps shared host memory alive."""
    mappings = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return sum("tensorbus-segment" in line for line in mappings + descriptors(pid))


def inode_at(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, _, _, _, inode, *_ = line.split()
        start, end = (int(bound, 16) for bound in span.split("-"))
        if start <= address < end:
            return int(inode)
    return None


def status_bytes(field, pid="self"):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def private_bytes():
    lines = Path("/proc/self/smaps").read_text().splitlines()
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith("Anonymous:"))


def keeper_pid(directory):
    """The running keeper of a test's own bus."""

    def running():
        with contextlib.suppress(FileNotFoundError, ValueError):
            pid = int((directory / "keeper.pid").read_text())
            return is_running(pid) and pid
        return None

    return eventually(running)


def kill_keeper(directory):
    pid = keeper_pid(directory)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_running(pid))


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        eventually(lambda: state(pid) in "Tt")
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def names(bus):
    return {listing.name: listing.version for listing in bus.list()}


def readers(bus, name):
    return sorted(next(item.reader_pids for item in bus.list() if item.name == name))
