"""Readers of another host's channels, over loopback."""

import asyncio
import concurrent.futures
import select

import numpy as np
import pytest

import tensorbus as tb
from payloads import noise
from support import eventually
from support_channels import accepted, backlog, drain, payload, rows


@pytest.fixture
def there(far):
    return far()


@pytest.fixture
def remote(there):
    return tb.RemoteBus(there.server.address)


@pytest.mark.parametrize(("count", "most"), [(2000, 3000), (150, 300_000)])
def test_messages_come_in_order_through_a_ring_that_wraps(there, remote, count, most):
    expected = [payload(sequence, most) for sequence in range(count)]

    def write():
        with there.writer("events", capacity=3 * most) as writer:
            for message in expected:
                writer.send(message, timeout=20)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        assert drain(remote.reader("events")) == (expected, tb.Closed)
        writing.result()
    eventually(lambda: there.list() == [])


def test_a_message_is_consumed_only_once_the_remote_reader_lets_go(there, remote):
    with there.writer("events") as writer:
        for message in b"a", b"b", b"c":
            writer.send(message)
    reader = remote.reader("events")
    first, second = reader.receive(20), reader.receive(20)
    assert backlog(there, "events") == 3
    del first
    eventually(lambda: backlog(there, "events") == 2)
    reader.close()
    with pytest.raises(tb.AlreadyExists, match="still holds"):
        remote.reader("events", timeout=0.01)
    assert bytes(second) == b"b"
    del second
    assert drain(remote.reader("events")) == ([b"c"], tb.Closed)


def test_drops_and_an_abort_are_told(there, remote):
    writer = there.writer("events", capacity=1024, on_full="drop")
    reader = remote.reader("events")
    assert [writer.send(bytes(1000)) for _ in range(3)] == [True, False, False]
    assert reader.receive(20).sequence == 0
    eventually(lambda: backlog(there, "events") == 0)
    writer.send(bytes(1000))
    writer.send(bytes(1000))
    writer.abort()
    message = reader.receive(20)
    assert (message.sequence, message.dropped) == (3, 2)
    with pytest.raises(tb.PeerDied, match="aborted it, having dropped 3"):
        reader.receive(20)
    assert reader.dropped == 3


def test_tensors_reach_a_reader_that_polls_or_awaits(there, remote):
    writer, batch = there.writer("batches"), noise((100, 300))
    reader = remote.reader("batches")
    with pytest.raises(tb.Timeout):
        reader.receive(0.01)
    writer.send({"x": batch})
    assert select.select([reader], [], [], 20)[0]
    assert asyncio.run(reader.receive_async(20))["x"].tobytes() == batch.tobytes()
    there.server.close()
    with pytest.raises(tb.PeerDied, match="has been lost"):
        asyncio.run(reader.receive_async(20))


def test_steps_reach_a_remote_front_end(there, remote, device):
    tokens, counts = np.arange(12, dtype="int32").reshape(4, 3), np.array([3, 0, 1, 2], "int32")
    with there.token_writer("engine", device=device) as writer:
        with pytest.raises(tb.InvalidArgument, match="token_reader"):
            remote.reader("engine")
        reader = remote.token_reader("engine")
        for step in range(5):
            writer.send(*(tb.as_tensor(each).copy_to(device) for each in (tokens + step, counts)))
            assert rows(reader.receive(20)) == accepted(tokens + step, counts)
    assert drain(reader, rows) == ([], tb.Closed)
