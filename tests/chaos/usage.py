"""What a process holds, as the kernel tells it."""

import collections
import contextlib
import os
import re
from pathlib import Path

from probes import descriptors, status_bytes

#: Allocators and GPU drivers keep some of what they are given back.
SLACK = {"private bytes": 16 << 20, "bytes of the GPU": 16 << 20}


def open_descriptors(pid):
    kinds = (re.sub(r"\d+| \(deleted\)", "", target) for target in descriptors(pid))
    return collections.Counter(f"descriptors of {kind}" for kind in kinds)


def open_memory(pid):
    sizes = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "memfd:" in os.readlink(link):
                status = link.stat()
                sizes[status.st_ino] = status.st_size
    return {"bytes of open memfds": sum(sizes.values())}


def mapped_memory(pid):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    spans = (line.split()[0].split("-") for line in lines if "memfd:" in line)
    return {"bytes of mapped memfds": sum(int(end, 16) - int(start, 16) for start, end in spans)}


def private_memory(pid):
    return {"private bytes": status_bytes("RssAnon", pid)}


PROBES = (open_descriptors, open_memory, mapped_memory, private_memory)


def measure(pid, skipped):
    """Adds the probes that this kernel lacks to `skipped`."""
    usage = {}
    for probe in PROBES:
        try:
            usage |= probe(pid)
        except (OSError, StopIteration):
            skipped.add(probe.__name__.replace("_", " "))
    return usage


def growth(before, after):
    return [
        f"{who} went from {before[who].get(what, 0)} to {amount} {what}"
        for who, usage in after.items()
        for what, amount in usage.items()
        if amount > before[who].get(what, 0) + SLACK.get(what, 0)
    ]


def total(usages, prefix):
    return sum(n for usage in usages.values() for what, n in usage.items() if prefix in what)
