"""Ranks that die, abort, leave, stall, fork or are interrupted."""

import os
import random
import signal

import numpy as np
import pytest

import tensorbus as tb
from probes import eventually, segment_count
from support_groups import Ranks, begin, fails, seeds, stall

pytest_plugins = ["spawning"]

LONG = 1 << 18  # More elements than a pipe, or one step of staging, holds.

#: Each waits for the last rank.
WAITS = {
    "barrier": lambda me: me.group.barrier(),
    "broadcast": lambda me: me.group.broadcast(np.zeros(3), root=2),
    "all_reduce, symmetric": lambda me: me.group.all_reduce(me.data),
    "all_reduce, ordinary": lambda me: me.group.all_reduce(np.zeros(LONG)),
    "all_to_all": lambda me: me.group.all_to_all(np.zeros(3), np.zeros(3), [1] * 3, [1] * 3),
    "empty": lambda me: me.group.empty(1 << 26, "uint8"),
    "free": lambda me: me.group.free(me.data),
    "register_buffer": lambda me: me.group.register_buffer(tb.empty(8, "uint8")),
    "split": lambda me: me.group.split(0),
    "team": lambda me: me.team.barrier(),
    "send, symmetric": lambda me: me.group.send(me.data, 2),
    "send, ordinary": lambda me: me.group.send(np.zeros(LONG), 2),
    "receive": lambda me: me.group.receive(np.zeros(1), 2),
    "wait_until": lambda me: me.group.wait_until(me.signals, "==", 1),
    "wait_any": lambda me: me.group.wait_any(me.signals, "==", 1, source=2),
}
KINDS_OF_WAIT = ["barrier", "send, ordinary", "receive", "wait_until", "wait_any"]


def prepare(me):
    me.data = me.group.empty(LONG, "float64")
    me.signals = me.group.empty(2, "int64")
    np.asarray(me.signals)[:] = 0
    me.team = me.group.split(0)


def drop_everything(me):
    del me.group, me.team


#: What the last rank does, and what the others are told.
ENDINGS = {
    "abort": (lambda child: child.run(lambda me: me.group.abort(7)), "aborted with status 7"),
    "close": (lambda child: child.run(lambda me: me.group.close()), "left while rank [01] needed"),
    "drop": (lambda child: child.run(drop_everything), "left while rank [01] needed"),
    "exit": (lambda child: child.exit(), "left while rank [01] needed"),
}


@pytest.fixture
def trio(ranks):
    group = ranks(3)
    group.run(prepare)
    return group


def end_the_last(trio, wait, end, message):
    survivors = Ranks(trio[:2])
    for child in survivors:
        stall(child, wait)
    end(trio[2])
    for child in survivors:
        fails(child, tb.PeerDied, f"rank 2 of the group {message}")
    assert survivors.run(lambda me: me.group.lost_ranks()) == [[2], [2]]
    for call in (lambda me: me.group.check(), lambda me: me.team.barrier()):
        survivors.all_fail(call, tb.PeerDied, f"rank 2 of the group {message}")
    survivors.join("job").check_working()


@pytest.mark.parametrize("wait", WAITS)
def test_a_kill_ends_every_wait_and_the_survivors_join_again(trio, wait):
    end_the_last(trio, WAITS[wait], lambda child: child.kill(), "died")


@pytest.mark.parametrize(
    ("ending", "wait"),
    [
        pytest.param(ending, wait, marks=[] if is_short else pytest.mark.full)
        for ending in ENDINGS
        for wait in WAITS
        for is_short in [wait in (KINDS_OF_WAIT if ending in ("abort", "close") else ["barrier"])]
    ],
)
def test_a_rank_that_aborts_or_leaves_ends_every_wait(trio, ending, wait):
    end_the_last(trio, WAITS[wait], *ENDINGS[ending])


@pytest.mark.parametrize(
    "poll",
    [
        lambda me: me.group.test(me.signals, "==", 1),
        lambda me: me.group.atomic_load(me.signals[0], 2),
        lambda me: me.group.compare_exchange(me.signals[0], 1, 2, me.rank),
        lambda me: me.group.put(me.signals, np.zeros(2, np.int64), 2),
        lambda me: me.group.check(),
    ],
    ids=["test", "atomic_load", "compare_exchange", "put", "check"],
)
def test_a_kill_ends_a_loop_that_polls(trio, poll):
    def loop(me):
        while True:
            poll(me)

    begin(trio[0], loop)
    trio[2].kill()
    fails(trio[0], tb.PeerDied, "rank 2 of the group died")


@pytest.mark.parametrize("seed", seeds(1, 20))
def test_a_kill_amid_collectives_never_gives_wrong_data(processes, seed):
    def loop(me, count, symmetric):
        data = np.asarray(me.group.empty(count, "int64")) if symmetric else np.empty(count, int)
        for turn in range(2**62):
            data[:] = turn + me.group.rank
            me.group.all_reduce(data)
            assert (data == 3 * turn + 3).all()
            if turn == 2:
                me.connection.send((None, None))

    choose, group = random.Random(seed), processes(3)
    for _ in range(4):
        group.join().run(loop, choose.choice([1, 5000, LONG]), choose.random() < 0.5)
        victim = choose.randrange(3)
        group.pop(victim).kill()
        for child in group:
            fails(child, tb.PeerDied, f"rank {victim} of the group died")
        group.insert(choose.randrange(3), *processes(1))


def test_a_replacement_joins_while_the_survivors_keep_the_failed_group(trio, processes):
    trio.pop(1).kill()
    trio.all_fail(lambda me: me.group.barrier(), tb.PeerDied, "rank 1")
    trio.run(lambda me: setattr(me, "failed", me.group))
    trio.insert(1, *processes(1))
    trio.join("job").check_working()


def test_a_dead_ranks_memory_stays_readable_and_goes_with_the_last_view(trio):
    def look(me):
        np.asarray(me.data)[:] = me.rank
        me.view = np.asarray(me.group.peer(me.data, 2))
        me.group.barrier()

    trio.run(look)
    trio[2].kill()
    trio[0].run(drop_everything)
    assert trio[0].run(lambda me: set(me.view.tolist())) == {2}
    assert segment_count(trio[0].pid) > 0
    trio[0].run(lambda me: [delattr(me, name) for name in ("view", "data", "signals")])
    eventually(lambda: segment_count(trio[0].pid) == 0)


def test_a_rank_that_leaves_with_its_work_done_fails_nobody(trio):
    def finish(me):
        me.group.send(np.array([5]), 0)
        me.group.put_signal(me.data[:1], np.array([6.0]), me.signals[0], 1, 0)

    def collect(me):
        message = np.zeros(1, int)
        me.group.receive(message, 2)
        me.group.wait_until(me.signals[0], "==", 1, source=2)
        me.group.check()
        return message[0], np.asarray(me.data)[0], me.group.lost_ranks()

    trio[2].run(finish)
    trio[2].exit()
    assert trio[0].run(collect) == (5, 6, [])


def test_a_collective_that_times_out_names_the_late_rank_and_fails_the_group(trio):
    stall(trio[1], WAITS["barrier"])
    trio[0].start(lambda me: me.group.barrier(timeout=0.01))
    fails(trio[0], tb.Timeout, "rank 0 of the group timed out waiting for rank 2")
    trio[2].start(WAITS["barrier"])
    for child in trio[1:]:
        fails(child, tb.Timeout, "rank 0 of the group timed out waiting for rank 2")
    trio.join("job").check_working()


def test_a_wait_for_a_signal_or_a_message_that_times_out_fails_nothing(trio):
    waiter = trio[0]
    waiter.start(lambda me: me.group.wait_until(me.signals, ">=", 4, timeout=0.01))
    fails(waiter, tb.Timeout, "signal 0 at 0, and awaited to be >= 4")
    waiter.start(lambda me: me.group.receive(np.zeros(1), 2, timeout=0))
    fails(waiter, tb.Timeout, "rank 2 was not ready")
    trio.check_working()


@pytest.mark.parametrize("wait", ["barrier", "send, ordinary"])
def test_ctrl_c_halfway_through_a_call_fails_the_group(trio, wait):
    stall(trio[1], WAITS["receive"])
    stall(trio[0], WAITS[wait])
    os.kill(trio[0].pid, signal.SIGINT)
    fails(trio[0], KeyboardInterrupt, None)
    fails(trio[1], tb.PeerDied, "rank 0 of the group broke off")


@pytest.mark.parametrize("wait", ["receive", "wait_until"])
def test_ctrl_c_before_anything_has_moved_leaves_the_group_usable(trio, wait):
    stall(trio[0], WAITS[wait])
    os.kill(trio[0].pid, signal.SIGINT)
    fails(trio[0], KeyboardInterrupt, None)
    trio.check_working()


def test_a_forked_child_is_no_rank_and_its_end_harms_nobody(trio):
    fork = trio[2].fork()
    for call in WAITS["barrier"], WAITS["receive"], lambda me: me.group.put(me.data, me.data, 0):
        fork.start(call)
        fails(fork, tb.Closed, "belongs to the process that forked this one")
    fork.start(lambda me: me.group.all_reduce("no tensor"))
    fails(fork, tb.InvalidArgument, "must be an object with __dlpack__")
    fork.run(lambda me: (me.group.abort(), me.team.close(), me.group.close()))
    fork.exit()
    trio.check_working()


def test_a_forked_child_neither_hides_its_parents_death_nor_keeps_its_place(trio):
    fork = trio[2].fork()
    stall(trio[0], WAITS["barrier"])
    trio[2].kill()
    fails(trio[0], tb.PeerDied, "rank 2 of the group died")
    Ranks([*trio[:2], fork]).join("job").check_working()


def test_the_interpreter_exits_while_a_daemon_thread_waits(trio):
    def wait_in_the_background(me):
        import threading

        threading.Thread(target=me.group.barrier, daemon=True).start()

    trio[2].run(wait_in_the_background)
    stall(trio[0], WAITS["receive"])
    trio[2].exit()
    fails(trio[0], tb.PeerDied, "rank 2 of the group left")
