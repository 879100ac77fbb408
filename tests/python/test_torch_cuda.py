"""PyTorch on a real GPU: streams, graphs and allocators."""

import gc

import pytest
import torch

import tensorbus as tb
from support import PATIENCE, python_process, run_python
from tensorbus.torch import memory_pool, state_dict

pytestmark = pytest.mark.gpu

LENGTH = 1 << 20
# The first launch of a kernel waits for the device, which would hide a missing wait in one round.
ROUNDS = (1, 2, 3)


def full(value):
    tensor = torch.full((LENGTH,), value, dtype=torch.int32, device="cuda:0")
    torch.cuda.synchronize()
    return tensor


def stall():
    """Keeps the current stream busy for about a tenth of a second."""
    torch.cuda._sleep(200_000_000)


def values_of(tensor):
    return set(memoryview(tensor.tobytes()).cast("i"))


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("told", ["by default", "as a stream", "as a handle"])
def test_publish_waits_for_a_slow_fill(bus, told, copy):
    source, side = torch.from_dlpack(tb.empty(LENGTH, "int32", "cuda:0")), torch.cuda.Stream()
    for value in ROUNDS:
        with torch.cuda.stream(side):
            stall()
            source.fill_(value)
            if told == "by default":
                bus.publish("m", {"w": source}, copy=copy)
        if told != "by default":
            stream = side if told == "as a stream" else side.cuda_stream
            bus.publish("m", {"w": source}, copy=copy, stream=stream)
        assert values_of(bus.open("m")["w"]) == {value}


def test_publish_waits_for_a_copy_into_pinned_memory(bus):
    pinned = torch.zeros(LENGTH, dtype=torch.int32, pin_memory=True)
    for value in ROUNDS:
        source = full(value)
        stall()
        pinned.copy_(source, non_blocking=True)
        bus.publish("m", {"w": pinned})
        assert values_of(bus.open("m")["w"]) == {value}


def test_a_commit_waits_for_a_slow_fill_on_any_stream(bus):
    side = torch.cuda.Stream()
    for value in ROUNDS:
        with bus.create("m", {"w": ((LENGTH,), "int32")}, device="cuda:0") as draft:
            tensor = torch.from_dlpack(draft["w"])
            with torch.cuda.stream(side):
                stall()
                tensor.fill_(value)
            del tensor
        assert state_dict(bus.open("m"))["w"].eq(value).all()


def test_a_consumer_s_stream_waits_for_the_stream_of_as_tensor():
    source, producing, consuming = full(0), torch.cuda.Stream(), torch.cuda.Stream()
    for value in ROUNDS:
        with torch.cuda.stream(producing):
            stall()
            tensor = tb.as_tensor(source.fill_(value))
        with torch.cuda.stream(consuming):
            assert torch.from_dlpack(tensor).eq(value).all()


def test_read_into_waits_for_work_that_still_reads_the_destination(bus):
    destination, before, side = full(0), full(-1), torch.cuda.Stream()
    for value in ROUNDS:
        bus.publish("m", {"w": full(value)})
        snapshot = bus.open("m")
        with torch.cuda.stream(side):
            stall()
            before.copy_(destination)
            snapshot.read_into({"w": destination})
        torch.cuda.synchronize()
        assert before.eq(value - 1).all() and destination.eq(value).all()


def test_memory_stays_mapped_under_queued_work(bus):
    result, side = full(0), torch.cuda.Stream()
    for value in ROUNDS:
        bus.publish("m", {"w": full(value)})
        weights = state_dict(bus.open("m"))["w"]
        with torch.cuda.stream(side):
            stall()
            result.copy_(weights)
        del weights
        bus.remove("m")
        side.synchronize()
        assert result.eq(value).all()


def test_a_state_dict_is_not_a_copy_and_a_private_tensor_is(bus):
    bus.publish("m", {"w": full(1), "scale": full(2)})
    snapshot = bus.open("m", private=["scale"])
    state = state_dict(snapshot)
    assert state["w"].data_ptr() == snapshot["w"].address
    assert state["scale"].add_(1).eq(3).all()
    assert values_of(bus.open("m")["scale"]) == {2}


def test_a_graph_replays_with_the_values_that_were_read_into_it(bus):
    weights, result, graph = full(0), full(0), torch.cuda.CUDAGraph()
    gc.collect()  # Or a view left by another test might be dropped during the capture.
    with torch.cuda.graph(graph):
        torch.mul(weights, 2, out=result)
    for value in ROUNDS:
        bus.publish("m", {"w": full(value)})
        bus.open("m").read_into({"w": weights})
        graph.replay()
        assert result.eq(2 * value).all()


def test_dropping_a_snapshot_just_before_a_capture_does_not_spoil_it(bus_dir):
    # In a process of its own, because PyTorch does not recover from a spoilt capture.
    printed = run_python(
        """
        import time
        import torch
        import tensorbus as tb
        from tensorbus.torch import state_dict
        bus, count = tb.Bus(), torch.zeros(4, device="cuda").add_(0)
        for _ in range(3):
            bus.publish("m", {"w": torch.ones(1 << 20, device="cuda")})
            state, graph = state_dict(bus.open("m")), torch.cuda.CUDAGraph()
            bus.remove("m")
            torch.cuda._sleep(200_000_000)
            del state
            with torch.cuda.stream(torch.cuda.Stream()):
                graph.capture_begin()
                count.add_(1)
                time.sleep(0.4)  # So that the release falls inside the capture.
                graph.capture_end()
            graph.replay()
        print(count.tolist())
        """,
        quiet=False,
    )
    assert printed == "[3.0, 3.0, 3.0, 3.0]"


def test_slices_of_torch_s_own_memory_are_shared_in_place(bus):
    source = """
        import sys
        import torch
        import tensorbus as tb
        rows = torch.arange(1, 5, dtype=torch.int32, device="cuda").repeat_interleave(256)
        tb.Bus().publish("m", dict(zip("abcd", rows.chunk(4))), copy=False)
        print("published", flush=True)
        sys.stdin.read()
    """
    with python_process(source), bus.open("m") as snapshot:
        assert [values_of(snapshot[name]) for name in "abcd"] == [{1}, {2}, {3}, {4}]


def test_torch_s_own_memory_cannot_persist(bus):
    with pytest.raises(tb.Unsupported, match="persist"):
        bus.publish("m", {"w": full(1)}, copy=False, persist=True)


def test_a_pool_s_tensors_outlive_their_killed_process(bus):
    source = """
        import sys
        import torch
        import tensorbus as tb
        from tensorbus.torch import memory_pool
        pool = memory_pool()
        with torch.cuda.use_mem_pool(pool):
            lengths = {"small": 100, "beside": 100, "large": 8 << 20}
            cache = {name: torch.zeros(n, dtype=torch.int32, device="cuda")
                     for name, n in lengths.items()}
        tb.Bus().publish("m", cache, copy=False, persist=True)
        for value, tensor in enumerate(cache.values(), 1):
            tensor.fill_(value)
        torch.cuda.synchronize()
        print("filled", flush=True)
        sys.stdin.read()
    """
    with python_process(source) as (process, _):
        process.kill()
        process.wait(PATIENCE)
    state = state_dict(bus.open("m"))
    found = {name: tensor.unique().tolist() for name, tensor in state.items()}
    assert found == {"small": [1], "beside": [2], "large": [3]}


@pytest.mark.parametrize("ending", ["", "del pool", "del kept, pool; torch.cuda.empty_cache()"])
def test_a_process_with_a_pool_exits_cleanly(bus_dir, ending):
    printed = run_python(
        f"""
        import torch
        import tensorbus as tb
        from tensorbus.torch import memory_pool
        pool = memory_pool()
        with torch.cuda.use_mem_pool(pool):
            kept = torch.ones(1 << 20, device="cuda")
            torch.ones(8 << 20, device="cuda")
        tb.Bus().publish("m", {{"w": kept}}, copy=False)
        print(kept.sum().item())
        {ending}
        """,
        quiet=False,
    )
    assert float(printed) == 1 << 20


def test_a_pool_that_is_full_raises_torch_s_own_error():
    pool = memory_pool()
    with pytest.raises(torch.OutOfMemoryError), torch.cuda.use_mem_pool(pool):
        torch.empty(1 << 42, dtype=torch.uint8, device="cuda")


def test_expandable_segments_are_shared_or_refused_with_a_remedy(bus):
    source = """
        import sys
        import torch
        import tensorbus as tb
        bus = tb.Bus()
        values = {"w": torch.arange(12 << 20, dtype=torch.int32, device="cuda")[5:]}
        bus.publish("copied", values)
        try:
            bus.publish("shared", values, copy=False)
            print("shared", flush=True)
        except tb.Unsupported as error:
            print(error, flush=True)
        sys.stdin.read()
    """
    expected = torch.arange(5, 12 << 20, dtype=torch.int32, device="cuda")
    with python_process(source, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True") as (_, said):
        assert torch.equal(state_dict(bus.open("copied"))["w"], expected)
        if said == "shared":
            assert torch.equal(state_dict(bus.open("shared"))["w"], expected)
        else:
            assert any(remedy in said for remedy in ("memory_pool", "empty", "copy=True"))


def test_pinned_memory_is_recognised_and_goes_back_to_torch():
    pinned = torch.arange(4).pin_memory()
    assert tb.as_tensor(pinned).address == pinned.data_ptr()
    tensor = tb.from_blob(pinned.data_ptr(), 4, "int64")
    assert (tensor.memory_kind, tensor.device) == ("pinned", "cpu")
    assert torch.from_dlpack(tensor).data_ptr() == pinned.data_ptr()
