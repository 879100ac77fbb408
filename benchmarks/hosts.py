"""The two hosts that the tests make, out of network namespaces."""

import contextlib
import importlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import Skipped


@contextlib.contextmanager
def two_hosts() -> Iterator[list[Any]]:
    sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
    support = importlib.import_module("support_hosts")
    if not support.has_network():
        raise Skipped("it needs a build with UCX")
    with support.two_hosts() as hosts:
        if hosts[0].holder is None:
            raise Skipped("it needs the right to make network namespaces")
        # BBR's pacing halves the rate of some connections, ours and the peers' alike. Reno does not
        # pace, and every namespace may choose it.
        choice = "echo reno >/proc/sys/net/ipv4/tcp_congestion_control"
        for host in hosts:
            subprocess.run([*host.prefix, "sh", "-c", choice], check=True)
        yield hosts
