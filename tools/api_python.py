"""Lists the Python package's public names, without annotations, which vary with the Python."""

import ast
import enum
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

#: Python adds others of its own, and not the same in each release.
PROTOCOLS = """
    aenter aexit aiter anext array array_interface bool bytes call contains cuda_array_interface
    dlpack dlpack_device enter eq exit float getitem index int iter len next reduce setitem
""".split()  # noqa: SIM905

#: Users get these from the library, and do not make them.
HANDED_OUT = """
    Claim Context Draft Group Kernel Module QueueStep Reader RemoteSnapshot Snapshot Tensor
    TokenReader TokenWriter Writer
""".split()  # noqa: SIM905


def _parameters(function: ast.FunctionDef) -> str:
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"({ast.unparse(function.args)})"


def _with_defaults(head: str, defaults: Any) -> str:
    return re.sub(r"\\(\d+)", lambda number: repr(defaults[int(number[1])]), head)


def _signatures(function: Any) -> list[str]:
    if overloads := getattr(function, "__nb_signature__", None):
        heads = (_with_defaults(head, defaults) for head, _, defaults in overloads)
        trees = (ast.parse(f"{head}: ...").body[0] for head in heads)
        return [_parameters(tree) for tree in trees if isinstance(tree, ast.FunctionDef)]
    parameters = inspect.signature(function).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return [str(inspect.Signature(bare))]


def _member(path: str, value: Any) -> list[str]:
    if isinstance(value, staticmethod | classmethod):
        return [f"{path}{signature} static" for signature in _signatures(value.__func__)]
    if path.endswith("__") or not callable(value):
        return [path] if not path.endswith("__call__") else _function(path, value)
    return _function(path, value)


def _function(path: str, function: Any) -> list[str]:
    # One that is written in C states no signature.
    if inspect.ismethoddescriptor(function) and not hasattr(function, "__nb_signature__"):
        return [f"{path}(...)"]
    return [path + signature for signature in _signatures(function)]


def _is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "tensorbus"


def _class(path: str, kind: type) -> Iterator[str]:
    yield f"{path}: class"
    for base in kind.__mro__[1:]:
        is_public = base.__module__ in ("tensorbus", "builtins", "collections.abc")
        if is_public and base is not object:
            yield f"{path}: is a {base.__name__}"
    if issubclass(kind, enum.Enum):
        yield from (f"{path}.{member.name} = {member.value}" for member in kind)
        return
    members: dict[str, Any] = {}
    for base in filter(_is_ours, reversed(kind.__mro__)):
        members |= vars(base)
    fields = members.get("_fields") or members.get("__dataclass_fields__", ())
    yield from (f"{path}.{name} [{position}]" for position, name in enumerate(fields))
    constructor = members.get("__init__")
    if inspect.isfunction(constructor) and kind.__name__ not in HANDED_OUT:
        yield from _function(f"{path}.__init__", constructor)
    for name, value in members.items():
        is_protocol = name.startswith("__") and name.strip("_") in PROTOCOLS
        if is_protocol or not (name.startswith("_") or name in fields):
            yield from _member(f"{path}.{name}", value)


def of_module(module: ModuleType) -> Iterator[str]:
    for name in module.__all__:
        path, value = f"{module.__name__}.{name}", getattr(module, name)
        if isinstance(value, ModuleType):
            yield from of_module(value)
        elif isinstance(value, type):
            yield from _class(path, value)
        else:
            yield from _member(path, value)


def of_source(file: Path, module: str) -> Iterator[str]:
    """For a module of functions that takes seconds to import."""
    body = ast.parse(file.read_text()).body
    (names,) = (
        ast.literal_eval(node.value)
        for node in body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"
    )
    imports = [node for node in body if isinstance(node, ast.ImportFrom) and node.level == 1]
    for node in imports:
        if any(alias.name in names for alias in node.names):
            body += ast.parse(file.with_name(f"{node.module}.py").read_text()).body
    functions = {node.name: node for node in body if isinstance(node, ast.FunctionDef)}
    return (f"{module}.{name}{_parameters(functions[name])}" for name in names)
