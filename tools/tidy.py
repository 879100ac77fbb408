"""Runs clang-tidy over a build's sources in parallel, skipping those that passed unchanged.

Most of its time goes on headers, so the sources of a folder are first checked together, as one. A
source that draws an error there is checked alone, since it may only share a name with a neighbour.
"""

import argparse
import hashlib
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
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

    @property
    def options(self) -> tuple[str, ...]:
        source = self.path
        return tuple(w for w in self.command[1:] if Path(self.directory, w).resolve() != source)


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


def run_tidy(unit: Unit, *words: str) -> subprocess.CompletedProcess[str]:
    command = [*TIDY, *words, "--", *unit.options]
    return subprocess.run(command, cwd=unit.directory, capture_output=True, text=True)


def passes_alone(unit: Unit) -> bool:
    result = run_tidy(unit, str(unit.path))
    if result.returncode != 0:
        print(f"{unit.path.relative_to(ROOT)}:\n{result.stdout}{result.stderr}", flush=True)
    return result.returncode == 0


def pass_together(units: list[Unit]) -> list[Unit]:
    """Those of the units that are found clean as one source."""
    config = ROOT / ".clang-tidy"
    headers = re.findall(r"^HeaderFilterRegex: '(.*)'$", config.read_text(), re.MULTILINE)[0]
    words = [f"--config-file={config}", rf"--header-filter={headers}|\.cpp$"]
    while len(units) > 1:
        with tempfile.NamedTemporaryFile("w", suffix=".cpp") as source:
            source.writelines(f'#include "{unit.path}"  // NOLINT\n' for unit in units)
            source.flush()
            result = run_tidy(units[0], *words, "--extra-arg=-ferror-limit=0", source.name)
        if result.returncode == 0:
            return units
        blamed = set(re.findall(r"^(.+?):\d+:\d+: error:", result.stdout, re.MULTILINE))
        rest = [unit for unit in units if str(unit.path) not in blamed]
        units = rest if len(rest) < len(units) else []
    return []


def batches_of(units: list[Unit]) -> list[list[Unit]]:
    """The largest come first. A program's main has no company."""
    batches = defaultdict(list)
    for unit in units:
        if unit.path.suffix == ".cpp" and "int main(" not in unit.path.read_text():
            batches[unit.path.parent, unit.options].append(unit)
    return sorted(batches.values(), key=len, reverse=True)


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
        digests = pool.map(lambda path: fingerprint(units[path], version), paths)
        stamps = {path: CACHE / digest for path, digest in zip(paths, digests, strict=True)}
        stale = [units[path] for path in paths if not stamps[path].exists()]
        passed = [unit for clean in pool.map(pass_together, batches_of(stale)) for unit in clean]
        alone = [unit for unit in stale if unit not in passed]
        passed += itertools.compress(alone, pool.map(passes_alone, alone))
    for unit in passed:
        stamps[unit.path].touch()
    failed = len(stale) - len(passed)
    print(
        f"clang-tidy: {len(passed)} files passed, {len(paths) - len(stale)} were unchanged, "
        f"{failed} failed; {len(alone)} were checked alone"
    )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
