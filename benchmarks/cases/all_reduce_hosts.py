"""All-reduce between two network namespaces, one rank in each, beside Open MPI over TCP."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import Result, Settings, Skipped, require_cores
from hosts import two_hosts
from program import find_program
from sweeps import beside_mpi, mean_gain, read_sweeps

OVER_TCP = {"pml": "ob1", "btl": "tcp,self", "btl_tcp_if_include": "wire"}


def write_ssh(path: Path, host: Any, core: int) -> Path:
    """Stands in for the program with which mpirun starts its daemon on the other host."""
    there = shlex.join([*host.prefix, "taskset", "-c", str(core), "env"])
    path.write_text(f'#!/bin/sh\nshift\nexec {there} TMPDIR={host.bus} sh -c "$*"\n')
    path.chmod(0o755)
    return path


def run(settings: Settings) -> Iterator[Result]:
    require_cores(2)
    if shutil.which("mpirun") is None:
        raise Skipped("it needs Open MPI")
    cores = sorted(os.sched_getaffinity(0))
    with two_hosts() as hosts:
        ssh = write_ssh(settings.scratch / "remote-shell", hosts[1], cores[-1])
        words = [*hosts[0].prefix, "taskset", "-c", str(cores[0]), "mpirun", "--allow-run-as-root"]
        for name, value in (OVER_TCP | {"plm_rsh_agent": str(ssh)}).items():
            words += ["--mca", name, value]
        for host in hosts:
            words += ["--bind-to", "none", "--host", host.address, "-n", "1", "env"]
            words += [f"TENSORBUS_DIR={host.bus}", f"TENSORBUS_RENDEZVOUS={hosts[0].address}:7000"]
            words += [find_program("tensorbus_bench_collectives"), "all_reduce", ":"]
        output = subprocess.check_output(
            words[:-1], env=os.environ | hosts[0].environment, stdin=subprocess.DEVNULL, text=True
        )
    sweep = {size: at for size, at in read_sweeps(output)["all_reduce"].items() if size >= 1024}
    name = "All-reduce on 2 hosts"
    yield mean_gain(name, sweep, "ordinary", 1)
    for size in 1 << 10, 1 << 16, 1 << 20, 1 << 26:
        yield beside_mpi(f"  of {size >> 10} KiB", sweep[size], "ordinary", None)
