"""Two hosts, each with a bus of its own: network namespaces, or without the right, loopback."""

import contextlib
import ctypes
import os
import secrets
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import tensorbus as tb
from probes import eventually
from tensorbus.__main__ import command_path

CLONE_FS, CLONE_NEWNS, CLONE_NEWNET = 0x200, 0x20000, 0x40000000
# UCX finds the interfaces in /sys, which shows the namespace of whoever mounted it.
HOLD = ["unshare", "--net", "--mount", "sh", "-c", "mount -t sysfs sysfs /sys && echo && read _"]


def has_network():
    return any(command_path().parent.parent.glob("lib*/tensorbus/ucx.so"))


@dataclass(frozen=True)
class Host:
    address: str
    bus: Path
    secret: str
    #: The process that holds its namespaces, if it has any.
    holder: int | None

    @property
    def prefix(self):
        """The words that run a command there."""
        return ["nsenter", f"-t{self.holder}", "-n", "-m", f"-w{Path.cwd()}"] if self.holder else []

    @property
    def environment(self):
        return {"TENSORBUS_DIR": str(self.bus), "TENSORBUS_SECRET": self.secret}

    def enter(self):
        """Moves the calling thread there, with the threads that it starts later."""
        os.environ.update(self.environment)
        if self.holder is None:
            return
        libc, folder = ctypes.CDLL(None, use_errno=True), Path.cwd()
        assert libc.unshare(CLONE_FS) == 0
        for name, kind in ("net", CLONE_NEWNET), ("mnt", CLONE_NEWNS):
            with open(f"/proc/{self.holder}/ns/{name}") as space:
                assert libc.setns(space.fileno(), kind) == 0, os.strerror(ctypes.get_errno())
        os.chdir(folder)

    def ip(self, words):
        subprocess.run([*self.prefix, "ip", *words.split()], check=True)

    def bytes_sent(self):
        """Over the link to the other host, which only namespaces have."""
        rows = map(str.split, Path(f"/proc/{self.holder}/net/dev").read_text().splitlines())
        return next(int(row[9]) for row in rows if row[0] == "wire:")

    def is_up(self):
        shown = subprocess.check_output([*self.prefix, "ip", "link", "show", "wire"], text=True)
        return "state UP" in shown

    def cut(self):
        """Nothing more crosses, and neither end is told."""
        self.ip("address flush dev wire")


def _hold_namespaces(stack):
    if not all(map(shutil.which, ["unshare", "nsenter", "ip"])):
        return None
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    holder = stack.enter_context(subprocess.Popen(HOLD, **pipes))
    return holder.pid if holder.stdout.readline() else None


@contextlib.contextmanager
def two_hosts():
    secret = secrets.token_hex(16)
    with contextlib.ExitStack() as stack:
        hosts = []
        for number in 1, 2:
            bus = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tensorbus-test-")))
            stack.callback(tb.stop, bus)
            holder = _hold_namespaces(stack)
            hosts.append(Host(f"10.99.0.{number}" if holder else "127.0.0.1", bus, secret, holder))
        if hosts[0].holder:
            hosts[0].ip(f"link add wire type veth peer name wire netns {hosts[1].holder}")
            for host in hosts:
                host.ip(f"address add {host.address}/24 dev wire")
                host.ip("link set wire up")
                host.ip("link set lo up")
            # UCX passes over an interface until the kernel has noted its carrier.
            eventually(lambda: all(host.is_up() for host in hosts))
        yield hosts
