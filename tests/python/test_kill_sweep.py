"""Kills a publisher, or the keeper, before each system call of a commit in turn."""

import itertools
import os
import select
import subprocess

import numpy as np
import pytest

from payloads import LENGTH, fill, values
from support import serving
from tracing import Traced

pytest_plugins = ["spawning"]

OLD, NEW, NEXT = 1, 2, 3


def publish(bus, name, value, keys="abc", **options):
    tensors = {key: np.full(LENGTH, value, "uint8") for key in keys}
    return bus.publish(name, tensors, step=value, persist=True, **options)


def draft(bus, name, value):
    specs = dict.fromkeys("abc", ((LENGTH,), "uint8"))
    with bus.create(name, specs, step=value, persist=True) as made:
        for key in specs:
            fill(made[key], value)
    return made.version


def reuse(bus, name, value):
    """A Bus's third version of a name goes into the memory of its first."""
    return publish(bus, name, value)


def parts(bus, name, value):
    publish(bus, name, value, "a", part=0, parts=2)
    return publish(bus, name, value, "bc", part=1, parts=2)


each_way = pytest.mark.parametrize("way", [publish, reuse, draft, parts])
each_stride = pytest.mark.parametrize(
    "stride", [pytest.param(11, id="some"), pytest.param(1, id="all", marks=pytest.mark.full)]
)


def prepare(publisher, way, name):
    versions = [publisher.run(lambda me: way(me.bus, name, OLD)) for _ in range(1 + (way is reuse))]
    return versions[-1]


def look(bus, name):
    with bus.open(name, timeout=10) as snapshot:
        assert sorted(snapshot) == ["a", "b", "c"]
        assert values(snapshot) == {snapshot.step}
        return snapshot.version, snapshot.step


def check_usable(bus, way, name, newest):
    assert way(bus, name, NEXT) == newest + 1
    assert look(bus, name) == (newest + 1, NEXT)
    bus.remove(name)


@each_stride
@each_way
def test_a_killed_publisher_leaves_the_old_version_or_the_new(bus, processes, way, stride):
    outcomes = []
    for call in itertools.count(0, stride):
        (publisher,), name = processes(1), f"model {call}"
        old = prepare(publisher, way, name)
        held = bus.open(name)
        traced = Traced(publisher.pid)
        publisher.start(lambda me, name: way(me.bus, name, NEW), name)
        was_cut_short = traced.kill_at(call, publisher.answered)
        # The keeper has read the dead process's last request once it has answered a later one.
        bus.list()
        version, value = look(bus, name)
        assert (version, value) in [(old, OLD), (old + 1, NEW)], f"at call {call}"
        outcomes.append(value)
        check_usable(bus, way, name, version)
        assert values(held) == {OLD}
        if not was_cut_short:
            break
    assert (outcomes[0], outcomes[-1]) == (OLD, NEW)


@each_stride
@each_way
def test_a_commit_outlasts_a_killed_keeper_and_counts_once(bus, processes, command, way, stride):
    (publisher,) = processes(1)
    for call in itertools.count(0, stride):
        name = f"model {call}"
        # Unlike a keeper that a client starts, this one is the test's child, which it may trace.
        with serving(command) as keeper:
            old = prepare(publisher, way, name)
            held = bus.open(name)
            traced = Traced(keeper.pid)
            publisher.start(lambda me, name: way(me.bus, name, NEW), name)
            was_cut_short = traced.kill_at(call, publisher.answered)
        # The last part may reach a new keeper before the others are back.
        assert publisher.result() in ([0, old + 1] if way is parts else [old + 1]), f"at {call}"
        bus.open(name, newer_than=old, timeout=10).close()
        assert look(bus, name) == (old + 1, NEW), f"at call {call}"
        check_usable(bus, way, name, old + 1)
        assert values(held) == {OLD}
        if not was_cut_short:
            break
    assert call > 0


@pytest.mark.full
def test_a_killed_save_leaves_the_whole_file_or_nothing(bus, processes, tmp_path):
    publish(bus, "model", OLD)
    path, saved = tmp_path / "model.safetensors", []
    for call in itertools.count():
        (saver,) = processes(1)
        saver.open("model")
        traced = Traced(saver.pid)
        saver.start(lambda me: me.snapshot.save(path))
        was_cut_short = traced.kill_at(call, saver.answered)
        assert list(tmp_path.iterdir()) in ([], [path]), f"at call {call}"
        if path.exists():
            saved.append(path.read_bytes())
            path.unlink()
        if not was_cut_short:
            break
    assert len(set(saved)) == 1
    assert saved[0].endswith(bytes([OLD]) * 3 * LENGTH)


@pytest.mark.full
def test_a_keeper_that_is_killed_as_it_takes_over_loses_and_leaves_nothing(bus, bus_dir, command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    for call in itertools.count():
        version = publish(bus, "model", call % 256)
        with subprocess.Popen(["sh", "-c", 'read _; exec "$0" serve', command], **pipes) as keeper:
            traced = Traced(keeper.pid)
            keeper.stdin.write(b"\n")
            was_cut_short = traced.kill_at(
                call, lambda: select.select([keeper.stdout], [], [], 0)[0]
            )
        assert look(bus, "model") == (version, call % 256), f"at call {call}"
        assert sorted(os.listdir(bus_dir)) == ["journal", "keeper.pid", "socket"], f"at call {call}"
        if not was_cut_short:
            break
    assert call > 0


def test_open_or_create_outlasts_a_name_that_goes_and_returns_under_it(bus, processes):
    def open_or_create(me):
        return me.bus.open_or_create("model", lambda: publish(me.bus, "model", NEXT)).step

    (racer,) = processes(1)
    for before, between in itertools.product(range(1, 12, 2), repeat=2):
        publish(bus, "model", OLD)
        traced = Traced(racer.pid)
        racer.start(open_or_create)
        traced.allow(before, lambda: False)
        bus.remove("model")
        traced.allow(between, lambda: False)
        publish(bus, "model", NEW)
        traced.release()
        assert racer.result() in (OLD, NEW, NEXT)
