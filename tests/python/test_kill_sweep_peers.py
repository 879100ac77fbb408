"""Kills a channel's writer, or a rank, before one system call after another."""

import contextlib
import itertools

import pytest

import tensorbus as tb
from children import TIMEOUT
from payloads import LENGTH, fill, values
from support_groups import begin, stall
from tracing import Traced

pytest_plugins = ["spawning"]
pytestmark = pytest.mark.full

#: What each adds to a sum.
VICTIM, REPLACEMENT = 1, 2
#: A group starts with hundreds of calls. At 1 the test takes 20 s.
STRIDE = 11


def test_a_killed_writer_leaves_a_whole_prefix_and_a_free_name(bus, processes):
    messages = [bytes([size % 251]) * size for size in (1, 5000, 70)]

    def write(me):
        with me.bus.writer("events") as writer:
            for message in messages:
                writer.send(message)

    for call in itertools.count():
        (victim,), received = processes(1), []
        traced = Traced(victim.pid)
        victim.start(write)
        was_cut_short = traced.kill_at(call, victim.answered)
        bus.list()
        with contextlib.suppress(tb.NotFound, tb.PeerDied):
            received.extend(map(bytes, bus.reader("events", timeout=0)))
            assert received == messages, f"a clean end at call {call}"
        assert received == messages[: len(received)]
        bus.writer("events").close()
        bus.remove("events")
        if not was_cut_short:
            break
    assert received == messages


@pytest.mark.parametrize("first", ["victim", "survivor"])
def test_a_rank_that_is_killed_as_a_group_starts_can_be_replaced(processes, first):
    def add(me, rank, value):
        with me.bus.join("job", rank, 2, timeout=TIMEOUT) as group:
            total = group.empty((LENGTH,), "uint8")
            fill(total, value)
            group.all_reduce(total)
            return values({"total": total})

    def outlast(me):
        while True:
            with contextlib.suppress(tb.PeerDied):
                if (total := add(me, 1, 1)) != {1 + VICTIM}:
                    return total

    survivor, replacement = processes(2)
    for call in itertools.count(0, STRIDE):
        (victim,) = processes(1)
        traced = Traced(victim.pid)
        victim.start(add, 0, VICTIM)
        ahead = min(call, 40) if first == "victim" else 0
        traced.allow(ahead, victim.answered)
        (stall if first == "survivor" else begin)(survivor, outlast)
        was_cut_short = traced.kill_at(call - ahead, victim.answered)
        assert replacement.run(add, 0, REPLACEMENT) == survivor.result() == {1 + REPLACEMENT}, (
            f"at call {call}"
        )
        if not was_cut_short:
            break
