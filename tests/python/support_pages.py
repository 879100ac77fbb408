"""Reads the manual: its pages, their blocks of code, and their links."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}

_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
_STATED = re.compile(r"(?:#|//) prints (.*)")
_LAUNCHER = re.compile(r"(?:#|//) (?:tensorbus run -n|torchrun --nproc-per-node) (\d+)")


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def stated(self):
        """The lines that its comments promise, as in `# prints 1, then 2`."""
        return [line for found in _STATED.findall(self.text) for line in found.split(", then ")]

    @property
    def ranks(self):
        """As many as the launcher in its comment starts."""
        return int(found[1]) if (found := _LAUNCHER.search(self.text)) else 1


def blocks_of(page):
    text = PAGES[page].read_text()
    return [
        Block(
            page,
            text.count("\n", 0, found.start()) + 1,
            "console" if found[2].startswith("$ ") else found[1],
            found[2],
        )
        for found in _FENCE.finditer(text)
    ]


def _prose_of(path):
    return _FENCE.sub("", path.read_text())


def links_of(path):
    """Those within the repository, each as a path and an anchor."""
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", _prose_of(path)))
    split = (target.partition("#") for target in targets if "://" not in target)
    return [((path.parent / name).resolve() if name else path, anchor) for name, _, anchor in split]


def anchors_of(path):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"^#+ (.*)", _prose_of(path), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}
