"""Each side of each protocol meets another version of it, played by hand, and says so clearly."""

import contextlib
import hmac
import re
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorbus as tb
from probes import eventually, is_running, keeper_pid

#: These are the same in every protocol of the keeper.
HELLO, FAILURE, STOP, STOPPED, UNSUPPORTED = 1, 3, 12, 13, 7
HEADER = struct.Struct("<IHH")
PROTOCOL = 2
LIST, ARRIVAL = 8, 64


def send(connection, kind, body=b""):
    connection.sendall(HEADER.pack(len(body), kind, 0) + body)


def receive(connection):
    """Gives None once the other end has hung up."""
    if not (header := connection.recv(HEADER.size, socket.MSG_WAITALL)):
        return None
    size, kind, _ = HEADER.unpack(header)
    return kind, connection.recv(size, socket.MSG_WAITALL) if size else b""


@contextlib.contextmanager
def refused(path, kind, body):
    """Gives the connection, and the reason for which its first message was refused."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(20)
        eventually(lambda: connection.connect_ex(str(path)) == 0)
        send(connection, kind, body)
        reply, failure = receive(connection)
        assert (reply, failure[0]) == (FAILURE, UNSUPPORTED)
        yield connection, failure[5:].decode()


def hello(protocol):
    """Past its first field, another protocol's Hello may hold anything."""
    return HELLO, struct.pack("<I", protocol)


@pytest.mark.parametrize("protocol", [PROTOCOL - 1, PROTOCOL + 1])
def test_the_keeper_refuses_another_protocol_and_carries_on(bus, bus_dir, protocol):
    bus.publish("model", {"w": np.arange(3)})
    with refused(bus_dir / "socket", *hello(protocol)) as (connection, reason):
        assert f"(tensorbus {tb.__version__}) speaks protocol {PROTOCOL}" in reason
        assert re.search(f"this client speaks {protocol}; use one release.*tensorbus stop", reason)
        send(connection, LIST)
        assert receive(connection) is None
    assert np.asarray(bus.open("model")["w"]).tolist() == [0, 1, 2]


def test_the_keeper_is_stopped_by_a_client_of_another_protocol(bus, bus_dir):
    keeper = keeper_pid(bus_dir)
    with refused(bus_dir / "socket", *hello(PROTOCOL + 1)) as (connection, _):
        send(connection, STOP)
        assert receive(connection) == (STOPPED, b"")
    eventually(lambda: not is_running(keeper))


def keep_as_a_later_release(listener, path):
    with listener:
        while True:
            with listener.accept()[0] as connection, contextlib.suppress(ConnectionError):
                while frame := receive(connection):
                    kind, body = frame
                    if kind == STOP:
                        path.unlink()
                        return send(connection, STOPPED)
                    assert kind == HELLO
                    reason = b"it speaks 99 and this client %d" % struct.unpack_from("<I", body)
                    send(connection, FAILURE, struct.pack("<BI", UNSUPPORTED, len(reason)) + reason)


@pytest.fixture
def later_keeper(bus_dir):
    """Gives the future of its end, and stops it if the test has not."""
    listener = socket.create_server(str(bus_dir / "socket"), family=socket.AF_UNIX)
    listener.settimeout(60)
    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(keep_as_a_later_release, listener, bus_dir / "socket")
        yield ended
        tb.stop(bus_dir)
        ended.result()


def test_a_client_gives_the_keeper_s_refusal_and_can_stop_it(later_keeper, bus_dir):
    with pytest.raises(tb.Unsupported, match=f'"{bus_dir}": it speaks 99 .* client {PROTOCOL}'):
        tb.Bus()
    assert tb.stop()
    later_keeper.result(20)
    with tb.Bus() as bus:
        assert bus.publish("model", {"w": np.arange(3)}) == 1


def test_the_command_gives_the_keeper_s_refusal_and_can_stop_it(later_keeper, command):
    def run(*words):
        return subprocess.run([command, *words], capture_output=True, text=True, timeout=60)

    for words in (["ls"], ["show", "model"], ["top", "--count", "1"]):
        ended = run(*words)
        assert ended.returncode == 1
        assert f"it speaks 99 and this client {PROTOCOL}" in ended.stderr
    assert run("stop").stdout.startswith("stopped the keeper")
    later_keeper.result(20)
    assert run("ls").returncode == 0


@pytest.mark.full
def test_doctor_finds_a_keeper_of_another_protocol(later_keeper, command):
    ended = subprocess.run([command, "doctor"], capture_output=True, text=True, timeout=150)
    assert ended.returncode == 1
    assert f"it speaks 99 and this client {PROTOCOL}" in " ".join(ended.stdout.split())


def test_a_journal_of_a_later_format_is_refused_and_left_alone(bus_dir):
    later = b"TBUSJRNL" + struct.pack("<IQ", 2, 0)
    (bus_dir / "journal").write_bytes(later)
    with pytest.raises(tb.Error, match="journal's format is 2 and this build reads 1; upgrade"):
        tb.Bus()
    assert (bus_dir / "journal").read_bytes() == later


def test_a_ring_of_a_later_format_is_refused(bus):
    def mapped():
        with open("/proc/self/maps") as maps:
            return {line for line in maps if "memfd:tensorbus" in line and " rw-s " in line}

    before = mapped()
    with bus.writer("events", capacity=64):
        starts = (int(line.partition("-")[0], 16) for line in mapped() - before)
        (header,) = (np.asarray(tb.from_blob(start, (1,), "uint32")) for start in starts)
        assert header[0] == 1
        header[0] = 2
        with pytest.raises(tb.Unsupported, match="its format is 2 and this build reads 1"):
            bus.reader("events")


def test_a_rank_of_another_format_is_refused_and_the_group_still_forms(bus, bus_dir):
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(bus.join, "foobar", 0, 2, 20)
        meeting = bus_dir / "group-85944171f73967e8"  # FNV-1a of the name
        with refused(meeting, ARRIVAL, struct.pack("<I", 2)) as (_, reason):
            assert "its ranks use format 1 and this one 2; use one release" in reason
        with bus.join("foobar", 1, 2, 20) as second, first.result():
            assert second.size == 2


def test_a_unique_id_of_a_later_format_is_refused(bus):
    later = b"tbid" + struct.pack("<I", 2) + tb.unique_id()[8:]
    with pytest.raises(tb.Unsupported, match="the id's format is 2 and this build reads 1"):
        bus.join(later, 0, 1)


def greeting(version):
    return b"tbus" + struct.pack("<I", version) + bytes(32)


def test_a_caller_names_both_protocols_of_the_network(secret):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(20)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        call = pool.submit(lambda: tb.RemoteBus(address).open("model"))
        with listener.accept()[0] as connection:
            assert connection.recv(40, socket.MSG_WAITALL)[:8] == greeting(1)[:8]
            connection.sendall(greeting(2))
            with pytest.raises(tb.Unsupported, match="its protocol is 2 and this one's 1; use one"):
                call.result()


def test_a_server_tells_a_later_caller_its_protocol_and_lets_it_no_further(far, secret):
    host, port = far().server.address.rsplit(":", 1)
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(greeting(2))
        answer = connection.recv(40, socket.MSG_WAITALL)
        assert answer[:8] == greeting(1)[:8]
        connection.sendall(hmac.digest(secret.encode(), b"caller" + greeting(2) + answer, "sha256"))
        assert connection.recv(32) == b""
