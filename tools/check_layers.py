"""Checks that each folder includes only what lies below it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder of src/ may include those on earlier rows, but not its neighbours.
ROWS = [
    {"base"},
    {"os", "shape"},
    {"sync", "device", "layout"},
    {"memory"},
    {"tensor"},
    {"keeper"},
    {"net"},
    {"snapshot", "channel", "group"},
    {"reshard", "formats"},
    {"remote"},
    {"bus"},
    {"compat", "conform"},
]
RANKS = {f"src/{folder}": rank for rank, row in enumerate(ROWS) for folder in row}

CHECKED = ["include", "src", "kernels", "plugins", "cli", "python"]
SEARCHED = ["include", "src", "kernels", "plugins", "."]
SUFFIXES = {".c", ".h", ".cpp", ".hpp", ".cu", ".cuh"}
PLUGIN_HEADER = Path("include/tensorbus/plugin.h")
NETWORK_MODULE = Path("plugins/ucx/module.hpp")
# The host device is a plugin that is built in.
HOST_PLUGIN_PARTS = [("plugins", "common"), ("plugins", "native")]
INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')


def layer_of(path: Path) -> str:
    return "/".join(path.parts[:2]) if path.parts[0] == "src" else path.parts[0]


def may_include(source: Path, header: Path) -> bool:
    own, other = layer_of(source), layer_of(header)
    if own == other:
        return True
    if own == "plugins":
        return header == PLUGIN_HEADER or other == "kernels"
    if own == "src/device" and header.parts[:2] in HOST_PLUGIN_PARTS:
        return True
    if own == "src/net" and header == NETWORK_MODULE:
        return True
    if own in RANKS:
        return other in ("include", "kernels") or RANKS.get(other, len(ROWS)) < RANKS[own]
    return own in ("cli", "python") and other == "include"


def resolve(root: Path, source: Path, name: str) -> Path | None:
    """The project's file that an include names. None for a system or generated header."""
    for folder in [str(source.parent), *SEARCHED]:
        candidate = (root / folder / name).resolve()
        if candidate.is_file() and candidate.is_relative_to(root):
            return candidate.relative_to(root)
    return None


def violations_in(root: Path, source: Path) -> Iterator[str]:
    layer = layer_of(source)
    if source.parts[0] == "src" and layer not in RANKS:
        yield f"{source}: {layer} is not a layer; give it a row in tools/check_layers.py"
        return
    lines = (root / source).read_text(encoding="utf-8").splitlines()
    for number, line in enumerate(lines, 1):
        match = INCLUDE.match(line)
        header = resolve(root, source, match[1]) if match else None
        if header and not may_include(source, header):
            yield f"{source}:{number}: {layer} may not include {header}"


def main() -> int:
    root = Path(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parent.parent).resolve()
    sources = sorted(
        path.relative_to(root)
        for folder in CHECKED
        for path in (root / folder).rglob("*")
        if path.suffix in SUFFIXES
    )
    violations = [violation for source in sources for violation in violations_in(root, source)]
    print(*violations, f"layers: {len(violations)} violations in {len(sources)} files", sep="\n")
    return 1 if violations or not sources else 0


if __name__ == "__main__":
    sys.exit(main())
