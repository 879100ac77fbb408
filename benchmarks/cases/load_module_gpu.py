"""Load a cached module on the GPU, in a fresh process that has a context."""

from collections.abc import Iterator

from cases.load_module_host import load
from harness import Result, Settings
from program import require_device


def run(settings: Settings) -> Iterator[Result]:
    require_device("cuda:0")
    yield load("cuda:0", settings, rounds=3)
