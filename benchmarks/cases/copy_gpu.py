"""tb::copy beside the driver's own call, on the same memory and stream. Both wait for the end."""

from collections.abc import Iterator

from harness import Result, Settings, within
from program import Program, require_device

COPIES = {
    "upload": ("Copy 256 MiB, pinned host to GPU", 1.02),
    "download": ("Copy 256 MiB, GPU to pinned host", 1.02),
    "within": ("Copy 1 GiB within the GPU", 1.02),
    # This one shows what each call costs.
    "small": ("Copy 16 MiB within the GPU", None),
}


def run(settings: Settings) -> Iterator[Result]:
    require_device("cuda:0")
    with Program("tensorbus_bench_cuda", "copy") as program:
        for key, (name, factor) in COPIES.items():
            lines = {name: f"ours {key}", "cuMemcpyAsync": f"peer {key}"}
            ours, peer = program.race(lines, rounds=15)
            yield within(ours, peer, factor)
