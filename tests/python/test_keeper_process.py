"""The keeper as a process: how it starts and ends, and clients that misbehave."""

import contextlib
import os
import random
import select
import socket
import stat

import pytest

import tensorbus as tb
from payloads import filled, values
from probes import descriptors, eventually, is_running, keeper_pid, names, status_bytes, stopped

pytest_plugins = ["spawning"]


def connect(directory):
    client = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    client.settimeout(10)
    client.connect(str(directory / "socket"))
    return client


def test_processes_that_start_together_share_one_keeper(bus_dir, spawn):
    children = [spawn() for _ in range(4)]
    for child in children:
        child.run(lambda me: None)
    for child in children:
        child.start(lambda me: me.bus.publish("model", filled(1)))
    assert sorted(child.result() for child in children) == [1, 2, 3, 4]


def test_the_keeper_inherits_no_descriptors_and_no_session(bus_dir, spawn, tmp_path):
    def start_with_a_pipe(me):
        os.chdir(tmp_path)
        read_end, write_end = os.pipe()
        os.set_inheritable(write_end, True)
        os.dup2(write_end, 1)
        me.bus.publish("model", filled(1))
        os.close(write_end)
        os.dup2(2, 1)
        return bool(select.select([read_end], [], [], 5)[0])

    assert spawn().run(start_with_a_pipe), "the pipe never reached its end"
    keeper = keeper_pid(bus_dir)
    assert os.getsid(keeper) != os.getsid(0)
    assert os.readlink(f"/proc/{keeper}/cwd") != str(tmp_path)


def test_the_keeper_starts_from_a_process_with_no_standard_streams_or_children(spawn):
    def start(me):
        import signal

        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        os.closerange(0, 3)
        me.bus.publish("model", filled(1))
        return values(me.bus.open("model"))

    assert spawn().run(start) == {1}


def test_the_keeper_is_small_and_loads_no_device(bus, bus_dir, device):
    bus.publish("model", filled(1, device, length=16 << 20))
    keeper = keeper_pid(bus_dir)
    with open(f"/proc/{keeper}/maps") as maps:
        assert not [line for line in maps if "libcuda" in line or "/plugins/" in line]
    assert status_bytes("VmRSS", keeper) < 20e6


def test_the_keeper_exits_once_idle_and_empty_but_not_while_it_has_a_name(bus_dir):
    directories = [bus_dir, bus_dir / "emptied"]
    for directory, persist in zip(directories, [True, False], strict=True):
        with tb.Bus(directory) as bus:
            bus.publish("model", filled(1), persist=persist)
    holding, emptied = map(keeper_pid, directories)
    eventually(lambda: not is_running(emptied))
    assert is_running(holding)
    try:
        with tb.Bus(directories[1]) as bus:
            assert bus.publish("model", filled(2)) == 2
    finally:
        tb.stop(directories[1])


def test_the_keeper_exits_when_its_socket_is_deleted(bus_dir):
    with tb.Bus() as bus:
        bus.publish("model", filled(1), persist=True)
    keeper = keeper_pid(bus_dir)
    (bus_dir / "socket").unlink()
    eventually(lambda: not is_running(keeper))


def test_stop_ends_the_keeper_and_idle_clients_start_no_other(bus, bus_dir):
    bus.publish("model", filled(1))
    keeper = keeper_pid(bus_dir)
    assert tb.stop()
    eventually(lambda: not is_running(keeper))
    assert not tb.stop()


def test_a_directory_may_be_longer_than_a_socket_address(bus_dir, spawn):
    directory = bus_dir / ("long " * 40)
    try:
        with tb.Bus(directory) as bus:
            bus.publish("model", filled(1))
            assert spawn().run(lambda me: values(tb.Bus(directory).open("model"))) == {1}
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    finally:
        tb.stop(directory)


def test_a_relative_directory_survives_a_change_of_working_directory(bus, bus_dir, spawn):
    def publish_elsewhere(me):
        os.chdir(bus_dir.parent)
        relative = tb.Bus(bus_dir.name)
        os.chdir("/")
        relative.publish("model", filled(1))
        return relative

    assert names(spawn().run(publish_elsewhere)) == names(bus) == {"model": 1}


def test_a_stopped_client_blocks_nobody(bus, spawn):
    def wait_for_large_replies(me):
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(8) as pool:
            waits = [pool.submit(me.bus.open, "model", timeout=30) for _ in range(8)]
            return {len(wait.result().metadata["text"]) for wait in waits}

    sleeper = spawn()
    sleeper.publish("other", 1)
    sleeper.start(wait_for_large_replies)
    assert not sleeper.answered(0.2)
    with stopped(sleeper.pid):
        for value in range(20):
            bus.publish("model", filled(value), metadata={"text": "x" * 500_000})
            bus.publish("other", filled(value))
        assert values(bus.open("model")) == {19}
    assert sleeper.result() == {500_000}


def test_garbage_and_half_messages_harm_nobody(bus, bus_dir):
    bus.publish("model", filled(1))
    keeper = keeper_pid(bus_dir)
    before = len(descriptors(keeper))
    generator = random.Random(0)
    messages = [b"", b"\x01", b"\xff" * 64, bytes(64), b"GET / HTTP/1.1\r\n\r\n"]
    messages += [size.to_bytes(4, "little") + generator.randbytes(2 * size) for size in range(60)]
    with contextlib.ExitStack() as stack, open(os.devnull) as attachment:
        for message in messages:
            client = stack.enter_context(connect(bus_dir))
            with contextlib.suppress(ConnectionError):
                socket.send_fds(client, [message], [attachment.fileno()] * 3)
        assert values(bus.open("model")) == {1}
        assert status_bytes("VmRSS", keeper) < 20e6
    # The publisher's background connection may have come after the count.
    eventually(lambda: len(descriptors(keeper)) <= before + 1)
    assert keeper_pid(bus_dir) == keeper


def test_a_client_that_is_out_of_descriptors_gets_an_error_and_recovers(bus, spawn):
    def open_with_none_to_spare(me):
        import resource

        me.bus.list()
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        me.hoard = []
        with contextlib.suppress(OSError):
            while True:
                me.hoard.append(os.dup(2))
        try:
            me.bus.open("model")
        finally:
            for descriptor in me.hoard:
                os.close(descriptor)

    bus.publish("model", filled(1))
    reader = spawn()
    reader.publish("own", 2)
    with pytest.raises(tb.Error, match=r"descriptors|open files"):
        reader.run(open_with_none_to_spare)
    reader.open("model")
    assert reader.values() == {1}
    assert values(bus.open("own", timeout=10)) == {2}
