"""Collectives on 8 and 16 ranks beside Open MPI's, up to buffers of 128 MiB."""

from collections.abc import Iterator

from harness import Result, Settings, require_cores
from sweeps import measure, summarise


def run(settings: Settings) -> Iterator[Result]:
    require_cores(16)
    for ranks in (8, 16):
        yield from summarise(measure(settings, ranks, "repeated"), ranks, ordinary=None)
