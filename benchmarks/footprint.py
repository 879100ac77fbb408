"""What a process costs, as /proc reports it."""

from pathlib import Path


def proc_bytes(pid: int | str, file: str, field: str) -> int:
    """Sums a field, given in kB, over all the lines that have it."""
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def private_bytes() -> int:
    """This process's anonymous memory and page tables: what no other process shares."""
    return proc_bytes("self", "smaps", "Anonymous") + proc_bytes("self", "status", "VmPTE")


def cpu_ticks(pid: int) -> int:
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user, system = after_name[11:13]
    return int(user) + int(system)
