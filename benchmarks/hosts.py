"""The two hosts that the tests make, out of network namespaces."""

import contextlib
import importlib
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
        yield hosts
