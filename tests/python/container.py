"""The first program of a test's container: container.py BUS USER COMMAND...

It runs in new namespaces, with the right to mount there. It gives them their own /tmp and /dev/shm,
shows the bus's directory as /tmp/bus, and runs the command as that user, with no privileges.
"""

import ctypes
import os
import sys

BUS = "/tmp/bus"
MS_BIND, MS_REC = 0x1000, 0x4000


def mount(source, target, kind, flags, options):
    os.makedirs(target, exist_ok=True)
    words = (source.encode(), target.encode(), kind.encode(), flags, options.encode())
    if ctypes.CDLL(None, use_errno=True).mount(*words) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), target)


def closed_above(path):
    """The outermost folder on the way to it that other users cannot pass, such as a home."""
    parts = path.split("/")
    above = ("/".join(parts[:count]) for count in range(2, len(parts)))
    return next((folder for folder in above if not os.stat(folder).st_mode & 1), "/tmp")


def main(bus, user, *command):
    # The software plays the part of the container's image.
    checkout = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    software = [checkout, sys.prefix, sys.base_prefix, *os.getenv("PYTHONPATH", "").split(":")]
    folders = sorted({os.path.realpath(folder) for folder in software if os.path.isdir(folder)})
    shown = {folder: os.open(folder, os.O_PATH) for folder in folders}
    shown[BUS] = os.open(bus, os.O_PATH)
    os.umask(0o022)
    for folder in sorted({"/tmp", "/dev/shm", *map(closed_above, folders)}):
        mount("tmpfs", folder, "tmpfs", 0, "size=1m")
    for folder, descriptor in shown.items():
        mount(f"/proc/self/fd/{descriptor}", folder, "", MS_BIND | MS_REC, "")
    os.chdir("/")
    os.environ |= {"TENSORBUS_DIR": BUS, "TENSORBUS_CACHE_DIR": "/tmp/modules"}
    become = [f"--reuid={user}", f"--regid={user}", "--clear-groups"] * (os.getuid() == 0)
    drop = ["--inh-caps=-all", "--ambient-caps=-all", "--pdeathsig=KILL"]
    os.execvp("setpriv", ["setpriv", *become, *drop, *command])


if __name__ == "__main__":
    main(*sys.argv[1:])
