"""The command line of ./dev chaos."""

import argparse
import sys

from .director import direct
from .stage import Violation


def main(words=None):
    parser = argparse.ArgumentParser(prog="./dev chaos", description=sys.modules["chaos"].__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--device", default="cpu", help="cpu, sim:0 or cuda:0")
    parser.add_argument(
        "--careful",
        action="store_true",
        help="disturb a process that uses the device only once it has synchronised, and let no "
        "kernel wait for a peer; always so on a real GPU",
    )
    parser.add_argument(
        "--patience", type=float, default=30, help="the seconds without progress that are a hang"
    )
    options = parser.parse_args(words)
    options.careful |= options.device.partition(":")[0] not in ("cpu", "sim")
    try:
        print(*direct(options), sep="\n")
    except Violation as violation:
        sys.exit(f"FAILED with --seed {options.seed} --device {options.device}: {violation}")


if __name__ == "__main__":
    main()
