"""A group's calls on PyTorch's CUDA tensors, streams and graphs."""

import pytest

import tensorbus as tb
from support_groups import Ranks

torch = pytest.importorskip("torch")

pytest_plugins = ["spawning"]
pytestmark = pytest.mark.gpu

COUNT = 300_001


def terms(seed, count=COUNT):
    return torch.randn(2, count, generator=torch.Generator().manual_seed(seed)).cuda()


def follow_the_current_stream(me, tensors):
    """The stream is busy for some milliseconds before the terms are written."""
    rows = terms(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for tensor in tensors:
            torch.cuda._sleep(20_000_000)
            tensor.copy_(rows[me.rank])
            me.group.all_reduce(tensor)
            assert torch.equal(tensor, (rows[0].to(tensor) + rows[1].to(tensor)))


def replay_a_graph(me, tensors):
    given, graph = torch.zeros(COUNT, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for tensor in tensors:
            tensor.copy_(given)
            me.group.all_reduce(tensor)
        me.group.barrier(stream=torch.cuda.current_stream())
        gathered = torch.empty(2, COUNT, device="cuda")
        me.group.all_gather(gathered, given * 2)
    for seed in range(5):
        rows = terms(seed)
        given.copy_(rows[me.rank])
        graph.replay()
        assert torch.equal(gathered, rows * 2)
        for tensor in tensors:
            assert torch.equal(tensor, rows[0].to(tensor) + rows[1].to(tensor))


def use_every_kind(me):
    symmetric = torch.from_dlpack(me.group.empty(COUNT, "float32", "cuda:0"))
    interior = torch.zeros(COUNT + 64, device="cuda")[5 + me.rank :][:COUNT]
    alias = me.group.register_buffer(interior)
    assert alias.address == interior.data_ptr() and me.group.is_symmetric(interior)
    tensors = [symmetric, interior, torch.zeros(COUNT, dtype=torch.bfloat16, device="cuda")]
    follow_the_current_stream(me, tensors)
    replay_a_graph(me, tensors)
    torch.cuda.synchronize()
    me.group.unregister_buffer(alias)
    me.group.check()


def test_pytorchs_tensors_follow_its_current_stream_and_its_graphs(spawn):
    Ranks([spawn(), spawn()]).join().run(use_every_kind)


def test_expandable_segments_are_reduced_and_are_registered_or_refused_with_a_remedy(spawn):
    def add(me):
        # It spans several of the allocator's mappings, of 20 MiB each.
        rows = terms(0, 12 << 20)
        tensor = rows[me.rank].clone()
        me.group.all_reduce(tensor)
        assert torch.equal(tensor, rows[0] + rows[1])
        try:
            me.alias = me.group.register_buffer(tensor.copy_(rows[me.rank])[5:])
        except tb.Unsupported as error:
            return str(error)
        me.group.all_reduce(tensor[5:])
        assert torch.equal(tensor[5:], (rows[0] + rows[1])[5:])
        return "registered"

    settings = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    for outcome in Ranks([spawn(**settings), spawn(**settings)]).join().run(add):
        print(outcome)
        assert any(word in outcome for word in ("registered", "memory_pool", "empty"))
