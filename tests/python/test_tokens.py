"""Token streams from the host, and from each accelerator by its kernel."""

import array

import numpy as np
import pytest

import tensorbus as tb
from probes import GLANCE
from support import on_device
from support_channels import accepted, backlog, drain, rows

RANDOM = np.random.default_rng(0)


@pytest.fixture
def ends(bus):
    with bus.token_writer("t", max_batch=8, max_tokens=4) as engine, bus.token_reader("t") as front:
        yield engine, front


def through(ends, *arguments, **options):
    assert ends[0].send(*arguments, **options) is True
    return ends[1].receive(30)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8"])
def test_a_step_carries_all_its_parts(ends, device, dtype):
    def placed(values):
        return values if device == "cpu" else on_device(values, device)

    wide = RANDOM.integers(0, 200, (4, 16)).astype(dtype)
    counts, ids = RANDOM.integers(0, 5, 8).astype(dtype), RANDOM.integers(-(2**62), 2**62, 8)
    top, logprobs = RANDOM.integers(0, 9999, (8, 4, 3)), RANDOM.random((8, 4, 3), np.float32)
    tokens = (wide.T if device == "cpu" else placed(wide).permute(1, 0))[::-2]
    states = [*tb.SlotState] * 2
    step = through(
        ends,
        tokens,
        placed(counts),
        ids,
        states,
        placed(np.ones(1, bool)),
        placed(top),
        placed(logprobs),
    )
    assert rows(step) == accepted(wide.T[::-2], counts)
    assert (step.counts, step.request_ids, step.states) == (counts.tolist(), ids.tolist(), states)
    assert [step.top_tokens(slot) for slot in range(8)] == accepted(top, counts)
    assert [step.top_logprobs(slot) for slot in range(8)] == accepted(logprobs, counts)
    assert (step.sequence, step.dropped, step.stop, step.top_k) == (0, 0, True, 3)


FORMS = {
    "plain decoding": (([5, 6],), [[5], [6]]),
    "rows and counts": (([[1, 2], [3, 4]], (2, 0)), [[1, 2], []]),
    "ragged rows": (([[1, 2], [], (3,)],), [[1, 2], [], [3]]),
    "no slots": (([],), []),
    "NumPy's integers": (([np.int64(4), 5], [np.True_, False]), [[4], []]),
    "a range": ((range(2),), [[0], [1]]),
    "an array": ((array.array("i", [8, 9]),), [[8], [9]]),
}


@pytest.mark.parametrize(("arguments", "expected"), FORMS.values(), ids=FORMS)
def test_lists_and_buffers_serve_as_tensors(ends, arguments, expected):
    step = through(ends, *arguments)
    assert rows(step) == expected
    assert (step.request_ids, step.states, step.stop, step.top_k) == (None, None, False, 0)


@pytest.mark.parametrize("stop", [True, 1, np.True_, np.array([2]), False, None, np.False_])
def test_stop_takes_any_flag(ends, stop):
    assert through(ends, [1], stop=stop).stop is bool(stop)


def test_a_steps_arrays_act_as_lists_and_go_into_numpy_with_no_copy(ends):
    top = np.arange(12).reshape(2, 3, 2)
    step = through(ends, [[1, 2, 3], [4]], top_tokens=top, top_logprobs=top.astype(np.float32))
    tokens = step.tokens()
    assert tokens == [1, 2, 3, 4] == list(tokens)
    assert tokens == (1, 2, 3, 4) and tokens == step.tokens() and tokens == memoryview(tokens)
    assert tokens != [1, 2, 3] and tokens != "1234"
    assert (type(tokens[0]), tokens[-1], len(tokens), repr(tokens)) == (int, 4, 4, "[1, 2, 3, 4]")
    assert (tokens[1:3], tokens[::-2], tokens[9:], step.tokens(-1)) == ([2, 3], [4, 2], [], [4])
    assert bytes(tokens[::-2]) == np.array([4, 2], np.int32).tobytes()
    assert (np.asarray(tokens) == tokens).all()
    assert np.asarray(tokens).dtype == np.int32 and not np.asarray(tokens).flags.writeable
    assert np.shares_memory(np.asarray(tokens), np.asarray(step.tokens(1)))
    assert np.asarray(step.top_logprobs(0)).tolist() == top[0].tolist()
    assert step.top_tokens(0)[2] == [4, 5]
    assert through(ends, step.tokens(0)).tokens() == [1, 2, 3]
    with pytest.raises(IndexError):
        tokens[4]
    with pytest.raises(tb.InvalidArgument, match="no slot 2 in a batch of 2"):
        step.tokens(2)


def test_a_step_is_a_copy_and_is_consumed_at_the_next_call(bus):
    engine, front = bus.token_writer("t", 1, 1, capacity=256), bus.token_reader("t")
    kept = [through((engine, front), [token]).tokens() for token in range(10)]
    assert kept == [[token] for token in range(10)]
    assert backlog(bus, "t") == 1
    with pytest.raises(tb.Timeout):
        front.receive(0)
    assert backlog(bus, "t") == 0
    through((engine, front), [1])
    front.close()
    assert backlog(bus, "t") == 0


REFUSED = {
    "max_batch=8": {"tokens": [1] * 9},
    "max_tokens=4": {"tokens": [[1] * 5]},
    "count 3": {"tokens": [[1, 2]], "counts": [3]},
    "count -1": {"tokens": [[1, 2]], "counts": [-1]},
    "beyond int32": {"tokens": [2**31]},
    "request_ids: each item must be": {"tokens": [1], "request_ids": [2**63]},
    "the batch is 1": {"tokens": [1], "request_ids": [1, 2]},
    "no SlotState": {"tokens": [1], "states": [4]},
    "float64": {"tokens": np.ones(2)},
    "must be an integer": {"tokens": [1.0]},
    "tokenised": {"tokens": "text"},
    "not None": {"tokens": None},
    "differ in length": {"tokens": [[1, 2], [3]], "counts": [1, 1]},
    "go together": {"tokens": [1], "top_tokens": np.ones((1, 2), int)},
    "counts is on sim:0": {"tokens": [1], "counts": tb.empty(1, "int32", "sim:0")},
}


@pytest.mark.parametrize(("text", "arguments"), REFUSED.items(), ids=REFUSED)
def test_a_bad_step_is_an_error_and_the_stream_goes_on(ends, text, arguments):
    with pytest.raises(tb.InvalidArgument, match=f'send to "t": .*{text}'):
        ends[0].send(**arguments)
    step = through(ends, [7])
    assert (step.sequence, rows(step)) == (0, [[7]])


def test_a_masked_array_is_refused(ends):
    with pytest.raises(tb.Unsupported, match="mask"):
        ends[0].send(np.ma.array([1, 2], mask=[0, 1]))


def test_a_disabled_writer_does_nothing(bus):
    with bus.token_writer("t", enabled=False, device="absent:0") as engine:
        assert engine.send(None) is True
        engine.check()
        assert (engine.enabled, engine.dropped, bus.list()) == (False, 0, [])


def ints(values, device):
    return on_device(np.array(values, np.int32), device)


def test_a_bad_count_on_the_device_ends_the_stream_at_both_ends(bus, accelerator):
    engine, front = bus.token_writer("t"), bus.token_reader("t")
    tokens = ints([[1, 2]], accelerator)
    for count in (2, 3, 1):
        try:
            engine.send(tokens, [count])
        except tb.InvalidArgument:
            assert count == 1
    assert rows(front.receive(30)) == [[1, 2]]
    with pytest.raises(tb.PeerDied, match="bad count 3 in slot 0"):
        front.receive(30)
    for call in (engine.check, engine.close):
        with pytest.raises(tb.InvalidArgument, match="bad count 3"):
            call()


@pytest.mark.parametrize("on_full", ["block", "drop"])
def test_a_full_ring_on_the_device_is_bounded_and_reported(bus, accelerator, on_full):
    engine = bus.token_writer("t", 1, 1, capacity=256, on_full=on_full)
    for token in range(3):
        engine.send(ints([token], accelerator), timeout=0.02)
    if on_full == "block":
        with pytest.raises(tb.Timeout, match="reader 0"):
            engine.close()
    engine.close()
    front = bus.token_reader("t")
    end, dropped = (tb.PeerDied, 0) if on_full == "block" else (tb.Closed, 1)
    assert drain(front, rows) == ([[[0]], [[1]]], end)
    assert engine.dropped == front.dropped == dropped


def test_a_send_waits_for_no_stream_and_takes_host_values_as_they_were(ends, sim):
    engine, front = ends
    stream, tokens, ids = tb.Stream.create("sim:0"), ints([0, 0], "sim:0"), np.array([1, 2])
    with sim.held(0, stream.handle):
        tb.fill_bytes(tokens, 1, stream=stream)
        engine.send(tokens, request_ids=ids, stream=stream.handle)
        ids[:] = 0
        with pytest.raises(tb.Timeout):
            front.receive(GLANCE)
    step = front.receive(30)
    assert (step.tokens(), step.request_ids) == ([0x01010101] * 2, [1, 2])


def test_a_first_send_can_be_captured_and_replays_read_memory(ends, sim):
    engine, front = ends
    stream, tokens, stop = tb.Stream.create("sim:0"), ints([0], "sim:0"), ints([0], "sim:0")
    assert sim.begin_capture(0, stream.handle) == 0
    for frozen in ({"request_ids": [1]}, {"stop": True}):
        with pytest.raises(tb.InvalidArgument, match="freeze"):
            engine.send(tokens, stream=stream, **frozen)
    engine.send(tokens, stop=stop, stream=stream)
    graph = sim.end_capture(0, stream.handle)
    for turn in range(3):
        tb.copy(tokens, np.array([10 + turn], np.int32))
        tb.copy(stop, np.array([turn == 2], np.int32))
        assert sim.replay(0, graph, stream.handle) == 0
        step = front.receive(30)
        assert (step.sequence, step.tokens(), step.stop) == (turn, [10 + turn], turn == 2)
