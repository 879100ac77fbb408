"""Messages and steps between two pinned C++ processes, beside System V, ZeroMQ and iceoryx."""

import contextlib
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import replace

from harness import (
    Absent,
    Result,
    Settings,
    Timing,
    faster_than,
    in_microseconds,
    require_cores,
    within,
)
from program import Program

PEERS = {
    "blocking": "System V, blocking",
    "polling": "System V, polling",
    "zeromq": "ZeroMQ ipc",
    "iceoryx": "iceoryx, polling, in place",
}


@contextlib.contextmanager
def roudi() -> Iterator[bool]:
    """iceoryx's daemon. A machine can have only one, and somebody else's is not used."""
    if not shutil.which("iox-roudi"):
        yield False
        return
    command = ["iox-roudi", "--monitoring-mode", "off", "--log-level", "error"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as daemon:
        try:
            yield any("is ready" in line for line in daemon.stdout or ())
        finally:
            daemon.terminate()


def race(program: Program, work: str, name: str, links: list[str], rounds: int) -> list[Timing]:
    names = {"ours": name, "limit": "bare shared memory", **PEERS}
    return program.race({names[link]: f"{work} {link}" for link in ["ours", *links]}, rounds)


def measure(program: Program, peers: list[str]) -> Iterator[Result]:
    ours, limit, *rest = race(program, "notes", "64 bytes, one way", ["limit", *peers], 201)
    yield within(ours, replace(limit, name="one cache line"), 3)
    best = min(rest, key=lambda peer: peer.median)
    yield from (faster_than(ours, peer, 5 if peer is best else None) for peer in rest)

    ours, limit, *rest = race(program, "steps", "Full step, one way", ["limit", *peers], 201)
    yield within(ours, limit, None)
    for link, peer in zip(peers, rest, strict=True):
        yield faster_than(ours, peer, {"polling": 3, "iceoryx": 1}.get(link))

    ours, *rest = race(program, "flood", "Full steps, back to back", peers, 61)
    for link, peer in zip(peers, rest, strict=True):
        yield faster_than(ours, peer, {"blocking": 5, "polling": 5}.get(link))


def run(settings: Settings) -> Iterator[Result | Absent]:
    require_cores(2)
    with roudi() as running:
        arguments = (str(settings.bus), "roudi" if running else "no-roudi")
        with Program("tensorbus_bench_messages", *arguments) as program:
            peers = [link for link in PEERS if int(program.ask(f"has {link}"))]
            yield from map(in_microseconds, measure(program, peers))
    yield from (Absent(name) for link, name in PEERS.items() if link not in peers)
