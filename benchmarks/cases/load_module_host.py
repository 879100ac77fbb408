"""Load a cached module and find its kernel, in a fresh process, beside compiling it."""

import os
import subprocess
from collections.abc import Iterator
from dataclasses import replace

from harness import Result, Settings, Timing, faster_than
from program import find_program


def load(device: str, settings: Settings, rounds: int) -> Result:
    command = [find_program("tensorbus_bench_load_module"), device]
    # NVRTC keeps a cache of its own, which would flatter the peer.
    choices = {"TENSORBUS_CACHE_DIR": str(settings.scratch), "CUDA_CACHE_DISABLE": "1"}
    ours, peer = Timing(f"Load a cached module on {device}", []), Timing("Compiling it", [])
    for index in range(1 + rounds):
        output = subprocess.check_output(command, env=os.environ | choices, text=True, timeout=30)
        loading, cached, compiling, _ = map(float, output.split())
        if index == 0:
            continue
        if not cached:
            raise RuntimeError("the module did not come from the cache")
        ours.milliseconds.append(loading * 1e3)
        peer.milliseconds.append(compiling * 1e3)
    return replace(faster_than(ours, peer, None), target="<= 5 ms", met=ours.median <= 5)


def run(settings: Settings) -> Iterator[Result]:
    yield load("cpu", settings, rounds=5)
