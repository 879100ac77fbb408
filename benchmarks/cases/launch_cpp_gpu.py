"""Queue a kernel with two tensors and a number from C++, beside a bare cuLaunchKernel."""

from collections.abc import Iterator

from harness import Result, Settings
from program import Program, require_device


def run(settings: Settings) -> Iterator[Result]:
    require_device("cuda:0")
    with Program("tensorbus_bench_cuda", "launch") as program:
        ours, peer = program.race({"Launch from C++": "ours", "cuLaunchKernel": "peer"}, rounds=101)
    extra = (ours.median - peer.median) * 1e3
    yield Result(
        name=ours.name,
        value=ours.median * 1e3,
        unit="us",
        target="<= +1 us",
        met=extra <= 1,
        peer=peer.name,
        peer_value=peer.median * 1e3,
        ratio=f"{extra:+.2f} us",
        samples=[sample * 1e3 for sample in ours.milliseconds],
        peer_samples=[sample * 1e3 for sample in peer.milliseconds],
    )
