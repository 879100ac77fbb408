"""FastDeploy's token queues, against plain msgsnd and msgrcv."""

import ctypes
import os
import secrets
import struct

import numpy as np
import pytest

import tensorbus as tb
from support import on_device, python_process
from tensorbus.fastdeploy import QueueReader, QueueWriter, queue_key, remove_queue

libc = ctypes.CDLL(None, use_errno=True)
CREATE, EXCLUSIVE, NO_WAIT, REMOVE, STATUS = 0o1000, 0o2000, 0o4000, 0, 2
RUNNING, FINISHED, EVICTED, PREEMPTED = tb.SlotState
PLAIN = [("plain", 512), ("plain_256", 256)]


class Queue:
    """The other side, which makes its queue as FastDeploy does."""

    def __init__(self):
        self.key = secrets.randbelow(2**31 - 1) - 2**31 + 1
        self.id = libc.msgget(self.key, CREATE | EXCLUSIVE | 0o666)
        if self.id < 0:
            pytest.skip(f"needs System V queues: {os.strerror(ctypes.get_errno())}")

    def send(self, text, kind=1):
        message = struct.pack("l", kind) + text
        assert libc.msgsnd(self.id, message, ctypes.c_size_t(len(text)), NO_WAIT) == 0

    def receive(self):
        buffer = ctypes.create_string_buffer(8 + 8192)
        size = libc.msgrcv(self.id, buffer, ctypes.c_size_t(8192), ctypes.c_long(0), NO_WAIT)
        if size < 0:
            return None
        assert struct.unpack_from("l", buffer) == (1,)
        return buffer.raw[8 : 8 + size]

    def mode(self):
        status = ctypes.create_string_buffer(256)
        assert libc.msgctl(libc.msgget(self.key, 0), STATUS, status) == 0
        return struct.unpack_from("H", status, 20)[0] & 0o777


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch):
    monkeypatch.delenv("INFERENCE_MSG_ID", raising=False)
    monkeypatch.delenv("INFERENCE_MSG_QUEUE_ID", raising=False)


@pytest.fixture
def queue():
    made = Queue()
    yield made
    libc.msgctl(libc.msgget(made.key, 0), REMOVE, None)


def short(status, values, slots=256):
    return struct.pack(f"{2 + slots}i", status, len(values), *values, *[0] * (slots - len(values)))


def speculative(status, counts, tokens):
    rows = np.zeros((256, 6), np.int32)
    rows[: tokens.shape[0], : tokens.shape[1]] = tokens
    return short(status, counts) + rows.tobytes()


def random_step(batch, width):
    random = np.random.default_rng(batch)
    return random.integers(0, 2**31, (batch, width)), random.integers(0, width + 1, batch)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(("batch", "width"), [(256, 6), (3, 2), (1, 1), (0, 6)])
def test_speculative_steps_match_in_both_directions(queue, batch, width, dtype):
    tokens, counts = random_step(batch, width)
    writer, reader = QueueWriter(queue.key), QueueReader(queue.key)
    for status in (1, -1):
        expected = speculative(status, counts, tokens)
        assert len(expected) == 7176
        writer.send(np.asfortranarray(tokens, dtype), counts.astype(dtype), stop=status < 0)
        assert queue.receive() == expected
        queue.send(expected)
        step = reader.receive(0)
        accepted = [row[:count].tolist() for row, count in zip(tokens, counts, strict=True)]
        assert [step.tokens(slot) for slot in range(batch)] == accepted
        assert step.tokens() == [token for row in accepted for token in row]
        assert (step.counts, step.stop) == (counts.tolist(), status < 0)


@pytest.mark.parametrize(("name", "slots"), PLAIN)
def test_plain_steps_match_in_both_directions(queue, name, slots):
    tokens = [0, -1, -3, -9, *random_step(slots - 4, 1)[0][:, 0].tolist()]
    QueueWriter(queue.key, name).send(np.array(tokens)[:, None], stop=np.array([True]))
    assert queue.receive() == short(-1, tokens, slots)
    queue.send(short(1, tokens, slots))
    step = QueueReader(queue.key, name).receive(0)
    assert (step.tokens(), step.counts[:5]) == ([0, *tokens[4:]], [1, 0, 0, 0, 1])
    assert step.states[:5] == [RUNNING, RUNNING, EVICTED, PREEMPTED, RUNNING]


@pytest.mark.parametrize(("name", "slots"), [("speculative", 256), *PLAIN])
def test_reschedule_messages_match_in_both_directions(queue, name, slots):
    states = [RUNNING, EVICTED, PREEMPTED]
    QueueWriter(queue.key, name).reschedule(states)
    assert queue.receive() == short(1, [-1, -3, -9], slots)
    queue.send(short(1, [-1, -3, -9], slots))
    step = QueueReader(queue.key, name).receive(0)
    assert (step.states, step.counts, step.stop) == (states, [0, 0, 0], False)


def test_states_become_marks(queue):
    tokens, counts = np.arange(4).reshape(4, 1), np.array([1, 0, 0, 0])
    states = np.array([RUNNING, RUNNING, EVICTED, PREEMPTED])
    QueueWriter(queue.key).send(tokens, counts, states=states)
    assert queue.receive() == speculative(1, [1, 0, -3, -9], tokens)
    QueueWriter(queue.key, "plain").send(tokens, counts, states=states)
    assert queue.receive() == short(1, [0, -1, -3, -9], 512)


def test_device_tensors_are_sent(queue, accelerator):
    tokens, counts = random_step(5, 6)
    QueueWriter(queue.key).send(
        on_device(tokens, accelerator),
        on_device(counts, accelerator),
        stop=on_device(np.array([1]), accelerator),
    )
    assert queue.receive() == speculative(-1, counts, tokens)


def test_lists_are_sent_as_a_token_writer_sends_them(queue):
    QueueWriter(queue.key).send([[1, 2], [], [3]], states=[RUNNING, EVICTED, RUNNING])
    assert queue.receive() == speculative(1, [2, -3, 1], np.array([[1, 2], [0, 0], [3, 0]]))


def test_a_rejected_place_may_hold_anything(queue):
    QueueWriter(queue.key).send(np.array([[7, 2**40 + 1]]), np.array([1]))
    assert queue.receive() == speculative(1, [1], np.array([[7, 0]]))


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("speculative", {"tokens": [[0] * 7]}, "max_tokens=6"),
        ("speculative", {"tokens": [0] * 257}, "max_batch=256"),
        ("speculative", {"tokens": [[1, 2**31]]}, "beyond int32"),
        ("speculative", {"tokens": [[1, 2]], "counts": [3]}, "count 3"),
        ("speculative", {"tokens": [[1, 2]], "counts": [-2]}, "count -2"),
        ("speculative", {"tokens": [[1, 2]], "counts": [2**32 + 1]}, "count 4294967297"),
        ("speculative", {"tokens": [1], "counts": [1, 1]}, "batch is 1"),
        ("speculative", {"tokens": [1], "states": [EVICTED]}, "send the tokens first"),
        ("speculative", {"tokens": [1], "states": [FINISHED]}, "state 1"),
        ("speculative", {"tokens": [1.5]}, "float64"),
        ("plain", {"tokens": [0] * 513}, "max_batch=512"),
        ("plain", {"tokens": [[1, 2]]}, "max_tokens=1"),
        ("plain", {"tokens": [-2]}, "no mark"),
        ("plain_256", {"tokens": [0] * 257}, "max_batch=256"),
    ],
)
def test_what_does_not_fit_is_refused(queue, name, arguments, words):
    with pytest.raises(tb.InvalidArgument, match=words):
        QueueWriter(queue.key, name).send(**{k: np.array(v) for k, v in arguments.items()})
    assert queue.receive() is None


@pytest.mark.parametrize(
    ("name", "text", "kind", "words"),
    [
        ("speculative", short(1, [5], 512), 1, "2056 bytes"),
        ("speculative", bytes(8192), 1, "8192 bytes"),
        ("speculative", b"", 1, "0 bytes"),
        ("speculative", short(1, [-1]) + b"x", 1, "1033 bytes"),
        ("speculative", short(1, [-1]), 3, "type 3"),
        ("speculative", short(0, [-1]), 1, "status 0"),
        ("speculative", short(1, [1]), 1, "count 1"),
        ("speculative", speculative(1, [7], np.ones((1, 6))), 1, "count 7"),
        ("speculative", struct.pack("2i1024x", 1, 257), 1, "batch of 257"),
        ("plain_256", struct.pack("2i1024x", 1, -1), 1, "batch of -1"),
        ("plain_256", short(1, [-2]), 1, "no mark"),
        ("plain_256", short(1, [5], 512), 1, "2056 bytes"),
    ],
    ids=lambda value: len(value) if isinstance(value, bytes) else None,
)
def test_a_bad_message_is_an_error_and_the_next_is_read(queue, name, text, kind, words):
    queue.send(text, kind)
    queue.send(short(1, [-3]))
    reader = QueueReader(queue.key, name)
    with pytest.raises(tb.Corrupt, match=words):
        reader.receive(0)
    assert reader.receive(0).states == [EVICTED]


def test_keys_follow_both_schemes_and_the_environment(tmp_path, monkeypatch):
    status = tmp_path.stat()
    place = (status.st_dev & 0xF) << 28 | (status.st_ino & 0xFF) << 20
    assert queue_key(tmp_path) == libc.ftok(bytes(tmp_path), 1)
    monkeypatch.setenv("INFERENCE_MSG_QUEUE_ID", "8190")
    assert queue_key(tmp_path) == libc.ftok(bytes(tmp_path), 8190)
    assert queue_key(tmp_path, scheme="custom_ftok") % 2**32 == place | 8190
    assert queue_key(tmp_path, 0x123456, "custom_ftok") % 2**32 == place | 0x23456
    with pytest.raises(tb.NotFound, match="absent"):
        queue_key(tmp_path / "absent")
    monkeypatch.setenv("INFERENCE_MSG_QUEUE_ID", "7th")
    with pytest.raises(tb.InvalidArgument, match="INFERENCE_MSG_QUEUE_ID"):
        queue_key(tmp_path)


def test_the_status_carries_the_message_id(queue, monkeypatch):
    monkeypatch.setenv("INFERENCE_MSG_ID", "7")
    QueueWriter(queue.key, "plain").send(np.array([4]), stop=True)
    assert queue.receive() == short(-7, [4], 512)
    QueueWriter(queue.key, message_id=9).send(np.array([4]), stop=True)
    assert QueueReader(queue.key).receive(0).message_id == 9
    for reserved in ("2", "0", "-1"):
        monkeypatch.setenv("INFERENCE_MSG_ID", reserved)
        with pytest.raises(tb.InvalidArgument, match="INFERENCE_MSG_ID"):
            QueueWriter(queue.key)


def test_bad_arguments_are_named(queue):
    with pytest.raises(tb.InvalidArgument, match="key 0"):
        QueueReader(0)
    with pytest.raises(tb.InvalidArgument, match="plain_256"):
        QueueReader(queue.key, "other")
    with pytest.raises(tb.InvalidArgument, match="257 states"):
        QueueWriter(queue.key).reschedule([RUNNING] * 257)


def test_a_queue_is_private_whoever_made_it(queue):
    assert queue.mode() == 0o666
    QueueReader(queue.key % 2**32)
    assert queue.mode() == 0o600
    assert remove_queue(queue.key)
    QueueWriter(queue.key)
    assert queue.mode() == 0o600
    assert libc.msgget(queue.key, CREATE | 0o666) >= 0


def test_a_new_writer_discards_an_earlier_run_unless_it_is_disabled(queue):
    for _ in range(3):
        queue.send(short(1, [-3]))
    idle = QueueWriter(queue.key, enabled=False)
    idle.send(np.array([1]))
    idle.reschedule([RUNNING])
    assert QueueWriter(queue.key).discarded == 3
    assert queue.receive() is None


def test_waits_time_out_and_end_with_the_queue(queue):
    writer, reader = QueueWriter(queue.key), QueueReader(queue.key)
    with pytest.raises(tb.Timeout):
        reader.receive(0.01)
    with pytest.raises(tb.Timeout, match="full.*nobody has read"):
        any(writer.send(np.array([1]), timeout=0.01) for _ in range(10**6))
    assert (remove_queue(queue.key), remove_queue(queue.key)) == (True, False)
    with pytest.raises(tb.Closed, match="removed"):
        writer.send(np.array([1]))
    assert list(reader) == []


def test_steps_reach_another_process_in_order_through_a_full_queue(queue):
    source = f"""
        from tensorbus.fastdeploy import QueueReader
        reader = QueueReader({queue.key})
        print("ready", flush=True)
        print([reader.receive(60).tokens(0)[0] for _ in range(300)])
    """
    writer = QueueWriter(queue.key)
    with python_process(source) as (process, _):
        for token in range(300):
            writer.send(np.array([token]), timeout=60)
        assert process.stdout.read().strip() == str(list(range(300)))


@pytest.mark.parametrize("wait", ["QueueReader(key).receive()", "while 1: writer.reschedule([0])"])
def test_a_signal_ends_a_wait(queue, wait):
    source = f"""
        import signal
        from tensorbus.fastdeploy import QueueReader, QueueWriter
        key = {queue.key}
        writer = QueueWriter(key)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            {wait}
        except KeyboardInterrupt:
            print("interrupted", flush=True)
    """
    with python_process(source) as (_, line):
        assert line == "interrupted"


@pytest.mark.parametrize("rows", [[], [[], []]])
def test_lists_with_no_token_are_a_step(queue, rows):
    QueueWriter(queue.key).send(rows, stop=True)
    step = QueueReader(queue.key).receive(0)
    assert (step.counts, step.stop) == ([0] * len(rows), True)
