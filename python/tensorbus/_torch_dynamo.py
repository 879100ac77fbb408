"""Keeps torch.compile out of the back end, whose locks and threads it cannot trace."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Class = TypeVar("_Class", bound=type)


def untraced(function: _Function) -> _Function:
    """As torch.compiler.disable, which takes seconds to import Dynamo, and slows every call."""
    try:
        frames: Any = torch._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        # Dynamo compiles neither its frame nor those below it,
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    except (AttributeError, TypeError):
        return cast(_Function, torch.compiler.disable(function))
    # and does not inline it into a caller.
    function.__dict__["_torchdynamo_disable"] = True
    return function


def untraced_methods(cls: _Class) -> _Class:
    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member):
            setattr(cls, name, untraced(member))
    return cls
