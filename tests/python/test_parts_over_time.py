"""Versions of parts through a keeper's death, kills at random, and a thousand updates."""

import contextlib
import itertools
import os
import random

import numpy as np
import pytest

import tensorbus as tb
from payloads import on, read
from probes import (
    descriptors,
    eventually,
    inode_at,
    keeper_pid,
    kill_keeper,
    segment_count,
    status_bytes,
    stopped,
)
from support import serving
from support_sync import assert_absent, newest, publish_all, trainer, whole_values
from trainer import COLUMNS, ROWS, publish_part

pytest_plugins = ["spawning"]


def test_a_version_and_waiting_parts_come_back_after_the_keeper_s_death(
    bus, bus_dir, spawn, device
):
    ranks = trainer(spawn, 3, device)
    publish_all(ranks, 1)
    publish_all(ranks[:2], 2)
    kill_keeper(bus_dir)
    assert newest(bus) == (1, 1, {1})
    ranks[2].publish(2)
    with bus.open("policy", newer_than=1, timeout=30) as snapshot:
        assert (snapshot.version, whole_values(snapshot)) == (2, {2})


def test_a_reader_brings_back_all_the_parts_of_a_dead_trainer(bus, bus_dir, spawn):
    ranks = trainer(spawn, 2)
    publish_all(ranks, 1, persist=True)
    held = bus.open("policy")
    for rank in ranks:
        rank.child.kill()
    kill_keeper(bus_dir)
    assert newest(bus) == (held.version, 1, {1})


def test_half_a_version_does_not_come_back_and_is_let_go(bus, bus_dir, spawn):
    ranks = trainer(spawn, 2)
    publish_all(ranks, 1, persist=True)
    ranks[1].child.kill()
    kill_keeper(bus_dir)
    assert_absent(bus, "lost when the keeper died")
    assert [publish_part(bus, rank, 2, 1, value=5) for rank in (0, 1)] == [0, 2]
    eventually(lambda: segment_count(ranks[0].child.pid) == 0)
    assert newest(bus) == (2, 1, {5})


def test_a_discarded_part_stays_so_under_the_next_keeper(bus, bus_dir, spawn):
    ranks = trainer(spawn, 3)
    publish_all(ranks[:2], 1, value=9)
    with stopped(ranks[0].child.pid):
        ranks[1].child.kill()
        assert_absent(bus)
        eventually(lambda: segment_count(keeper_pid(bus_dir)) == 0)
        kill_keeper(bus_dir)
    eventually(lambda: segment_count(ranks[0].child.pid) == 0)
    assert [publish_part(bus, rank, 3, 1) for rank in (1, 2, 0)] == [0, 0, 1]
    assert newest(bus) == (1, 1, {1})


def test_serve_takes_over_versions_and_waiting_parts(bus, command):
    for rank, step in ((0, 1), (1, 1), (0, 2)):
        with tb.Bus() as passing:
            publish_part(passing, rank, 2, step, persist=True)
    with serving(command):
        assert newest(bus) == (1, 1, {1})
        assert publish_part(bus, 1, 2, 2) == 2
        assert newest(bus) == (2, 2, {2})
        # Killed, the server would be replaced by this reader, just as the directory is removed.
        assert tb.stop()


def test_memory_is_reused_but_not_while_a_reader_or_a_waiting_step_needs_it(bus):
    def inodes(snapshot):
        return {inode_at(shard.local.address) for shard in snapshot.shards("w")}

    def step(number):
        for rank in (0, 1):
            publish_part(bus, rank, 2, number)
        return bus.open("policy")

    held, used = step(1), set()
    for number in range(2, 30):
        with step(number) as snapshot:
            used |= inodes(snapshot)
    assert len(used) < 20
    for number in (30, 31, 32):
        publish_part(bus, 0, 2, number)
    assert newest(bus) == (29, 29, {29})
    for number in (30, 31, 32):
        publish_part(bus, 1, 2, number)
        assert newest(bus) == (number, number, {number})
    assert whole_values(held) == {1}


def train_for_ever(me, rank, run):
    def has_appeared(step):
        with contextlib.suppress(tb.Timeout), me.bus.open("policy", timeout=0.01) as last:
            return last.metadata["run"] == str(run) and last.step >= step
        return False

    for step in itertools.count():
        value = (100 * run + step) % 256
        publish_part(me.bus, rank, 3, step, value, persist=True, metadata={"run": str(run)})
        # A trainer's collectives keep its ranks within a step or two of each other.
        while step > 0 and not has_appeared(step - 1):
            os.sched_yield()


@pytest.mark.parametrize("runs", [3, pytest.param(40, marks=pytest.mark.full)])
def test_no_reader_sees_a_mixture_whoever_is_killed(bus, bus_dir, spawn, runs):
    chance, seen, parent = random.Random(1), None, spawn()
    for run in range(runs):
        ranks = [parent.fork() for _ in range(3)]
        for rank, child in enumerate(ranks):
            child.start(train_for_ever, rank, run)
        for turn in range(chance.randrange(5, 30)):
            if turn == 3:
                kill_keeper(bus_dir)
            seen = bus.open("policy", newer_than=None if seen is None else seen.version, timeout=30)
            assert whole_values(seen) == {(100 * int(seen.metadata["run"]) + seen.step) % 256}
        for child in chance.sample(ranks, 3):
            child.kill()


@pytest.mark.parametrize("updates", [20, pytest.param(1000, marks=pytest.mark.full)])
@pytest.mark.parametrize("copy", [True, False])
def test_updates_leave_memory_and_descriptors_flat(bus, bus_dir, spawn, device, copy, updates):
    def train(me, steps):
        for step in steps:
            for rank in (0, 1):
                publish_part(me.bus, rank, 2, step, device=device, copy=copy)
            if copy:
                me.bus.open("taken", newer_than=step, timeout=30).close()
            else:
                me.bus.remove("policy", after_readers=1, timeout=30)

    def follow(steps):
        publisher.start(train, steps)
        for step in steps:
            with bus.open("policy", newer_than=step, timeout=30) as snapshot:
                snapshot.read_into(destinations)
            assert (read(local) == step % 256).all()
            if copy:
                bus.publish("taken", {})
        publisher.result()

    def usage():
        pids = (os.getpid(), publisher.pid, keeper_pid(bus_dir))
        memory = [status_bytes("RssAnon", pid) + status_bytes("RssShmem", pid) for pid in pids]
        return np.array([memory, [len(descriptors(pid)) for pid in pids]])

    layout = tb.Layout(tb.Mesh([0, 1]), [tb.Shard(1)])
    local = on(device, np.zeros(layout.local_shape((ROWS, COLUMNS), 1), np.uint8))
    destinations = {"w": tb.Sharded(local, (ROWS, COLUMNS), layout, 1)}
    publisher = spawn()
    settled = 10 + updates // 10
    follow(range(settled))
    allowed = usage() + np.array([[1 << 20], [4]])
    follow(range(settled, settled + updates))
    eventually(lambda: (usage() <= allowed).all())
