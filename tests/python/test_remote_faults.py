"""The command, kills, cut links and bad connections, between two hosts."""

import contextlib
import hmac
import json
import os
import signal
import socket
import struct
import time

import numpy as np
import pytest

import tensorbus as tb
from payloads import noise
from support import eventually, run_python
from support_channels import backlog, drain
from support_hosts import Host
from support_remote import line_of, listening, needs_namespaces, running
from support_sharded import assert_same, publish

pytest_plugins = ["spawning"]

OPEN, OFFER, ACCEPT, ACCEPTED, FETCH, FAILURE, INTRODUCTION = 100, 101, 102, 103, 107, 3, 80


@pytest.fixture
def server(command, hosts):
    with listening(command, hosts[0]) as process, tb.Bus(hosts[0].bus) as process.bus:
        yield process


@pytest.fixture
def client(processes, hosts, server):
    def connect(me, host, address):
        host.enter()
        me.remote = tb.RemoteBus(address)

    (child,) = processes(1, connect=False)
    child.run(connect, hosts[1], server.address)
    return child


def test_the_command_pulls_follows_and_tails_over_the_link(command, hosts, server):
    with running(hosts[1], command, "pull", server.address, "model") as pull:
        assert (pull.wait(20), b"no such name" in pull.stderr.read()) == (1, True)
    with running(hosts[1], command, "pull", server.address, "model", "--follow", "--as=m") as pull:
        for step in 1, 2:
            weights = noise(1 << 20, seed=step)
            server.bus.publish("model", {"w": weights}, step=step)
            assert line_of(pull).startswith(f'pulled "m" version {step} ')
    with tb.Bus(hosts[1].bus) as here:
        assert here.open("m").step == 2
        assert_same(here.open("m")["w"], weights)
    assert hosts[0].holder is None or hosts[0].bytes_sent() > 2 * weights.nbytes
    with server.bus.writer("events") as writer:
        writer.send(b"hello")
    with running(hosts[1], command, "tail", "events", "--from", server.address, "--json") as tail:
        assert json.loads(line_of(tail))["sequence"] == 0
        assert tail.wait(20) == 0


def test_a_read_fetches_only_its_own_boxes(hosts, server, client):
    needs_namespaces(hosts)
    array = noise((1024, 2048))
    publish(server.bus, {"w": array})

    def read_half(me):
        half = np.empty((1024, 1024), "float32")
        layout = tb.Layout(tb.Mesh([0, 1]), [tb.Shard(1)])
        me.remote.open("policy").read_into({"w": tb.Sharded(half, (1024, 2048), layout, 1)})
        return half

    before = hosts[0].bytes_sent()
    assert_same(client.run(read_half), array[:, 1024:])
    assert 0.5 < (hosts[0].bytes_sent() - before) / array.nbytes < 0.6


def start_pull_and_pause(server, client):
    """Leaves the client in the middle of its second pull. Gives what the first one got."""

    def pull_slowly(me):
        def pause(done, total):
            if not hasattr(me, "paused"):
                me.paused = me.connection.send((None, None))
                me.connection.recv_bytes()

        me.remote.open("model").pull(me.bus, progress=pause)

    first = noise(1000)
    server.bus.publish("model", {"w": first})
    client.run(lambda me: me.remote.open("model").pull(me.bus))
    server.bus.publish("model", {"w": np.zeros(64 << 20, "uint8")})
    client.run(pull_slowly)
    return first


def test_a_killed_server_ends_a_pull_within_a_second(hosts, server, client):
    first = start_pull_and_pause(server, client)
    server.kill()
    killed = time.monotonic()
    with pytest.raises(tb.PeerDied, match=server.address):
        client.run(None)
    assert time.monotonic() - killed < 1
    assert_same(tb.Bus(hosts[1].bus).open("model")["w"], first)


@pytest.mark.full
def test_a_message_that_ucx_cannot_end_does_not_hang_a_pull(command, secret, bus, monkeypatch):
    """About every other kill leaves an eager message half received."""
    monkeypatch.setenv("UCX_RNDV_THRESH", "inf")
    bus.publish("model", {"w": np.zeros(256 << 20, "uint8")})
    for _ in range(10):
        with listening(command, Host("127.0.0.1", bus.directory, secret, None)) as server:
            offered = tb.RemoteBus(server.address).open("model")
            with pytest.raises(tb.PeerDied):
                offered.pull(bus, "copy", progress=lambda *_: (server.kill(), server.wait()))


def test_a_killed_puller_is_let_go_within_a_second(hosts, server, client):
    first = start_pull_and_pause(server, client)
    assert server.bus.describe("model").listing.reader_pids == [server.pid]
    client.kill()
    server.bus.remove("model", after_readers=1, timeout=1)
    assert_same(tb.Bus(hosts[1].bus).open("model")["w"], first)
    assert server.poll() is None


def hold_one_of_three(server, client):
    def read_two(me):
        me.reader = me.remote.reader("events")
        me.reader.receive(20)
        me.held = me.reader.receive(20)

    writer = server.bus.writer("events")
    for message in b"a", b"b", b"c":
        writer.send(message)
    client.run(read_two)
    eventually(lambda: backlog(server.bus, "events") == 2)
    return writer


def test_a_killed_reader_leaves_what_it_had_not_consumed(server, client):
    hold_one_of_three(server, client).close()
    client.kill()
    assert drain(server.bus.reader("events", timeout=1)) == ([b"b", b"c"], tb.Closed)


def test_a_killed_server_ends_a_reader_within_a_second(server, client):
    with hold_one_of_three(server, client):
        assert client.run(lambda me: bytes(me.reader.receive(20))) == b"c"
        client.start(lambda me: me.reader.receive(20))
        server.kill()
        killed = time.monotonic()
        with pytest.raises(tb.PeerDied, match="has been lost"):
            client.result()
        assert time.monotonic() - killed < 1
        assert client.run(lambda me: bytes(me.held)) == b"b"


def test_a_cut_link_is_an_error_within_the_timeout(hosts, server, client):
    needs_namespaces(hosts)

    def reconnect(me, address):
        me.remote = tb.RemoteBus(address, timeout=0.7)
        me.reader = me.remote.reader("events")

    with server.bus.writer("events"):
        client.run(reconnect, server.address)
        first = start_pull_and_pause(server, client)
        hosts[0].cut()
        cut = time.monotonic()
        with pytest.raises(tb.Timeout, match="silent"):
            client.run(None)
        with pytest.raises(tb.PeerDied, match="silent"):
            client.run(lambda me: me.reader.receive())
        assert time.monotonic() - cut < 2
    assert_same(tb.Bus(hosts[1].bus).open("model")["w"], first)


@pytest.mark.full
def test_a_request_into_a_cut_link_does_not_wait_for_a_long_timeout(hosts, server, client):
    needs_namespaces(hosts)

    def open_with_patience(me, address):
        me.snapshot = tb.RemoteBus(address, timeout=600).open("model")

    server.bus.publish("model", {"w": noise(1000)})
    client.run(open_with_patience, server.address)
    hosts[0].cut()
    with pytest.raises(tb.PeerDied, match="is cut"):
        client.run(lambda me: me.snapshot.read_into({"w": np.empty(1000, "float32")}))


@pytest.mark.full
def test_a_server_frees_the_place_of_a_reader_behind_a_cut_link(hosts, server, client):
    needs_namespaces(hosts)
    with hold_one_of_three(server, client):
        hosts[1].cut()
        assert bytes(server.bus.reader("events", timeout=25).receive(0)) == b"b"


@pytest.mark.full
def test_a_reader_that_was_stopped_goes_on(server, client):
    with hold_one_of_three(server, client) as writer:
        os.kill(client.pid, signal.SIGSTOP)
        writer.send(bytes(500_000))
        time.sleep(11)  # longer than its timeout
        os.kill(client.pid, signal.SIGCONT)
    assert client.run(lambda me: [len(bytes(message)) for message in me.reader]) == [1, 500_000]


class Caller:
    """Speaks the protocol by hand."""

    def __init__(self, stack, address):
        host, port = address.rsplit(":", 1)
        self.socket = stack.enter_context(socket.create_connection((host, int(port)), 20))
        self.stream = stack.enter_context(self.socket.makefile("rb"))

    def prove(self, secret):
        greetings = b"tbus" + struct.pack("<I", 1) + os.urandom(32)
        self.socket.sendall(greetings)
        greetings += self.stream.read(40)
        self.socket.sendall(hmac.digest(secret.encode(), b"caller" + greetings, "sha256"))
        return len(self.stream.read(32)) == 32

    def receive(self):
        length, kind, _ = struct.unpack("<IHH", self.stream.read(8))
        return kind, self.stream.read(length)

    def send(self, kind, body):
        self.socket.sendall(struct.pack("<IHH", len(body), kind, 0) + body)

    def ask(self, kind, body):
        self.send(kind, body)
        return self.receive()

    def introduce(self):
        """It has no UCX worker, so it gives the server the server's own."""
        self.send(*self.receive())

    def is_dropped(self):
        with contextlib.suppress(ConnectionError):
            self.stream.read()
        return True


def test_bad_connections_neither_crash_nor_block_the_server(command, secret, bus):
    weights = noise(1000)
    bus.publish("model", {"w": weights})
    host = Host("127.0.0.1", bus.directory, secret, None)
    with listening(command, host) as server, contextlib.ExitStack() as stack:

        def call(stage):
            caller = Caller(stack, server.address)
            if stage > 0:
                assert caller.prove(secret)
            if stage > 1:
                caller.introduce()
            return caller

        assert not call(0).prove("some other long secret")
        for stage in range(3):
            call(stage).socket.sendall(b"tb")  # and stalls
            for garbage in b"\xff" * 4096, struct.pack("<IHH", 1 << 30, OPEN, 0) + bytes(64):
                (caller := call(stage)).socket.sendall(garbage)
                assert caller.is_dropped()
        (caller := call(1)).send(INTRODUCTION, struct.pack("<I", 64) + bytes(range(80)))
        assert caller.is_dropped()
        caller = call(2)
        for kind in OPEN, ACCEPT, 105, 109, 999:
            assert caller.ask(kind, b"\xff" * 9)[0] == FAILURE
        extracts = [(1, 0, 1), (0, -1, 1), (0, 0, 1 << 40), (0, 1 << 62, 1 << 62), (0, 0, 0)]
        extracts += [(0, 0, 1, 2, -1), (0, 0, 1, 2, 1 << 30), (0, 0, 1, 1 << 62, 0)]
        for segment, offset, run, *axis in extracts:
            caller = call(2)
            assert caller.ask(OPEN, struct.pack("<I5sBI", 5, b"model", 0, 0))[0] == OFFER
            assert caller.ask(ACCEPT, bytes(8))[0] == ACCEPTED
            fields = 1, 1, segment, offset, run, len(axis) // 2, *axis, 0
            assert caller.ask(FETCH, struct.pack(f"<IIIqqI{len(axis)}qB", *fields))[0] == FAILURE
        tb.RemoteBus(server.address).open("model").pull(bus, "copy")
    assert_same(bus.open("copy")["w"], weights)


def test_clients_that_leave_as_they_connect_do_not_end_the_server(secret, bus):
    program = """
        import concurrent.futures, tensorbus as tb
        bus = tb.Bus()
        bus.publish("model", {"w": b"abc"})
        with tb.Server(bus, "127.0.0.1:0") as server:
            with concurrent.futures.ThreadPoolExecutor(3) as pool:
                list(pool.map(lambda _: repr(tb.RemoteBus(server.address)), range(150)))
            print(tb.RemoteBus(server.address).open("model").version)
    """
    assert run_python(program) == "1"
