"""Each limit of docs/limits.md can be reached, and one more is refused by an error giving it."""

import errno
import json
import os
import resource
import socket
import struct
from concurrent import futures

import pytest

import tensorbus as tb
from probes import GLANCE, keeper_pid, names

pytest_plugins = ["spawning"]

BYTE = {"w": b"1"}


def remove_after(bus, readers):
    bus.publish("model", BYTE)
    with pytest.raises(tb.Timeout):
        bus.remove("model", after_readers=readers, timeout=0)


def join_alone(bus, size):
    with pytest.raises(tb.Timeout, match="missing"):
        bus.join("job", 0, size, timeout=0)


def load_header(bus, size):
    header = json.dumps({"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}})
    path = bus.directory / "wide.safetensors"
    path.write_bytes(struct.pack("<Q", size) + header.encode().ljust(size) + b"1")
    bus.load("model", path)


def create_tensors(bus, count):
    with bus.create("model", {str(index): ((), "uint8") for index in range(count)}):
        pass


def slow(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("limit", "attempt"),
    [
        pytest.param(1024, lambda bus, n: bus.publish("n" * n, BYTE), id="name"),
        pytest.param(1024, lambda bus, n: bus.publish("m", {"n" * n: b"1"}), id="tensor name"),
        pytest.param(1024, lambda bus, n: bus.writer("n" * n), id="channel name"),
        pytest.param(1024, lambda bus, n: bus.join("n" * n, 0, 1), id="group name"),
        pytest.param(
            64, lambda bus, n: bus.publish("m", {"w": tb.empty((1,) * n, "uint8")}), id="dimensions"
        ),
        pytest.param(1024, lambda bus, n: bus.publish("m", BYTE, parts=n, step=1), id="parts"),
        pytest.param(4096, remove_after, id="after_readers"),
        pytest.param(256, lambda bus, n: bus.writer("c", readers=n), id="readers"),
        pytest.param(
            4096, lambda bus, n: bus.writer("c", capacity=4096).send(bytes(n)), id="message"
        ),
        pytest.param(
            65536, lambda bus, n: bus.token_writer("t", n, 1, capacity=1 << 24), id="max_batch"
        ),
        pytest.param(4096, lambda bus, n: bus.token_writer("t", 1, n), id="max_tokens"),
        pytest.param(1024, join_alone, id="ranks"),
        slow(100_000_000, load_header, id="safetensors header"),
        slow(1_000_000, create_tensors, id="tensors"),
    ],
)
def test_a_limit_is_reached_and_not_passed(bus, limit, attempt):
    with pytest.raises(tb.Error, match=rf"\b{limit}\b") as refusal:
        attempt(bus, limit + 1)
    assert isinstance(refusal.value, ValueError)
    attempt(bus, limit)


@pytest.mark.full
def test_metadata_past_the_size_of_a_manifest_leaves_the_last_version(bus):
    bus.publish("model", BYTE, metadata={"notes": "x" * (255 << 20)})
    with pytest.raises(tb.InvalidArgument, match="the limit is 256.00 MiB"):
        bus.publish("model", BYTE, metadata={"notes": "x" * (256 << 20)})
    assert len(bus.open("model").metadata["notes"]) == 255 << 20


@pytest.fixture
def small_keeper(bus, bus_dir):
    resource.prlimit(keeper_pid(bus_dir), resource.RLIMIT_NOFILE, (128, 128))


def test_a_full_bus_refuses_a_new_name_and_serves_the_rest(bus, bus_dir, small_keeper):
    with pytest.raises(tb.OutOfMemory, match=r"the bus is full, with \d+ names.* 128 descriptors"):
        for index in range(128):
            bus.publish(f"name {index}", {"w": bytes([index])})
    assert len(names(bus)) == index > 40
    with tb.Bus(bus_dir) as another:
        assert bus.publish("name 0", {"w": b"new"}) == 2
        assert another.open("name 0")["w"].tobytes() == b"new"
        assert another.open("name 7")["w"].tobytes() == bytes([7])
        for gone in range(1, 8):
            another.remove(f"name {gone}")
    assert bus.publish("one more", BYTE) == 1


def test_a_client_too_many_is_told_so_and_finds_room_later(bus, bus_dir, small_keeper):
    bus.publish("model", BYTE)
    clients = []
    with pytest.raises(tb.OutOfMemory, match="no descriptor left for another client, of the 128"):
        while len(clients) < 128:
            clients.append(tb.Bus(bus_dir, timeout=60))
    assert len(clients) > 100
    for client in clients:
        client.close()
    assert names(bus) == {"model": 1}
    with tb.Bus(bus_dir) as late:
        assert late.open("model")["w"].tobytes() == b"1"


def test_a_send_waits_while_its_user_has_too_many_descriptors_in_flight(bus, spawn):
    # Root is exempt.
    wrapper = ["setpriv", "--bounding-set=-sys_resource,-sys_admin"] if os.geteuid() == 0 else []

    def crowd(me):
        me.bus.list()
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        me.pair = socket.socketpair()
        socket.send_fds(me.pair[0], [b"x"], [0] * 200)
        try:
            socket.send_fds(me.pair[0], [b"x"], [0])
        except OSError as error:
            return error.errno == errno.ETOOMANYREFS
        return False

    def publish_and_make_room(me):
        with futures.ThreadPoolExecutor(1) as pool:
            version = pool.submit(me.bus.publish, "model", BYTE)
            waited = not futures.wait([version], GLANCE).done
            me.pair[1].close()
            return waited, version.result()

    child = spawn(wrapper)
    if not child.run(crowd):
        pytest.skip("this kernel does not limit them")
    assert child.run(publish_and_make_room) == (True, 1)
    assert bus.open("model")["w"].tobytes() == b"1"
