"""Lists what scripts rely on in the command: its subcommands, their arguments, and their output."""

import contextlib
import json
import re
import subprocess
import tempfile
from collections.abc import Iterator

import tensorbus as tb
from tensorbus.__main__ import command_path

#: Objects whose keys are the user's.
FREE_FORM = {"metadata"}


def _run(*words: str) -> str:
    return subprocess.check_output([command_path(), *words], text=True, timeout=60)


def _arguments(*command: str) -> Iterator[str]:
    page, name = _run(*command, "--help"), " ".join(["tensorbus", *command])
    (usage,) = re.findall(r"\[OPTIONS\](.*)", page)
    yield f"{name}{usage}".strip()
    for spellings in re.findall(r"^ {1,10}(-[\w-]+(?:, *-[\w-]+)*)", page, re.MULTILINE):
        yield from (f"{name} {flag.strip()}" for flag in spellings.split(","))
    listed = page.lower().partition("subcommands:")[2]
    for subcommand in re.findall(r"^  (\S+)", listed, re.MULTILINE):
        # These two hand even --help to the compiler.
        passes_on = subcommand in ("cc", "c++")
        yield from [f"{name} {subcommand}"] if passes_on else _arguments(subcommand)


def _keys(value: object, path: str) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from () if key in FREE_FORM else _keys(item, f"{path}.{key}")


def _metrics(page: str) -> Iterator[str]:
    for line in re.sub(r'="[^"]*"', "", page).splitlines():
        if not line.startswith("# HELP"):
            shown = line if line.startswith("#") else line.rpartition(" ")[0]
            yield f"tensorbus ls --prometheus: {shown}"


def _fill(bus: tb.Bus) -> None:
    def numbers(*shape: int, dtype: str = "int32") -> tb.Tensor:
        tb.fill_bytes(tensor := tb.empty(shape, dtype), 0)
        return tensor

    bus.publish("model", {"w": numbers(2)})
    with bus.writer("events") as writer:
        for message in (b"text", b"\xff", {"x": numbers(2)}):
            writer.send(message)
    with bus.token_writer("tokens", max_batch=1, max_tokens=1) as engine:
        engine.send(numbers(1, 1), numbers(1), request_ids=numbers(1), states=numbers(1))


def _outputs() -> Iterator[str]:
    commands = ["ls", "show model", "show events", "devices"]
    commands += ["top --count 1", "plan 4 2:Shard(0) 2:Replicate()", "conform cpu --only memory"]
    commands += ["tail events", "tail tokens"]  # last, because these end their channels
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        stack.callback(tb.stop, directory)
        bus = stack.enter_context(tb.Bus(directory))
        _fill(bus)
        stack.enter_context(bus.open("model"))
        stack.enter_context(bus.join("job", 0, 1))
        yield from _metrics(_run("ls", "--prometheus", "--dir", directory))
        for name, *rest in map(str.split, commands):
            printed = _run(name, *rest, "--json", "--dir", directory)
            for document in printed.splitlines() if name == "tail" else [printed]:
                yield from _keys(json.loads(document), f"tensorbus {name} --json: ")


def surface() -> Iterator[str]:
    yield from _arguments()
    yield from _outputs()
