"""tensorbus serve in the place of a keeper that a client started."""

import contextlib
import os
import select
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest

import tensorbus as tb
from payloads import filled, values
from probes import GLANCE, eventually, is_running, keeper_pid, names, readers
from support import serving

pytest_plugins = ["spawning"]

#: From src/keeper/protocol.hpp.
HELLO, WELCOME, RESTORE, TAKE_OVER = 1, 2, 14, 17
HEADER = struct.Struct("<IHH")


def leave_behind(loader, device="cpu"):
    for value in (1, 2):
        loader.publish("model", value, device, persist=True, step=value)
    loader.exit()


def exchange(connection, kind, body=b""):
    """Sends a frame with no descriptors, and returns the kind of the reply."""
    connection.sendall(HEADER.pack(len(body), kind, 0) + body)
    size, reply, descriptors = HEADER.unpack(connection.recv(HEADER.size, socket.MSG_WAITALL))
    remaining = size + bool(descriptors)
    while remaining:
        remaining -= len(connection.recv(remaining)) or pytest.fail("the keeper hung up")
    return reply


@contextlib.contextmanager
def half_a_takeover(directory):
    with socket.socket(socket.AF_UNIX) as taker:
        taker.settimeout(20)
        taker.connect(str(directory / "socket"))
        assert exchange(taker, HELLO, struct.pack("<IQi?", 2, 1, os.getpid(), False)) == WELCOME
        assert exchange(taker, TAKE_OVER) == RESTORE
        yield taker


def test_a_persistent_name_that_nobody_holds_survives(command, bus_dir, spawn, device):
    leave_behind(spawn(), device)
    old = keeper_pid(bus_dir)
    with serving(command) as server, tb.Bus() as bus:
        eventually(lambda: not is_running(old))
        assert keeper_pid(bus_dir) == server.pid
        snapshot = bus.open("model")
        assert (snapshot.version, snapshot.step, values(snapshot)) == (2, 2, {2})
        assert bus.publish("model", filled(3)) == 3
        assert tb.stop() and server.wait(30) == 0


def test_more_names_than_a_socket_holds_all_survive(command, bus_dir, spawn):
    loader = spawn()
    loader.run(lambda me: [me.bus.publish(f"{n:01000}", {}, persist=True) for n in range(300)])
    loader.exit()
    with serving(command), tb.Bus() as bus:
        assert names(bus) == {f"{n:01000}": 1 for n in range(300)}


def test_clients_carry_on_through_a_takeover(command, bus, spawn):
    publisher, waiter = spawn(), spawn()
    publisher.publish("model", 1)
    waiter.open("model")
    waiter.start(lambda me: values(me.bus.open("later", timeout=50)))
    assert not waiter.answered(GLANCE)
    with serving(command):
        assert readers(bus, "model") == [waiter.pid]
        bus.publish("later", filled(2))
        assert waiter.result() == {2}
        publisher.kill()
        eventually(lambda: names(bus) == {"later": 1})


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_serve_restarts_under_a_live_client(command, bus_dir, spawn, number):
    client = spawn()
    with serving(command) as first:
        client.publish("held", 1)
        first.send_signal(number)
        first.wait(30)
    stand_in = keeper_pid(bus_dir)
    leave_behind(spawn())
    with serving(command) as second:
        eventually(lambda: not is_running(stand_in))
        assert client.run(lambda me: [values(me.bus.open(n)) for n in ("held", "model")]) == [
            {1},
            {2},
        ]
        assert client.publish("held", 3) == 2
        assert keeper_pid(bus_dir) == second.pid


def test_the_lock_passes_on_and_a_second_serve_is_refused(command, bus, bus_dir):
    old = keeper_pid(bus_dir)
    with serving(command) as server:
        eventually(lambda: not is_running(old))
        second = subprocess.run([command, "serve"], capture_output=True, text=True, timeout=30)
        assert second.returncode == 1 and f"(process {server.pid})" in second.stderr
        assert (names(bus), keeper_pid(bus_dir)) == ({}, server.pid)


def test_a_keeper_that_a_client_starts_never_takes_over(bus, bus_dir):
    keeper = keeper_pid(bus_dir)
    program = Path(f"/proc/{keeper}/exe").resolve()
    # Its standard error ends once it has given up, or is ready.
    assert not subprocess.run([program, bus_dir], capture_output=True, timeout=30).stderr
    assert (names(bus), keeper_pid(bus_dir)) == ({}, keeper)


@pytest.mark.parametrize("stalls", [False, True], ids=["goes", "stalls"])
def test_the_keeper_resumes_if_the_taker_does_not_finish(command, bus, bus_dir, spawn, stalls):
    leave_behind(spawn())
    keeper = keeper_pid(bus_dir)
    with half_a_takeover(bus_dir) as taker:
        if not stalls:
            taker.close()
        assert values(bus.open("model")) == {2}
        if stalls:
            assert select.select([taker], [], [], 20)[0] and taker.recv(1) == b""
    assert keeper_pid(bus_dir) == keeper
    with serving(command):
        assert values(bus.open("model")) == {2}
