"""Processes that share nothing but the bus's directory, and users who must stay out."""

import functools
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import container
import tensorbus as tb
from payloads import filled, noise, values
from probes import descriptors, eventually, names
from support import serving
from support_groups import Ranks, fails, stall

pytest_plugins = ["spawning"]

NOBODY, STRANGER = 65534, 65533
IS_ROOT = os.geteuid() == 0
USER = NOBODY if IS_ROOT else os.geteuid()
UNSHARE = ["unshare", "--pid", "--ipc", "--mount", "--mount-proc", "--kill-child"]
UNSHARE += [] if IS_ROOT else ["--map-current-user", "--keep-caps"]

needs_root = pytest.mark.skipif(not IS_ROOT, reason="only root can act as another user")


@functools.cache
def why_no_containers():
    try:
        trial = subprocess.run([*UNSHARE, "setpriv", "true"], capture_output=True, text=True)
    except FileNotFoundError as error:
        return str(error)
    return trial.returncode and trial.stderr.strip()


@pytest.fixture
def volume(bus_dir):
    """The bus's directory, as it is called outside."""
    if problem := why_no_containers():
        pytest.skip(f"needs namespaces: {problem}")
    (directory := bus_dir / "volume").mkdir(0o700)
    os.chown(directory, USER, -1)
    return directory


def contained(volume, user=USER):
    return [*UNSHARE, sys.executable, container.__file__, volume, str(user)]


@pytest.fixture
def pair(volume, spawn):
    """Two containers. The keeper is in the first."""
    both = Ranks(spawn(contained(volume)) for _ in range(2))
    for each in both:
        each.run(lambda me: me.bus.list())
    return both


def keeper_processes(me):
    """Those of this container."""
    others = (pid for pid in os.listdir("/proc") if pid.isdigit() and pid != "1")
    return [pid for pid in others if "anon_inode:[eventpoll]" in descriptors(pid)]


def test_containers_share_snapshots_channels_and_a_group_and_nothing_else(pair):
    def look_around(me):
        spaces = {os.readlink(f"/proc/self/ns/{kind}") for kind in ("pid", "ipc", "mnt")}
        places = {os.stat(path).st_dev for path in ("/proc", "/tmp", "/dev/shm")}
        return os.getpid(), os.getuid(), spaces | places

    def write(me):
        with me.bus.writer("events") as writer:
            for seed in range(300):
                writer.send(noise((seed * 10,), "uint32", seed))

    def exchange(me):
        own = me.group.empty((2, 50_000), "uint32")
        tb.copy(own, noise(own.shape, "uint32", me.rank))
        me.group.all_reduce(own[0])
        me.group.barrier()
        return own[0].tobytes(), me.group.peer(own, 1 - me.rank)[1].tobytes()

    first, second = pair
    ours, theirs = pair.run(look_around)
    assert ours[:2] == theirs[:2] == (1, USER) and USER != 0
    assert not ours[2] & theirs[2]

    # Each is far larger than its /dev/shm and its /tmp.
    first.run(lambda me: me.bus.publish("first", filled(1, length=8 << 20)))
    second.publish("second", 2, "sim:0")
    first.open("second")
    second.open("first")
    assert (first.values(), second.values()) == ({2}, {1})

    first.start(write)
    received = second.run(lambda me: [bytes(message) for message in me.bus.reader("events")])
    first.result()
    assert received == [noise((seed * 10,), "uint32", seed).tobytes() for seed in range(300)]

    inputs = [noise((2, 50_000), "uint32", rank) for rank in range(2)]
    total = np.add(*inputs)[0].tobytes()
    assert pair.join().run(exchange) == [(total, each[1].tobytes()) for each in inputs[::-1]]


def test_a_killed_container_is_noticed_and_the_other_brings_names_back(pair):
    def start_writing(me):
        me.writer = me.bus.writer("events")
        me.writer.send(b"last words")

    def hold(me):
        me.kept, me.reader = me.bus.open("kept"), me.bus.reader("events")

    first, second = pair
    first.publish("gone", 1)
    first.publish("kept", 2, persist=True)
    second.publish("own", 3)
    first.run(start_writing)
    second.run(hold)
    second.open("gone")
    assert second.run(lambda me: me.snapshot.publisher_alive)
    assert list(map(len, pair.run(keeper_processes))) == [1, 0]
    pair.join()
    stall(second, lambda me: me.group.barrier())

    first.kill()
    fails(second, tb.PeerDied, "rank 0")
    assert second.run(lambda me: bytes(me.reader.receive(0))) == b"last words"
    eventually(lambda: second.run(keeper_processes))
    assert second.run(lambda me: names(me.bus)) == {"kept": 1, "own": 1, "events": 1}
    with pytest.raises(tb.PeerDied, match="died"):
        second.run(lambda me: me.reader.receive(10))
    assert not second.run(lambda me: me.snapshot.publisher_alive)
    assert second.values() == {1}
    assert second.run(lambda me: values(me.bus.open("kept"))) == {2}
    assert second.run(lambda me: me.bus.open("own").publisher_alive)


def test_serve_keeps_a_persistent_name_from_one_container_to_the_next(volume, spawn, command):
    loader, engine = (spawn(contained(volume)) for _ in range(2))
    loader.publish("model", 1, persist=True)
    with serving(command, contained(volume)):
        loader.exit()
        engine.open("model")
        assert engine.values() == {1}
        assert not engine.run(keeper_processes)


def connect(directory):
    client = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    client.settimeout(10)
    client.connect(f"{directory}/socket")
    return client


@needs_root
def test_another_user_is_kept_out_whatever_the_directorys_mode(volume, spawn):
    def listen(me):
        with connect(os.environ["TENSORBUS_DIR"]) as client:
            return client.recv(4096)

    owner, stranger = spawn(contained(volume)), spawn(contained(volume, STRANGER))
    owner.publish("model", 1)
    for mode in 0o700, 0o755:
        volume.chmod(mode)
        (volume / "socket").chmod(0o777)
        for call in (lambda me: tb.Bus()), (lambda me: tb.stop()):
            with pytest.raises(tb.PermissionDenied, match=f"user {NOBODY}.*user {STRANGER}"):
                stranger.run(call)
    assert stranger.run(listen) == b""
    owner.open("model")
    assert owner.values() == {1}


def test_a_directory_that_others_can_write_is_refused(bus_dir):
    shared = bus_dir / "shared"
    shared.mkdir()
    shared.chmod(0o777)
    with pytest.raises(tb.PermissionDenied, match="shared"):
        tb.Bus(shared)
    assert not list(shared.iterdir())


@needs_root
def test_even_root_is_refused_another_users_directory(bus_dir):
    theirs = bus_dir / "theirs"
    theirs.mkdir(0o700)
    os.chown(theirs, NOBODY, NOBODY)
    with pytest.raises(tb.PermissionDenied, match=str(NOBODY)):
        tb.Bus(theirs)
    assert not list(theirs.iterdir())


@needs_root
def test_a_client_refuses_a_socket_that_another_user_serves(bus_dir, processes):
    def listen_as_nobody(me):
        me.server = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        me.server.bind(str(bus_dir / "socket"))
        os.setuid(NOBODY)
        me.server.listen()

    processes(1, connect=False).run(listen_as_nobody)
    with pytest.raises(tb.PermissionDenied, match=str(NOBODY)):
        tb.Bus(timeout=2)
