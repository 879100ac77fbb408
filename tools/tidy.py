"""Runs clang-tidy over a build's sources in parallel, skipping those that passed unchanged."""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorbus" / "tidy"
FOLDERS = ["src", "kernels", "plugins", "cli", "python", "tests", "benchmarks", "examples"]
# The commands are GCC's, and the compiler's own warnings are the build's to report.
TIDY = ["clang-tidy", "--quiet", "--extra-arg=-w", "--extra-arg=-Wno-unknown-warning-option"]


@dataclass(frozen=True)
class Unit:
    path: Path
    directory: str
    # With no output file, and no precompiled header, which only its own compiler can read.
    command: list[str]


def read_units(build: Path) -> dict[Path, Unit]:
    units = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        path = Path(entry["file"]).resolve()
        if any(path.is_relative_to(ROOT / folder) for folder in FOLDERS):
            command = shlex.split(entry["command"])
            for option in {"-o", "-include"}.intersection(command):
                del command[command.index(option) : command.index(option) + 2]
            units[path] = Unit(path, entry["directory"], command)
    return units


def output_of(command: list[str], directory: str | None = None) -> bytes:
    return subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, check=True).stdout


def fingerprint(unit: Unit, version: bytes) -> str:
    """Covers all that can change the verdict, but not where the repository is checked out."""
    headers = output_of([*unit.command, "-M"], unit.directory).decode().replace("\\\n", " ")
    inputs = [Path(unit.directory, name) for name in shlex.split(headers)[1:]]
    inputs += [folder / ".clang-tidy" for folder in unit.path.parents]
    digest = hashlib.sha256(version)
    digest.update(repr([TIDY, unit.command]).replace(str(ROOT), "").encode())
    for path in filter(Path.is_file, inputs):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def check(unit: Unit, version: bytes) -> str:
    """Returns "unchanged", "passed" or "failed"."""
    stamp = CACHE / fingerprint(unit, version)
    if stamp.exists():
        return "unchanged"
    options = [word for word in unit.command[1:] if Path(word).resolve() != unit.path]
    command = [*TIDY, str(unit.path), "--", *options]
    result = subprocess.run(command, cwd=unit.directory, capture_output=True, text=True)
    if result.returncode != 0:
        print(f"{unit.path.relative_to(ROOT)}:\n{result.stdout}{result.stderr}", flush=True)
        return "failed"
    stamp.touch()
    return "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("files", nargs="*", type=Path, help="default: all that the build compiles")
    arguments = parser.parse_args()

    units = read_units(arguments.build)
    paths = [path.resolve() for path in arguments.files] or list(units)
    if unknown := [path for path in paths if path not in units]:
        parser.error(f"the build does not compile {unknown[0]}")
    CACHE.mkdir(parents=True, exist_ok=True)
    version = output_of(["clang-tidy", "--version"])
    with ThreadPoolExecutor(arguments.jobs) as pool:
        verdicts = list(pool.map(lambda path: check(units[path], version), paths))
    counts = (f"{verdicts.count(kind)} files {kind}" for kind in ("passed", "unchanged", "failed"))
    print("clang-tidy:", ", ".join(counts))
    return 1 if "failed" in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
