"""Draws the sweeps of collectives in reports that `run.py --json` wrote. It needs Matplotlib."""

import argparse
import json
import re
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

COLOURS = {"symmetric": "#0072b2", "ordinary": "#e69f00", "Open MPI": "#777777"}
TICKS = {8: "8 B", 1 << 10: "1 KiB", 1 << 18: "256 KiB", 1 << 26: "64 MiB"}

#: By the number of ranks, the collective and the contender: microseconds at each size.
Curves = dict[int, dict[str, dict[str, list[float]]]]


def read(reports: list[Path]) -> Curves:
    curves: Curves = defaultdict(lambda: defaultdict(dict))
    for report in reports:
        for case in json.loads(report.read_text()).values():
            for row in case.get("results", []):
                if match := re.fullmatch(r"(\d+) ranks, (\w+), (symmetric|ordinary)", row["name"]):
                    lines = {match[3]: row["samples"], row["peer"]: row["peer_samples"]}
                    curves[int(match[1])][match[2]] |= lines
    return curves


def draw(curves: Curves, path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tensorbus", "font.size": 9})
    size = 11, 2.4 * len(curves)
    figure, rows = plt.subplots(
        len(curves), 4, figsize=size, sharex=True, sharey=True, squeeze=False, layout="constrained"
    )
    for row, (ranks, collectives) in zip(rows, sorted(curves.items()), strict=True):
        row[0].set_ylabel(f"{ranks} ranks, µs")
        for panel, (collective, lines) in zip(row, collectives.items(), strict=True):
            for name, colour in COLOURS.items():
                sizes = [8 << power for power in range(len(lines[name]))]
                panel.loglog(sizes, lines[name], color=colour, label=name)
            panel.set_title(collective)
            panel.set_xticks(list(TICKS), list(TICKS.values()))
            panel.set_yticks([1, 100, 10_000], ["1", "100", "10,000"])
            panel.minorticks_off()
            panel.grid(alpha=0.3)
    rows[0][0].legend()
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="an SVG file")
    arguments = parser.parse_args()
    draw(read(arguments.reports), arguments.out)


if __name__ == "__main__":
    main()
