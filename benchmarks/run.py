"""Runs each benchmark beside its peers, and prints the medians, the ratios and the targets."""

import argparse
import contextlib
import importlib
import json
import os
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import tensorbus as tb
from harness import Absent, Result, Settings, Skipped
from worker import Worker

CASES = (
    "open_gpu",
    "open_host",
    "load_gpu",
    "publish_host",
    "reshard_host",
    "plan",
    "memory_gpu",
    "memory_host",
    "launch_python",
    "launch_cpp_gpu",
    "load_module_gpu",
    "load_module_host",
    "copy_gpu",
    "reshard_gpu",
    "softmax_gpu",
    "tokens_gpu",
    "in_kernel_gpu",
    "group_gpu",
    "messages_cpp",
    "messages_python",
    "idle_reader",
    "writer_killed",
    "collectives",
    "collectives_wide",
    "all_reduce_hosts",
    "all_reduce_python",
    "torch_distributed",
    "rank_killed",
    "rank_killed_hosts",
    "shmem",
    "pull",
    "scale",
)
ROW = "{:<44} {:>10}  {:<34} {:>10}  {:>13}  {:<9} {}"


def measure(case: str, settings: Settings) -> list[Result | Absent] | Skipped:
    """Runs in a process of its own, so that no case warms or breaks another."""
    try:
        return list(importlib.import_module(f"cases.{case}").run(settings))
    except Skipped as skipped:
        return skipped


def run_case(case: str, scratch: Path | None, timeout: float) -> list[Result | Absent] | Skipped:
    with contextlib.ExitStack() as stack:
        bus = stack.enter_context(tempfile.TemporaryDirectory(prefix="tensorbus-"))
        files = stack.enter_context(tempfile.TemporaryDirectory(prefix="tensorbus-", dir=scratch))
        stack.callback(tb.stop, bus)
        worker = stack.enter_context(Worker(timeout, leads_group=True))
        return worker.call(measure, case, Settings(Path(bus), Path(files)))


def show(value: float, unit: str) -> str:
    return f"{value:.4g} {unit}" if value < 1e3 else f"{value:.0f} {unit}"


def format_row(result: Result | Absent) -> str:
    if isinstance(result, Absent):
        return ROW.format("", "", result.peer, "absent", "", "", "").rstrip()
    verdict = {True: "met", False: "MISSED", None: ""}[result.met]
    ours = show(result.value, result.unit)
    peer = "" if result.peer_value is None else show(result.peer_value, result.unit)
    row = (result.name, ours, result.peer, peer, result.ratio, result.target, verdict)
    return ROW.format(*row).rstrip()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="case", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--scratch", type=Path, help="a folder with room for a 16 GB checkpoint")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each case")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.cases) - set(CASES)):
        parser.error(f"no case is named {', '.join(unknown)}; there are {', '.join(CASES)}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    report: dict[str, dict[str, object]] = {}
    print(f"{len(os.sched_getaffinity(0))} cores; medians of interleaved rounds")
    print(ROW.format("Case", "tensorbus", "Peer", "", "Ratio", "Target", "").rstrip(), flush=True)
    for case in arguments.cases or CASES:
        start = time.monotonic()
        try:
            outcome = run_case(case, arguments.scratch, arguments.timeout)
        except Exception as error:
            print(f"{case}: FAILED: {error}", flush=True)
            report[case] = {"failed": str(error)}
        else:
            if isinstance(outcome, Skipped):
                print(f"{case}: skipped: {outcome}", flush=True)
                report[case] = {"skipped": str(outcome)}
            else:
                print("\n".join(map(format_row, outcome)), flush=True)
                report[case] = {
                    "results": [asdict(row) for row in outcome if isinstance(row, Result)],
                    "absent": [row.peer for row in outcome if isinstance(row, Absent)],
                }
        report[case]["seconds"] = round(time.monotonic() - start, 1)
        if arguments.json:
            arguments.json.write_text(json.dumps(report, indent=2) + "\n")
    return int(any("failed" in entry for entry in report.values()))


if __name__ == "__main__":
    sys.exit(main())
