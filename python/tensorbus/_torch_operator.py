"""A token writer's send, as an operator that torch.compile keeps, in order."""

import torch

from . import _check, _writer
from ._errors import Closed
from ._writer import TokenWriter

# The operator claims to write this, so each send depends on the last and none is dead code.
# PyTorch's own effects would say so better, but Inductor 2.11 does not keep their order.
with torch.inference_mode(False):
    _ORDER = torch.zeros(1, device="cpu")

torch.library.define(
    "tensorbus::send",
    "(Tensor tokens, Tensor? counts, Tensor? request_ids, Tensor? states, Tensor? stop_tensor,"
    " Tensor? top_tokens, Tensor? top_logprobs, bool stop, float? timeout, SymInt writer,"
    " Tensor(a!) order) -> ()",
    # Inductor then calls it between its CUDA graphs, where host values do not freeze.
    tags=[tag for name in ("cudagraph_unsafe",) if (tag := getattr(torch.Tag, name, None))],
)


def _run(*arguments: object) -> None:
    tokens, counts, ids, states, stop_tensor, top, logprobs, stop, timeout, number, _ = arguments
    writer = _writer.writers.get(number)  # type: ignore[call-overload]
    if not isinstance(writer, TokenWriter):
        raise Closed("send: the writer that this graph was made with has gone")
    stop = stop if stop_tensor is None else stop_tensor
    writer.send(tokens, counts, ids, states, stop, top, logprobs, _check.timeout(timeout))


torch.library.impl("tensorbus::send", "default", _run)
torch.library.register_fake("tensorbus::send", lambda *arguments: None)


def send(
    writer: TokenWriter,
    tokens: torch.Tensor,
    counts: torch.Tensor | None = None,
    request_ids: torch.Tensor | None = None,
    states: torch.Tensor | None = None,
    stop: bool | torch.Tensor = False,
    top_tokens: torch.Tensor | None = None,
    top_logprobs: torch.Tensor | None = None,
    timeout: float | None = None,
) -> None:
    """`writer.send` on the current stream, which torch.compile neither removes nor reorders.

    It takes PyTorch's tensors only. A dropped step shows in `writer.dropped`.
    """
    if not isinstance(writer, TokenWriter):
        raise _check.wrong("writer", "a TokenWriter, from Bus.token_writer", writer)
    if not writer.enabled:
        return
    flag, stop_tensor = (False, stop) if isinstance(stop, torch.Tensor) else (bool(stop), None)
    columns = (tokens, counts, request_ids, states, stop_tensor, top_tokens, top_logprobs)
    for column in columns:
        if column is not None and not isinstance(column, torch.Tensor):
            raise _check.wrong("each array of a compiled send", "a torch.Tensor", column)
    arguments = (flag, timeout, writer._number, _ORDER)
    if torch.compiler.is_compiling():
        plain = [None if column is None else column.detach() for column in columns]
        torch.ops.tensorbus.send(*plain, *arguments)
    else:
        _run(*columns, *arguments)
