"""Channels, as one Python process sees them."""

import array
import ctypes
import gc
import os
import pickle
import select
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorbus as tb
from probes import GLANCE
from support import run_python
from support_channels import backlog, drain, payload, status


@pytest.fixture
def ends(bus):
    with bus.writer("c", capacity=4096) as writer, bus.reader("c") as reader:
        yield writer, reader


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


GRID = np.arange(24, dtype=np.int16).reshape(4, 6)
SOURCES = {
    "nothing": (b"", b""),
    "bytearray": (bytearray(b"abc"), b"abc"),
    "strided memoryview": (memoryview(b"abcdef")[::2], b"ace"),
    "array": (array.array("d", [1.5]), np.float64(1.5).tobytes()),
    "ctypes": (ctypes.create_string_buffer(b"ab"), b"ab\0"),
    "numpy": (GRID, GRID.tobytes()),
    "transposed": (GRID.T, GRID.T.tobytes()),
    "empty array": (np.zeros((0, 3)), b""),
    "dlpack": (OnlyDlpack(GRID[:, 1:]), GRID[:, 1:].tobytes()),
    "Tensor": (tb.as_tensor(GRID), GRID.tobytes()),
}


@pytest.mark.parametrize(("source", "expected"), SOURCES.values(), ids=SOURCES)
def test_any_array_arrives_as_its_bytes(ends, source, expected):
    writer, reader = ends
    assert writer.send(source) is True
    message = reader.receive(0)
    assert bytes(message) == message.data == expected
    assert message.data.readonly
    assert not message.has_tensors
    with pytest.raises(tb.InvalidArgument, match="has bytes"):
        dict(message)


def test_a_dict_arrives_as_read_only_tensors(ends):
    writer, reader = ends
    sent = {"grid": GRID.T, "none": np.zeros((0, 2), np.float32), "one": np.float64(2.5)}
    writer.send(sent)
    message = reader.receive(0)
    assert list(message) == message.keys() == ["grid", "none", "one"]
    for name, tensor in dict(message).items():
        np.testing.assert_array_equal(np.asarray(tensor), sent[name], strict=True)
        assert not tensor.writable
    with pytest.raises(tb.NotFound, match="absent"):
        message["absent"]
    with pytest.raises(tb.InvalidArgument, match="has tensors"):
        bytes(message)


def test_a_large_message_is_copied_whole(bus):
    sent = os.urandom(1 << 20)
    with bus.writer("c", capacity=len(sent)) as writer:
        writer.send(sent)
    assert drain(bus.reader("c")) == ([sent], tb.Closed)


REFUSED = {
    "encode": lambda writer: writer.send("text"),
    "bytes, an array or a dict": lambda writer: writer.send(7),
    "capacity is 4096": lambda writer: writer.send(bytes(4097)),
    'tensor "x"': lambda writer: writer.send({"x": [1]}),
    "on sim:0": lambda writer: writer.send(tb.empty(4, "uint8", "sim:0")),
    "timeout must be": lambda writer: writer.send(b"", timeout=-1),
    "stream must be": lambda writer: writer.send(b"", stream="fast"),
    "size must be": lambda writer: writer.claim(-1),
    "a pair": lambda writer: writer.claim({"x": 3}),
}


@pytest.mark.parametrize(("text", "call"), REFUSED.items(), ids=REFUSED)
def test_bad_input_is_refused_and_sends_nothing(ends, text, call):
    writer, reader = ends
    with pytest.raises(tb.InvalidArgument, match=text):
        call(writer)
    writer.send(b"next")
    assert bytes(reader.receive(0)) == b"next"


def test_the_addresses_of_objects_are_not_sent(ends):
    with pytest.raises(tb.Error, match="object"):
        ends[0].send(np.array([None]))


@pytest.mark.parametrize(
    "options", [{"on_full": "wait"}, {"capacity": 0}, {"capacity": 1.5}, {"readers": 2**40}]
)
def test_bad_options_are_refused(bus, options):
    with pytest.raises(tb.InvalidArgument, match=next(iter(options))):
        bus.writer("c", **options)
    assert not bus.list()


def test_a_claim_commits_with_its_block_and_aborts_on_an_exception(ends):
    writer, reader = ends
    with pytest.raises(ZeroDivisionError), writer.claim(3) as claim:
        claim.data[:] = b"bad"
        raise ZeroDivisionError
    with writer.claim(200) as claim:
        claim.data[:4] = b"part"
        assert claim.commit(4) is True
    with writer.claim({"x": ((2, 3), "int32")}) as claim:
        np.from_dlpack(claim["x"])[:] = 7
    assert bytes(reader.receive(0)) == b"part"
    assert np.asarray(reader.receive(0)["x"]).tolist() == [[7] * 3] * 2


def test_a_committed_claim_cannot_be_written(ends):
    with ends[0].claim(3) as claim:
        data = claim.data
    with pytest.raises(ValueError, match="released"):
        data[0] = 1
    with pytest.raises(tb.Closed, match="committed"):
        claim.data[0] = 1


def test_dropping_a_claim_aborts_it_even_with_a_view_out(ends):
    writer, reader = ends
    view = writer.claim(3).data
    writer.send(b"next", timeout=0)
    assert (len(view), bytes(reader.receive(0))) == (3, b"next")


@pytest.mark.parametrize("dropped", [False, True])
def test_a_view_that_outlives_its_claim_and_writer_is_still_memory(bus, dropped):
    size = 40 << 20  # Above what malloc would keep mapped.
    writer = bus.writer("c", capacity=size, on_full="drop")
    if dropped:
        writer.send(bytes(100))
    claim = writer.claim(size)
    kept = np.asarray(claim.data)
    kept[-1] = 7
    assert claim.commit() is not dropped
    del claim, writer
    assert status(bus, "c").state == "closed"
    assert kept[-1] == 7


@pytest.mark.parametrize("sent", [b"abc", {"x": GRID}], ids=["bytes", "tensors"])
def test_a_released_message_keeps_its_room_until_its_views_go(bus, ends, sent):
    writer, reader = ends
    writer.send(sent)
    with reader.receive(0) as message:
        view = np.from_dlpack(message["x"]) if message.has_tensors else message.data[1:]
    with pytest.raises(tb.Closed, match="released"):
        bytes(message)
    assert (message.sequence, backlog(bus, "c")) == (0, 1)
    del view
    assert backlog(bus, "c") == 0


def test_iteration_keeps_no_message(bus, ends):
    writer, reader = ends
    writer.send(bytes(4096))
    messages = iter(reader)
    next(messages)
    writer.send(bytes(4096), timeout=0)
    writer.close()
    assert [len(message.data) for message in messages] == [4096]


def test_a_full_ring_times_out_and_names_the_slow_reader(bus):
    writer, reader = bus.writer("c", capacity=4096, readers=2), bus.reader("c", index=0)
    writer.send(bytes(4096))
    reader.receive(0)
    with pytest.raises(tb.Timeout, match="reader 1"):
        writer.send(bytes(4096), timeout=0.01)
    with pytest.raises(tb.Timeout):
        reader.receive(0)


def test_drops_are_counted_at_both_ends(bus):
    writer, reader = bus.writer("c", capacity=4096, on_full="drop"), bus.reader("c")
    assert [writer.send(bytes(4096)) for _ in range(3)] == [True, False, False]
    reader.receive(0)
    writer.send(b"after")
    message = reader.receive(0)
    assert (message.sequence, message.dropped, reader.dropped, writer.dropped) == (3, 2, 2, 2)


def test_the_descriptor_is_readable_while_something_waits(ends):
    def readable():
        return bool(select.select([reader], [], [], 0)[0])

    writer, reader = ends
    assert not readable()
    writer.send(b"a")
    writer.send(b"b")
    for _ in range(2):
        assert readable()
        reader.receive(0)
    assert not readable()
    writer.close()
    assert readable()


def test_threads_share_both_ends(ends):
    def send(first):
        for sequence in range(first, 900, 3):
            writer.send(payload(sequence, 1000))

    writer, reader = ends
    with ThreadPoolExecutor(5) as pool:
        readings = [pool.submit(drain, reader) for _ in range(2)]
        list(pool.map(send, range(3)))
        writer.close()
    received = [message for reading in readings for message in reading.result()[0]]
    assert sorted(received) == sorted(payload(sequence, 1000) for sequence in range(900))


def test_close_ends_another_threads_wait(bus, ends):
    full = bus.writer("full", capacity=64)
    full.send(b"")
    with ThreadPoolExecutor(2) as pool:
        for end, wait in [
            (full, pool.submit(full.send, b"")),
            (ends[1], pool.submit(ends[1].receive)),
        ]:
            with pytest.raises(TimeoutError):
                wait.result(GLANCE / 3)
            end.close()
            assert isinstance(wait.exception(30), tb.Closed)


@pytest.mark.parametrize("side", ["send", "receive"])
def test_the_wait_for_another_thread_counts_towards_the_timeout(bus, ends, side):
    def timed():
        start = time.monotonic()
        with pytest.raises(tb.Timeout):
            wait(1)
        return time.monotonic() - start

    full = bus.writer("full", capacity=64)
    full.send(b"")
    wait = ends[1].receive if side == "receive" else lambda timeout: full.send(b"", timeout)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(timed)
        with pytest.raises(TimeoutError):
            first.result(GLANCE / 3)
        assert 1 <= timed() < 1.8
        first.result()


def test_a_message_follows_its_stream_and_holds_back_later_ones(ends, sim):
    writer, reader = ends
    stream = tb.Stream.create("sim:0")
    with sim.held(0, stream.handle):
        writer.send(b"ready", stream=stream)
        writer.send(b"later")
        with pytest.raises(tb.Timeout):
            reader.receive(GLANCE)
    assert [bytes(reader.receive(30)) for _ in range(2)] == [b"ready", b"later"]


def test_a_message_that_awaited_its_stream_does_not_follow_an_abort(ends, sim):
    writer, reader = ends
    stream = tb.Stream.create("sim:0")
    with sim.held(0, stream.handle):
        writer.send(b"too late", stream=stream)
        writer.abort()
        assert drain(reader) == ([], tb.PeerDied)
    stream.synchronize()
    time.sleep(GLANCE)
    assert drain(reader) == ([], tb.PeerDied)


def test_listings_show_each_readers_backlog(bus):
    bus.publish("snapshot", {})
    writer, reader = bus.writer("c", capacity=4096, readers=2), bus.reader("c", index=1)
    writer.send(b"a")
    writer.send(b"b")
    reader.receive(0)
    readers = [tb.ReaderStatus(2, None), tb.ReaderStatus(1, os.getpid())]
    assert {listing.name: listing.channel for listing in bus.list()} == {
        "c": tb.ChannelStatus(False, "open", 4096, 2, 0, readers),
        "snapshot": None,
    }


def test_pickling_is_refused_with_a_remedy(bus, ends):
    writer, reader = ends
    writer.send(b"")
    engine, front = bus.token_writer("t"), bus.token_reader("t")
    engine.send([1])
    for value in (
        writer,
        reader,
        reader.receive(0),
        writer.claim(1),
        engine,
        front,
        front.receive(0),
    ):
        with pytest.raises(tb.Unsupported, match="cannot be pickled.*; "):
            pickle.dumps(value)


def test_collecting_a_writer_closes_it(bus):
    cycle = [bus.writer("c")]
    cycle.append(cycle)
    cycle[0].send(b"last")
    del cycle
    gc.collect()
    assert drain(bus.reader("c")) == ([b"last"], tb.Closed)


def test_an_exception_aborts_the_writers_whose_block_it_leaves(bus, bus_dir):
    bystander = bus.writer("bystander")
    with pytest.raises(ZeroDivisionError), bus.writer("own") as own, tb.Bus(bus_dir) as other:
        others = other.writer("others")
        for writer in (own, others):
            writer.send(b"last")
        raise ZeroDivisionError
    for name in ("own", "others"):
        assert drain(bus.reader(name)) == ([b"last"], tb.PeerDied)
    assert bystander.send(b"")


def test_channels_import_no_framework_and_no_asyncio(bus_dir):
    assert not run_python("""
        import sys, tensorbus as tb
        bus = tb.Bus()
        with bus.token_writer("t") as engine:
            engine.send([[1, 2], [3]])
        assert [step.tokens() for step in bus.token_reader("t")] == [[1, 2, 3]]
        print(*{"numpy", "torch", "asyncio"} & sys.modules.keys())
    """)
