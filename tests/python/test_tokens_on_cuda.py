"""Steps and messages from PyTorch and CuPy on a real GPU."""

import gc

import pytest
import torch

import tensorbus as tb
from support_channels import accepted, drain, rows

pytest_plugins = ["spawning"]
pytestmark = pytest.mark.gpu

# The first launch of a kernel waits for the device, which would hide a missing wait in one round.
ROUNDS = (1, 2, 3)


@pytest.fixture(autouse=True)
def _no_garbage():
    """An earlier test's device memory must not be collected in the middle of a capture."""
    gc.collect()


@pytest.fixture
def ends(bus):
    with bus.token_writer("t") as engine, bus.token_reader("t") as front:
        yield engine, front


def stall():
    """Keeps the current stream busy for about a quarter of a second."""
    torch.cuda._sleep(500_000_000)


def zeros(*shape, dtype=torch.int64):
    tensor = torch.zeros(shape, dtype=dtype, device="cuda:0")
    torch.cuda.synchronize()
    return tensor


@pytest.mark.parametrize("told", ["by default", "as a stream", "as a handle"])
def test_a_step_follows_pytorchs_side_stream_and_the_host_does_not_wait(ends, told):
    engine, front = ends
    wide, side = zeros(6, 512), torch.cuda.Stream()
    source = torch.randint(0, 1 << 30, (6, 512), device="cuda:0")
    counts = torch.randint(0, 7, (256,), device="cuda:0", dtype=torch.int32)
    torch.cuda.synchronize()
    for turn in ROUNDS:
        ids = torch.arange(256) + turn
        with torch.cuda.stream(side):
            stall()
            torch.add(source, turn, out=wide)
            if told == "by default":
                engine.send(wide.T[::2], counts, request_ids=ids)
        if told != "by default":
            stream = side if told == "as a stream" else side.cuda_stream
            engine.send(wide.T[::2], counts, request_ids=ids, stream=stream)
        assert turn == 1 or not side.query()
        ids.zero_()
        step = front.receive(30)
        assert rows(step) == accepted((source + turn).T[::2], counts)
        assert step.request_ids == list(range(turn, 256 + turn))


def test_a_step_follows_cupys_side_stream(ends):
    cupy = pytest.importorskip("cupy")
    engine, front = ends
    wide, counts = cupy.zeros((4, 6), cupy.int32), cupy.asarray([3, 0, 1, 2])
    side = cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()
    for turn in ROUNDS:
        with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
            stall()
        with side:
            wide.fill(turn)
            engine.send(wide[:, ::2], counts, request_ids=[5, 6, 7, 8])
        assert turn == 1 or not side.done
        step = front.receive(30)
        assert (rows(step), step.request_ids) == ([[turn] * n for n in (3, 0, 1, 2)], [5, 6, 7, 8])


def test_a_step_waits_for_a_copy_into_pinned_memory(ends):
    source, pinned = zeros(4), torch.zeros(4, dtype=torch.int64, pin_memory=True)
    for turn in ROUNDS:
        with torch.cuda.stream(torch.cuda.Stream()):
            stall()
            pinned.copy_(source.fill_(turn), non_blocking=True)
            ends[0].send(pinned)
        assert ends[1].receive(30).tokens() == [turn] * 4


def read_all(me):
    def parts(step):
        return step.sequence, rows(step), step.request_ids.tolist(), step.stop

    return drain(me.bus.token_reader("t"), parts)


def test_a_captured_first_send_is_replayed_to_another_process(bus, spawn):
    # The ring holds fewer steps than are sent, so replays wrap and wait for the reader.
    engine, reader = bus.token_writer("t", 2, 3, capacity=4096), spawn()
    reader.run(lambda me: me.bus.list())
    reader.start(read_all)
    turn, stop = zeros(1), zeros(1, dtype=torch.bool)
    places, slots = torch.arange(6, device="cuda:0").view(2, 3), torch.arange(2, device="cuda:0")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        engine.send(places + turn, (slots + turn) % 4, request_ids=slots - turn, stop=stop)
        turn += 1
    for number in range(200):
        stop.fill_(number == 199)
        graph.replay()
    engine.close()
    graph.replay()
    torch.cuda.synchronize()
    expected = [
        (
            n,
            [[n, n + 1, n + 2][: n % 4], [n + 3, n + 4, n + 5][: (n + 1) % 4]],
            [-n, 1 - n],
            n == 199,
        )
        for n in range(200)
    ]
    assert reader.result() == (expected, tb.Closed)


def test_a_capture_refuses_host_values_and_stays_usable(bus, ends):
    engine, front = ends
    tokens, graph, writer = zeros(2), torch.cuda.CUDAGraph(), bus.writer("c")
    pinned = torch.zeros(2, dtype=torch.int64, pin_memory=True)
    frozen = [{"request_ids": [1, 2]}, {"counts": torch.ones(2).int()}, {"states": pinned}]
    with torch.cuda.graph(graph):
        for options in [*frozen, {"stop": True}]:
            with pytest.raises(tb.InvalidArgument, match="freeze"):
                engine.send(tokens, **options)
        with pytest.raises(tb.Unsupported, match="capturing"):
            writer.send(b"ready", stream=torch.cuda.current_stream())
        engine.send(tokens + 5)
    graph.replay()
    step = front.receive(30)
    assert (step.sequence, step.tokens()) == (0, [5, 5])


def sidecar(me):
    """Reads each block of the cache as soon as it is told to."""
    cache = me.bus.open("kv")["k"]
    return drain(me.reader, lambda block: set(memoryview(cache[block.data[0]].tobytes()).cast("i")))


@pytest.mark.parametrize("told", ["as a stream", "as a handle"])
def test_a_sidecar_hears_of_a_block_only_once_it_is_written(bus, spawn, told):
    cache = torch.from_dlpack(tb.empty((4, 1024), "int32", "cuda:0")).zero_()
    bus.publish("kv", {"k": cache}, copy=False)
    writer, side, reader = bus.writer("ready"), torch.cuda.Stream(), spawn()
    reader.run(lambda me: me.bus.open("kv")["k"].tobytes() and None)
    reader.run(lambda me: setattr(me, "reader", me.bus.reader("ready")))
    reader.start(sidecar)
    for block in ROUNDS:
        with torch.cuda.stream(side):
            stall()
            cache[block].fill_(block)
        writer.send(bytes([block]), stream=side if told == "as a stream" else side.cuda_stream)
        assert block == 1 or not side.query()
    writer.close()
    assert reader.result() == ([{block} for block in ROUNDS], tb.Closed)
