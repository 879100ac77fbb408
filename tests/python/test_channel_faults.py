"""Channels among real processes, which are killed, restarted, interrupted and forked."""

import contextlib
import itertools
import mmap
import os
import random
import signal
from pathlib import Path

import pytest

import tensorbus as tb
from probes import GLANCE, eventually, kill_keeper, names, state
from support import python_process
from support_channels import backlog, drain, payload, rows, status
from support_sim import Sim

pytest_plugins = ["spawning"]


def start_writer(me, *messages):
    me.writer = me.bus.writer("c", capacity=4096)
    for message in messages:
        me.writer.send(message)


def send_for_ever(me, name):
    """Half of the messages are claims, so that many kills come in the middle of one."""
    writer = me.bus.writer(name, capacity=1 << 18)
    for sequence in itertools.count():
        data = payload(sequence, 60_000)
        if sequence % 2:
            writer.send(data)
            continue
        with writer.claim(len(data)) as claim:
            for start in range(0, len(data), 256):
                claim.data[start : start + 256] = data[start : start + 256]


@pytest.mark.parametrize("rounds", [12, pytest.param(300, marks=pytest.mark.full)])
def test_a_killed_writer_leaves_all_that_it_committed_and_nothing_torn(bus, spawn, rounds):
    parent, moments = spawn(), random.Random(rounds)
    for name in map(str, range(rounds)):
        writer = parent.fork()
        writer.start(send_for_ever, name)
        reader = bus.reader(name, timeout=30)
        first = [bytes(reader.receive(30)) for _ in range(moments.randrange(100))]
        writer.kill()
        committed = status(bus, name).sent
        rest, end = drain(reader)
        assert end is tb.PeerDied
        # The count rises just before the message is announced.
        assert len(first + rest) in (committed - 1, committed)
        assert first + rest == [payload(sequence, 60_000) for sequence in range(len(first + rest))]


def test_a_claim_that_was_not_committed_dies_with_its_writer(bus, spawn):
    def claim(me):
        me.claim = me.writer.claim(4)
        me.claim.data[:] = b"half"

    writer = spawn()
    writer.run(start_writer, b"a", b"b")
    writer.run(claim)
    writer.kill()
    assert status(bus, "c").state == "broken"
    assert drain(bus.reader("c")) == ([b"a", b"b"], tb.PeerDied)


def is_being_torn_down(pid):
    return any(state(f"{pid}/task/{task}") not in "ZX" for task in os.listdir(f"/proc/{pid}/task"))


def wait_blocking(me, pid):
    return *drain(me.reader), is_being_torn_down(pid)


def wait_in_asyncio(me, pid):
    import asyncio

    async def main():
        received = []
        try:
            async for message in me.reader:
                received.append(bytes(message))
        except tb.PeerDied:
            return received, tb.PeerDied, is_being_torn_down(pid)

    return asyncio.run(main())


@pytest.mark.parametrize("resident", [0, pytest.param(4 << 30, marks=pytest.mark.full)])
def test_sleeping_readers_learn_of_a_kill_before_its_memory_is_freed(bus, spawn, resident):
    def start(me):
        me.memory = mmap.mmap(-1, resident + 1, flags=mmap.MAP_PRIVATE)
        # Huge pages would be freed too soon for the order to show.
        with contextlib.suppress(OSError):
            me.memory.madvise(mmap.MADV_NOHUGEPAGE)
        me.memory[::4096] = bytes(resident // 4096 + 1)
        me.writer = me.bus.writer("c", readers=3)
        me.writer.send(b"last")

    writer, readers = spawn(), [spawn() for _ in range(3)]
    writer.run(start)
    for index, wait in enumerate([wait_blocking, wait_in_asyncio, wait_in_asyncio]):
        readers[index].run(
            lambda me, index: setattr(me, "reader", me.bus.reader("c", index)), index
        )
        readers[index].start(wait, writer.pid)
    if resident:
        assert not readers[-1].answered(1)
    eventually(lambda: backlog(bus, "c") == 0 and all(state(each.pid) == "S" for each in readers))
    os.kill(writer.pid, signal.SIGKILL)
    for reader in readers:
        received, end, early = reader.result()
        assert (received, end) == ([b"last"], tb.PeerDied)
        assert early or not resident


ENDINGS = {
    "pass": tb.Closed,
    "sys.exit()": tb.Closed,
    "bus.close(); os._exit(0)": tb.Closed,
    "1 / 0": tb.PeerDied,
    "raise KeyboardInterrupt": tb.PeerDied,
    "os._exit(0)": tb.PeerDied,
}


@pytest.mark.parametrize(("ending", "expected"), ENDINGS.items(), ids=ENDINGS)
def test_only_a_clean_exit_is_a_clean_end(bus, ending, expected):
    program = f"""
        import os, sys, tensorbus as tb
        def main():
            bus = tb.Bus()
            writer = bus.writer("c")
            writer.send(b"last")
            print("sent", flush=True)
            {ending}
            return writer
        kept = main()
    """
    with python_process(program) as (process, _):
        process.wait(30)
    assert drain(bus.reader("c")) == ([b"last"], expected)


def test_a_killed_readers_replacement_starts_at_the_first_message_not_consumed(bus, spawn):
    def read(me):
        me.reader = me.bus.reader("c")
        me.held = [me.reader.receive(30) for _ in range(3)][1]

    writer, reader = bus.writer("c", capacity=512), spawn()
    for number in range(4):
        writer.send(bytes([number]))
    reader.run(read)
    with pytest.raises(tb.AlreadyExists, match=str(reader.pid)):
        bus.reader("c", timeout=0)
    reader.kill()
    writer.send(b"\4", timeout=0)
    with pytest.raises(tb.Timeout, match=rf"reader 0 \(process {reader.pid}, which has gone"):
        writer.send(b"no room", timeout=0.01)
    writer.close()
    assert drain(bus.reader("c")) == ([b"\1", b"\2", b"\3", b"\4"], tb.Closed)


def test_a_step_that_a_killed_reader_was_handling_goes_to_its_replacement(bus, spawn):
    def read(me):
        me.reader = me.bus.token_reader("t")
        return [rows(me.reader.receive(30)) for _ in range(2)]

    with bus.token_writer("t") as engine:
        for token in range(3):
            engine.send([token])
    reader = spawn()
    assert reader.run(read) == [[[0]], [[1]]]
    reader.kill()
    assert drain(bus.token_reader("t"), rows) == ([[[1]], [[2]]], tb.Closed)


def test_a_restarted_writer_starts_a_new_stream_and_a_second_live_one_is_refused(bus, spawn):
    first = spawn()
    first.run(start_writer, b"old")
    old = bus.reader("c")
    with pytest.raises(tb.AlreadyExists, match=str(first.pid)):
        bus.writer("c")
    first.kill()
    with bus.writer("c") as writer:
        writer.send(b"new")
    assert drain(old) == ([b"old"], tb.PeerDied)
    assert drain(bus.reader("c"), lambda new: (new.sequence, bytes(new)))[0] == [(0, b"new")]


def test_a_reader_that_has_seen_the_end_waits_for_the_next_channel(bus, spawn):
    bus.writer("c", readers=2).abort()
    assert drain(bus.reader("c")) == ([], tb.PeerDied)
    follower = spawn()
    follower.start(lambda me: drain(me.bus.reader("c", timeout=None)))
    assert not follower.answered(GLANCE)
    with bus.writer("c") as writer:
        writer.send(b"new")
    assert follower.result() == ([b"new"], tb.Closed)


def test_one_of_racing_writers_wins(bus, spawn):
    def race(me, name):
        with contextlib.suppress(tb.AlreadyExists):
            me.writer = me.bus.writer(name)
            return me.writer.send(b"%d" % os.getpid())

    racers = [spawn() for _ in range(3)]
    for name in "abcdef":
        for racer in racers:
            racer.start(race, name)
        (winner,) = [racer.pid for racer in racers if racer.result()]
        assert int(bytes(bus.reader(name).receive(0))) == winner


def test_a_channel_outlives_the_keeper_and_still_notices_death(bus, bus_dir, spawn):
    writer = spawn()
    writer.run(lambda me: setattr(me, "writer", me.bus.writer("c", readers=2)))
    early = bus.reader("c")
    kill_keeper(bus_dir)
    writer.run(lambda me: me.writer.send(b"after"))
    assert bytes(early.receive(30)) == b"after"
    late = bus.reader("c", index=1, timeout=30)
    kill_keeper(bus_dir)
    writer.kill()
    assert drain(early) == ([], tb.PeerDied)
    assert drain(late) == ([b"after"], tb.PeerDied)


def test_a_closed_channel_stays_until_it_is_read_to_its_end(bus, spawn):
    writer = spawn()
    writer.run(start_writer, b"kept")
    writer.exit()
    with bus.reader("c") as reader:
        assert bytes(reader.receive(0)) == b"kept"
    assert status(bus, "c").state == "closed"
    assert drain(bus.reader("c")) == ([], tb.Closed)
    eventually(lambda: not names(bus))


def test_a_removed_channel_serves_those_who_have_it_and_frees_its_name(bus):
    writer, reader = bus.writer("c"), bus.reader("c")
    bus.remove("c")
    with pytest.raises(tb.NotFound):
        bus.reader("c", timeout=0)
    replacement = bus.writer("c")
    with writer:
        writer.send(b"old")
    assert drain(reader) == ([b"old"], tb.Closed)
    replacement.send(b"new")
    assert bytes(bus.reader("c").receive(0)) == b"new"


def read_damaged_rings(me, kind):
    """Changes one byte of a first message, or of its slot, in the writer's own mapping."""
    import ctypes

    def send():
        if kind == "steps":
            return writer.send([[1, 2], [3]], request_ids=[5, 6], states=[0, 1])
        return writer.send({"x": b"abcd"} if kind == "tensors" else bytes(100))

    def look(item):
        if kind == "steps":
            return rows(item), item.states, item.request_ids, item.top_logprobs().tolist()
        return [item[name].tobytes() for name in item] if item.has_tensors else bytes(item)

    def rings():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return {line.split("-")[0] for line in lines if "tensorbus-segment" in line}

    slot, area, ends = 768, 768 + 2 * 128, set()
    for offset in [*range(slot + 8, slot + 48, 3), *range(area, area + 56)]:
        before = rings()
        if kind == "steps":
            writer = me.bus.token_writer(str(offset), 2, 2, capacity=256)
        else:
            writer = me.bus.writer(str(offset), capacity=256)
        (address,) = rings() - before
        send()
        writer.close()
        # A step this short lies in its slot.
        place = offset - area + slot + 48 if kind == "steps" and offset >= area else offset
        ctypes.c_uint8.from_address(int(address, 16) + place).value ^= 0x95
        reader = (me.bus.token_reader if kind == "steps" else me.bus.reader)(str(offset))
        ends.add(drain(reader, look)[1])
        me.kept = [*getattr(me, "kept", ()), writer, reader]
    return ends


@pytest.mark.parametrize("kind", ["bytes", "tensors", "steps"])
def test_a_damaged_ring_is_corrupt_and_never_a_crash(spawn, kind):
    assert spawn().run(read_damaged_rings, kind) == {tb.Corrupt, tb.Closed}


def open_everything(me):
    me.writer, me.reader = me.bus.writer("c", capacity=128), me.bus.reader("c")
    me.engine, me.front = me.bus.token_writer("t"), me.bus.token_reader("t")
    me.writer.send(b"held")
    me.engine.send([7])
    me.message, me.step = me.reader.receive(0), me.front.receive(0)
    me.other = me.bus.writer("other")
    me.claim = me.other.claim(1)


def first_async(reader):
    import asyncio

    return asyncio.run(reader.__anext__())


def test_a_forked_child_gets_closed_and_ends_nothing_of_its_parents(bus, spawn):
    parent = spawn()
    parent.run(open_everything)
    child = parent.fork()
    for use in [
        lambda me: me.writer.send(b""),
        lambda me: me.writer.claim(1),
        lambda me: me.engine.send([1]),
        lambda me: me.reader.receive(0),
        lambda me: me.reader.fileno(),
        lambda me: list(me.front),
        lambda me: first_async(me.reader),
        lambda me: bytes(me.message),
        lambda me: me.message.data,
        lambda me: me.claim.data,
        lambda me: me.claim.commit(),
    ]:
        with pytest.raises(tb.Closed, match="forked"):
            child.run(use)
    assert child.run(lambda me: rows(me.step)) == [[7]]
    child.run(lambda me: [me.message.release(), me.front.close(), me.engine.abort()])
    child.exit()
    assert [(status(bus, name).state, backlog(bus, name)) for name in "ct"] == [("open", 1)] * 2
    assert parent.run(lambda me: (bytes(me.message), me.claim.commit())) == (b"held", True)


def test_a_forked_child_does_not_hide_its_parents_death(bus, spawn):
    parent = spawn()
    parent.run(open_everything)
    parent.fork()
    parent.kill()
    assert drain(bus.reader("c")) == ([b"held"], tb.PeerDied)


WAITS = {
    "send": (lambda me: me.writer.send(b"no room"), "writer"),
    "receive": (lambda me: me.reader.receive(), "reader"),
    "step": (lambda me: next(me.front), "front"),
}


def signalled(child, wait, number):
    child.start(wait)
    assert not child.answered(GLANCE)
    os.kill(child.pid, number)
    return child.result()


def test_ctrl_c_ends_a_wait_and_leaves_both_ends_usable(spawn):
    def use(me):
        me.message.release()
        me.writer.send(b"again", timeout=0)
        return bytes(me.reader.receive(0))

    child = spawn()
    child.run(open_everything)
    for wait, _ in WAITS.values():
        with pytest.raises(KeyboardInterrupt):
            signalled(child, wait, signal.SIGINT)
    assert child.run(use) == b"again"


@pytest.mark.parametrize(("wait", "end"), WAITS.values(), ids=WAITS)
def test_a_signal_handler_may_close_the_end_whose_wait_it_interrupts(spawn, wait, end):
    def prepare(me):
        open_everything(me)
        signal.signal(signal.SIGTERM, lambda *_: getattr(me, end).close())

    child = spawn()
    child.run(prepare)
    with pytest.raises((tb.Closed, StopIteration)):
        signalled(child, wait, signal.SIGTERM)


@pytest.mark.parametrize("wait", [wait for wait, _ in WAITS.values()], ids=WAITS)
def test_a_signal_handler_that_repeats_the_call_it_interrupts_is_refused(spawn, wait):
    def prepare(me):
        open_everything(me)
        signal.signal(signal.SIGTERM, lambda *_: wait(me))

    child = spawn()
    child.run(prepare)
    with pytest.raises(tb.InvalidArgument, match="signal handler"):
        signalled(child, wait, signal.SIGTERM)


def test_a_signal_handler_may_end_a_writer_in_the_middle_of_a_send(bus, spawn):
    def prepare(me):
        me.engine = me.bus.token_writer("t", device="sim:0")
        sim = Sim()
        hold = sim.hold(0, None)
        signal.signal(signal.SIGTERM, lambda *_: [sim.release(hold), me.engine.close()])

    child = spawn()
    child.run(prepare)
    with pytest.raises(tb.Closed):
        signalled(child, lambda me: me.engine.send([1]), signal.SIGTERM)
    assert drain(bus.token_reader("t"), rows) == ([], tb.Closed)
