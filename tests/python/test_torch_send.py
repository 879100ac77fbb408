"""Token streams from PyTorch, with and without torch.compile."""

import pytest
import torch

import tensorbus as tb
from support_channels import drain, rows
from tensorbus.torch import send

FULL, GPU = pytest.mark.full, pytest.mark.gpu
COMPILERS = [
    pytest.param("cpu", None, id="eager"),
    pytest.param("cpu", {"backend": "aot_eager"}, id="aot_eager"),
    pytest.param("cpu", {}, id="inductor", marks=FULL),
    pytest.param("cpu", {"mode": "reduce-overhead"}, id="reduce-overhead", marks=FULL),
    pytest.param("cuda:0", {}, id="cuda-inductor", marks=GPU),
    pytest.param("cuda:0", {"mode": "reduce-overhead"}, id="cuda-reduce-overhead", marks=GPU),
]


def compiled(function, options):
    if options is None:
        return function
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, **options)


def decode(engine, tokens, counts, ids):
    """No result depends on a send, and the second is ready long before the first."""
    send(engine, (tokens * 2).cumsum(1).flip(0), counts, request_ids=ids)
    send(engine, tokens.T, stop=True)
    changed = tokens + 1
    send(engine, changed, stop=counts.sum() < 0)
    return changed.mul_(10)


@pytest.mark.parametrize(("place", "options"), COMPILERS)
def test_every_send_happens_once_and_in_order(bus, place, options):
    step, expected = compiled(decode, options), []
    with bus.token_writer("t") as engine:
        for n in range(5):
            tokens = torch.tensor([[n, 1], [2, 3]], device=place)
            result = step(engine, tokens, torch.tensor([2, 1], device=place), torch.tensor([n, 9]))
            assert result.tolist() == [[10 * n + 10, 20], [30, 40]]
            expected += [
                ([[4, 10], [2 * n]], [n, 9], False),
                ([[n, 2], [1, 3]], None, True),
                ([[n + 1, 2], [3, 4]], None, False),
            ]
    received = drain(bus.token_reader("t"), lambda got: (rows(got), got.request_ids, got.stop))
    assert received == (expected, tb.Closed)


def test_one_compiled_function_serves_several_writers_and_a_disabled_one(bus):
    step = compiled(lambda engine, tokens: send(engine, tokens + 1), {"backend": "aot_eager"})
    for token, name in enumerate("abcd"):
        with bus.token_writer(name, enabled=name != "b") as engine, torch.inference_mode():
            step(engine, torch.tensor([token]))
    received = {each.name: drain(bus.token_reader(each.name), rows)[0] for each in bus.list()}
    assert received == {"a": [[[1]]], "c": [[[3]]], "d": [[[4]]]}


def test_the_writer_itself_takes_strided_and_lazily_negated_tensors(bus):
    logprobs = torch.rand(2, 3, 4, requires_grad=True)
    tokens = torch.arange(6).view(3, 2).T
    with bus.token_writer("t") as engine:
        engine.send(tokens, top_tokens=logprobs.argsort(), top_logprobs=logprobs)
        engine.send(tokens._neg_view())
    first, second = bus.token_reader("t")
    assert (rows(first), rows(second)) == (tokens.tolist(), (-tokens).tolist())
    assert first.top_logprobs(1) == logprobs[1].tolist()
    assert torch.tensor(first.tokens(1)).tolist() == [1, 3, 5]


def test_the_operator_refuses_what_is_not_a_writer_or_a_tensor(bus):
    with pytest.raises(tb.InvalidArgument, match="TokenWriter"):
        send(bus.writer("c"), torch.zeros(1))
    with pytest.raises(tb.InvalidArgument, match="torch.Tensor"):
        send(bus.token_writer("t"), [1])
