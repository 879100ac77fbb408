"""Compares what users rely on with its record in api/, or with --record writes that again."""

import argparse
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import api_command
import api_cpp
import api_python
import tensorbus

ROOT = Path(__file__).resolve().parent.parent
HEADERS = ROOT / "include" / "tensorbus"
LIBRARIES = ROOT / "build" / "lib"

SPELLINGS = {
    "[abi:cxx11]": "",
    "__cxx11::": "",
    "std::basic_string<char, std::char_traits<char>, std::allocator<char>>": "std::string",
    "std::basic_string_view<char, std::char_traits<char>>": "std::string_view",
    "std::chrono::duration<double, std::ratio<1l, 1l>>": "Duration",
    ", 18446744073709551615ul>": ">",
    "tensorbus::": "",
}


def files(folder: Path, *suffixes: str) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if file.suffix in suffixes)


def python_names() -> Iterator[str]:
    yield from api_python.of_module(tensorbus)
    yield from api_python.of_source(ROOT / "python/tensorbus/torch.py", "tensorbus.torch")
    strays = set(vars(tensorbus)) - set(tensorbus.__all__)
    yield from (f"tensorbus.{name}: not in __all__" for name in strays if name[0] != "_")


def cpp_declarations() -> Iterator[str]:
    for header in files(HEADERS, ".hpp", ".cuh", ".h"):
        name = header.relative_to(HEADERS)
        if "detail" in name.parts:
            continue
        yield f"#include <tensorbus/{name}>"
        if "shmem" not in name.parts:
            yield from api_cpp.macros(source := header.read_text())
            found = api_cpp.declarations(source)
            yield from (str(each) for each in found if "detail" not in "::".join(each.scope))


def symbols(library: str) -> Iterator[str]:
    """Whether inline code is emitted is up to the optimiser, so only ours is left out."""
    command = ["nm", "--dynamic", "--defined-only", "--demangle", str(LIBRARIES / library)]
    for line in subprocess.check_output(command, text=True).splitlines():
        _, kind, name = line.split(maxsplit=2)
        if kind in "WVu" and re.match(r"([a-z ]+ for )?tensorbus::", name):
            continue
        name = re.sub(r"> (?=>)", ">", name)
        for long, short in SPELLINGS.items():
            name = name.replace(long, short)
        yield name


def openshmem() -> Iterator[str]:
    names = set(symbols("libtensorbus_shmem.so"))
    twins = {name for name in names if f"p{name}" in names}
    yield from (f"[p]{name}" for name in twins)
    yield from names - twins - {f"p{name}" for name in twins}
    constants = (HEADERS / "shmem/detail/constants.h").read_text()
    yield from api_cpp.macros(constants)
    yield from map(str, api_cpp.declarations(constants))


def variables() -> Iterator[str]:
    for folder in ("src", "cli", "plugins", "python"):
        for file in files(ROOT / folder, ".cpp", ".hpp", ".py"):
            yield from re.findall(r'"(TENSORBUS_[A-Z_]+)"', file.read_text())


def encoded_records() -> Iterator[str]:
    """No test can name a structure that is private to a source, so its text is recorded."""
    for file in files(ROOT / "src", ".cpp", ".hpp"):
        source, folder = file.read_text(), file.parent.name
        if "auto fields(auto& self)" not in source or folder in ("base", "conform"):
            continue
        found = api_cpp.declarations(source)
        records = {each.scope for each in found if "auto fields(" in each.text}
        for each in found:
            name = f"{folder} {'::'.join(part for part in each.scope if part[0].isupper())}"
            if "auto fields(" in each.text:
                yield f"{name}: {each.body.replace('self.', '')}"
            elif each.scope in records and re.search(r"Kind kind(\{| = Kind)", each.text):
                yield f"{name}: {each.text}"
            elif each.position is not None and {each.scope, each.scope[:-1]} & records:
                yield f"{name} [{each.position}]: {each.text}"


SURFACES: dict[str, Callable[[], Iterable[str]]] = {
    "python": python_names,
    "cpp": cpp_declarations,
    "symbols": lambda: symbols("libtensorbus.so"),
    "openshmem": openshmem,
    "command": api_command.surface,
    "variables": variables,
    "records": encoded_records,
}


def complaints(name: str, recorded: set[str], present: set[str]) -> list[str]:
    lines = []
    if gone := sorted(recorded - present):
        lines.append(f"api/{name}.txt: these have gone or changed, which breaks their users.")
        lines += [f"  - {line}" for line in gone]
        lines.append("Keep them, and see docs/formats.md for how each may grow.")
    if new := sorted(present - recorded):
        lines.append(f"api/{name}.txt: these are new.")
        lines += [f"  + {line}" for line in new]
        lines.append("Hide them, or promise to keep them by running ./dev api.")
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true")
    records = parser.parse_args().record
    report = []
    for name, read in SURFACES.items():
        file, present = ROOT / "api" / f"{name}.txt", set(read())
        if records:
            file.write_text("".join(f"{line}\n" for line in sorted(present)))
        report += complaints(name, set(file.read_text().splitlines()), present)
    print("\n".join(report) or "The public API is as recorded in api/.")
    return 1 if report else 0


if __name__ == "__main__":
    sys.exit(main())
