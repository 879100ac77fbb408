"""What every case shares: interleaved rounds, and results that know their targets."""

import os
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

#: Runs one round and returns the seconds that its timed part took.
Contender = Callable[[], float]


class Skipped(Exception):
    """The case cannot run on this machine."""


@dataclass(frozen=True)
class Absent:
    """A peer that is not installed, or would not start."""

    peer: str


@dataclass(frozen=True)
class Settings:
    bus: Path
    scratch: Path


@dataclass(frozen=True)
class Timing:
    name: str
    milliseconds: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.milliseconds)


@dataclass(frozen=True)
class Result:
    name: str
    value: float
    unit: str
    target: str = ""
    met: bool | None = None
    peer: str = ""
    peer_value: float | None = None
    ratio: str = ""
    samples: list[float] = field(default_factory=list)
    peer_samples: list[float] = field(default_factory=list)


def interleave(contenders: Mapping[str, Contender], rounds: int, warmup: int = 1) -> list[Timing]:
    """Gives every contender a turn in each round, so that drift in the machine hits all alike."""
    timings = [Timing(name, []) for name in contenders]
    for index in range(-warmup, rounds):
        first = index % len(timings)
        for timing in timings[first:] + timings[:first]:
            seconds = contenders[timing.name]()
            if index >= 0:
                timing.milliseconds.append(seconds * 1e3)
    return timings


def at_most(name: str, value: float, limit: float, unit: str) -> Result:
    return Result(name, value, unit, f"<= {limit:g} {unit}", value <= limit)


def faster_than(ours: Timing, peer: Timing, factor: float | None) -> Result:
    """A factor of None reports the ratio with no target."""
    ratio = peer.median / ours.median
    target, met = (f">= {factor:g}x", ratio >= factor) if factor else ("", None)
    return _compared(ours, peer, f"{ratio:.1f}x as fast", target, met)


def within(ours: Timing, limit: Timing, factor: float | None) -> Result:
    ratio = ours.median / limit.median
    target, met = (f"<= {factor:g}x", ratio <= factor) if factor else ("", None)
    return _compared(ours, limit, f"{ratio:.2f}x as long", target, met)


def _compared(ours: Timing, peer: Timing, ratio: str, target: str, met: bool | None) -> Result:
    return Result(
        name=ours.name,
        value=ours.median,
        unit="ms",
        target=target,
        met=met,
        peer=peer.name,
        peer_value=peer.median,
        ratio=ratio,
        samples=ours.milliseconds,
        peer_samples=peer.milliseconds,
    )


def in_microseconds(result: Result) -> Result:
    return replace(
        result,
        unit="us",
        value=result.value * 1e3,
        peer_value=(result.peer_value or 0) * 1e3,
        samples=[sample * 1e3 for sample in result.samples],
        peer_samples=[sample * 1e3 for sample in result.peer_samples],
    )


def check(correct: bool, what: str) -> None:
    if not correct:
        raise RuntimeError(f"{what} gave wrong bytes")


def require_cores(count: int) -> None:
    if len(os.sched_getaffinity(0)) < count:
        raise Skipped(f"it needs {count} cores")


def wait_until(condition: Callable[[], bool], what: str, timeout: float = 10) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.001)
