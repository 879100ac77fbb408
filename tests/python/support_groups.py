"""Drives the ranks of a group, each in a process of its own."""

import pickle
import time

import pytest

from children import TIMEOUT
from probes import eventually, state


def seeds(short, full):
    return [*range(short), *(pytest.param(n, marks=pytest.mark.full) for n in range(short, full))]


def join(child, rank, size, name="job", timeout=TIMEOUT):
    """Starts a child's join. It keeps the group as me.group."""

    def join_and_keep(me):
        me.rank, me.group = rank, me.bus.join(name, rank, size, timeout)

    begin(child, join_and_keep)


def begin(child, function, *arguments):
    """Returns once the child is about to call the function."""

    def announce_and_call(me):
        me.connection.send_bytes(pickle.dumps((None, None)))
        return function(me, *arguments)

    child.start(announce_and_call)
    child.result()


def await_sleep(child):
    eventually(lambda: state(child.pid) == "S")
    assert not child.answered(), f"it did not wait, and gave {child.result()!r}"


def stall(child, function, *arguments):
    """Returns once the child sleeps in the function."""
    begin(child, function, *arguments)
    await_sleep(child)


def fails(child, kind, pattern):
    with pytest.raises(kind, match=pattern):
        child.result()


class Ranks(list):
    def join(self, name="job"):
        for rank, child in enumerate(self):
            join(child, rank, len(self), name)
        self.results()
        return self

    def start(self, function, *arguments):
        for child in self:
            child.start(function, *arguments)

    def results(self):
        """The first error is raised at once, since the other ranks may be waiting for that one."""
        results, deadline = {}, time.monotonic() + TIMEOUT
        while late := [rank for rank in range(len(self)) if rank not in results]:
            assert time.monotonic() < deadline, f"ranks {late} gave no answer"
            results |= {rank: self[rank].result() for rank in late if self[rank].answered(0.002)}
        return [results[rank] for rank in range(len(self))]

    def run(self, function, *arguments):
        self.start(function, *arguments)
        return self.results()

    def all_fail(self, function, kind, pattern):
        self.start(function)
        for child in self:
            fails(child, kind, pattern)

    def check_working(self):
        def add_ranks(me):
            value = memoryview(bytearray([me.group.rank + 1]))
            me.group.all_reduce(value)
            return value[0]

        assert self.run(add_ranks) == [sum(range(len(self) + 1))] * len(self)
