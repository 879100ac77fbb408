"""Plan one rank's share of 50,000 tensors, from 512 ranks to 64."""

import statistics
from collections.abc import Iterator

from harness import Result, Settings, at_most
from program import Program

#: For each model, how many sizes its experts have, and how the engine splits a third of them.
MODELS = {
    "300 shapes": "100 columns",
    "all unlike, by rows": "50000 rows",
    "all unlike": "50000 columns",
}


def run(settings: Settings) -> Iterator[Result]:
    for name, line in MODELS.items():
        with Program("tensorbus_bench_plan") as program:
            answers = [program.ask(line).split() for _ in range(3)]
        seconds, pieces, nbytes = (
            statistics.median(map(float, column)) for column in zip(*answers, strict=True)
        )
        yield at_most(f"Plan 50,000 tensors, {name}", seconds * 1e3, 1000, "ms")
        yield Result(f"  memory for each of {pieces:,.0f} pieces", nbytes / pieces, "B")
