"""Snapshots against PyTorch's own GPU memory, streams and graphs."""

import pytest

import tensorbus as tb
from payloads import LENGTH, values
from probes import eventually, readers

pytest_plugins = ["spawning"]

pytestmark = pytest.mark.gpu
GPU = "cuda:0"
#: About 50 ms of a GPU's clock.
SLOW = 100_000_000


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    yield torch
    torch.cuda.synchronize()


def each_value(snapshot):
    return [values({name: snapshot[name]}) for name in sorted(snapshot)]


def test_slices_of_pytorchs_memory_are_shared_in_place(bus, spawn, torch):
    block = torch.arange(5, dtype=torch.uint8, device=GPU).repeat_interleave(1001).view(5, -1)
    bus.publish("cache", {str(value): block[value] for value in (1, 2, 3, 4)}, copy=False)
    reader = spawn()
    reader.open("cache")
    assert reader.run(lambda me: each_value(me.snapshot)) == [{1}, {2}, {3}, {4}]
    assert bus.open("cache")["1"].address == block[1].data_ptr()
    block.fill_(9)
    torch.cuda.synchronize()
    assert reader.values() == {9}
    reader.release()
    bus.remove("cache", after_readers=1, timeout=10)
    with pytest.raises(tb.Unsupported, match="persist"):
        bus.publish("cache", {"a": block}, copy=False, persist=True)


def test_an_expandable_segment_is_shared_or_refused_with_a_remedy(bus, spawn, torch):
    def publish(me):
        import torch

        me.tensors = {"a": torch.full((48 << 20,), 1, dtype=torch.uint8, device=GPU)[12345:]}
        me.bus.publish("copied", me.tensors)
        try:
            me.bus.publish("shared", me.tensors, copy=False)
        except tb.Unsupported as error:
            return str(error)
        return None

    refusal = spawn(PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True").run(publish)
    assert values(bus.open("copied")) == {1}
    if refusal:
        assert "empty" in refusal or "pool" in refusal
    else:
        assert values(bus.open("shared")) == {1}


@pytest.mark.parametrize("copy", [True, False])
def test_publish_waits_for_a_slow_fill_on_the_current_stream(bus, spawn, torch, copy):
    tensor = torch.empty(LENGTH, dtype=torch.uint8, device=GPU)
    reader = spawn()
    for value in range(1, 6):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(SLOW)
            tensor.fill_(value)
            bus.publish("model", {"a": tensor}, copy=copy)
        assert reader.run(lambda me: values(me.bus.open("model"))) == {value}


def test_commit_waits_for_a_slow_fill_on_any_stream(bus, torch):
    for value in range(1, 4):
        draft = bus.create("model", {"a": ((LENGTH,), "uint8")}, device=GPU)
        with torch.cuda.stream(torch.cuda.Stream()):
            tensor = torch.from_dlpack(draft["a"])
            torch.cuda._sleep(SLOW)
            tensor.fill_(value)
        draft.commit()
        assert values(bus.open("model")) == {value}


def test_memory_stays_mapped_and_unchanged_under_a_readers_queued_work(bus, spawn, torch):
    publisher = spawn()
    publisher.publish("model", 1, GPU)
    result = torch.zeros(LENGTH, dtype=torch.uint8, device=GPU)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.from_dlpack(bus.open("model")["a"])
        torch.cuda._sleep(5 * SLOW)
        result.copy_(tensor)
        del tensor
    for value in (2, 3, 4):
        publisher.publish("model", value, GPU)
    torch.cuda.synchronize()
    assert result.unique().tolist() == [1]


def test_a_captured_graph_replays_on_updated_weights(bus, torch):
    weight = torch.zeros(1024, device=GPU)
    with bus.create("live", {"w": ((1024,), "float32")}, device=GPU, writable=True) as draft:
        writer = torch.from_dlpack(draft["w"])
    shared = torch.from_dlpack(bus.open("live")["w"])
    output = weight + shared
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch.add(weight, shared, out=output)
    for value in (1.0, 2.0, 3.0):
        bus.publish("model", {"w": torch.full_like(weight, value)})
        bus.open("model").read_into({"w": weight})
        writer.fill_(10 * value)
        graph.replay()
        assert output.unique().tolist() == [11 * value]


def test_unmapping_in_the_background_does_not_break_a_capture(bus, torch):
    weight = torch.ones(1024, device=GPU)
    output = weight + 1
    bus.publish("model", {"w": weight})
    snapshot = bus.open("model")
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    # torch.cuda.graph would wait for the device, and so for the release, before it began.
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(4 * SLOW)
    snapshot.close()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        try:
            eventually(lambda: not readers(bus, "model"), timeout=5)
            torch.add(weight, 2, out=output)
        finally:
            graph.capture_end()
    graph.replay()
    assert output.unique().tolist() == [3]


@pytest.mark.gpu(alone=True)
def test_gpu_memory_returns_with_its_last_holder(bus, spawn, torch):
    def publish_four_gibibytes(me):
        me.bus.create("model", {"a": ((4 << 30,), "uint8")}, device=GPU).commit()

    publisher = spawn()
    publisher.run(publish_four_gibibytes)
    snapshot = bus.open("model")
    free = torch.cuda.mem_get_info()[0]
    publisher.kill()
    eventually(lambda: not bus.list())
    assert not snapshot.publisher_alive
    assert torch.cuda.mem_get_info()[0] < free + (3 << 30)
    snapshot.close()
    eventually(lambda: torch.cuda.mem_get_info()[0] > free + (3 << 30))
