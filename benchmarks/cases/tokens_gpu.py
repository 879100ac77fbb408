"""Send a 256 x 6 step from the GPU to another process, beside two copies and msgsnd."""

from collections.abc import Iterator
from dataclasses import replace

from harness import Result, Settings, Timing, faster_than, in_microseconds
from program import Program, require_device

PEER = "two copies and msgsnd"
ROUNDS = 31


def compared(name: str, ours: Timing, peer: Timing, limit: float | None) -> Result:
    result = in_microseconds(faster_than(replace(ours, name=name), replace(peer, name=PEER), None))
    return replace(result, target=f"<= {limit} us", met=result.value <= limit) if limit else result


def beyond(timing: Timing, base: Timing) -> Timing:
    pairs = zip(timing.milliseconds, base.milliseconds, strict=True)
    return Timing(timing.name, [whole - part for whole, part in pairs])


def race(program: Program, what: str, *ways: str) -> list[Timing]:
    return program.race({way: f"{what} {way}" for way in ways}, ROUNDS)


def measure(program: Program, counts: str) -> Iterator[Result]:
    for how in ("queued", "replayed"):
        unsent, ours, peer = race(program, how, "unsent", "ours", "upstream")
        name = f"Added to a {how} step, {counts} counts"
        yield compared(name, beyond(ours, unsent), beyond(peer, unsent), 6)
    ours, peer = race(program, "call", "ours", "upstream")
    yield compared(f"Host time in send, {counts} counts", ours, peer, 5)
    ours, peer = race(program, "delivery", "ours", "upstream")
    yield compared(f"Call to delivery, {counts} counts", ours, peer, None)


def run(settings: Settings) -> Iterator[Result]:
    require_device("cuda:0")
    for counts in ("full", "random"):
        bus = str(settings.bus)
        with Program("tensorbus_bench_tokens_cuda", bus, "cuda:0", counts) as program:
            yield from measure(program, counts)
