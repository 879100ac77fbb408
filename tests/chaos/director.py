"""A run: warm up, measure, wreak havoc, measure again, and see that nothing is left."""

import gc
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import tensorbus as tb

from . import usage
from .actor import Order
from .cast import cast
from .havoc import Havoc
from .role import COUNTS
from .stage import Stage, require
from .troupe import Troupe
from .watchdog import Watchdog

#: The files that a stopped bus keeps.
LASTING = {"journal", "claims", "groups", "keeper.pid"}


class Director:
    def __init__(self, options, directory):
        self.options, self.stage = options, Stage(options, directory)
        self.roles = cast(self.stage)
        self.survivors = [role for role in self.roles if role.survivor]
        self.mortals = [role for role in self.roles if not role.survivor]
        self.troupe = Troupe(directory, options.patience)
        self.watchdog = Watchdog(self.troupe, self.roles)
        self.havoc = Havoc(self.stage, self.troupe, self.watchdog, self.roles)
        self.skipped = set()

    def run(self):
        started = time.monotonic()
        gc.freeze()
        self.warm_up()
        self.rest()
        before = self.settled_usage()
        self.resume()
        stormed = time.monotonic()
        self.havoc.wreak(self.options.kills)
        rate = self.options.kills / (time.monotonic() - stormed)
        self.rest()
        self.troupe.wait(lambda: usage.growth(before, self.usage()), "and stayed there")
        after = self.usage()
        self.finish()
        return self.summary(before, after, f"{time.monotonic() - started:.1f}", f"{rate:.0f}")

    def warm_up(self):
        """No process is disturbed while it starts a driver or compiles a kernel for all."""
        self.stage.shared.upheavals += 1
        for role in self.roles:
            self.troupe.start(role)
        self.watchdog.watch(lambda role: role.warm_up, patience=120)
        self.watchdog.wait()

    def rest(self):
        """Leaves the survivors and the keeper, with no name but the sealed one."""
        self.troupe.command(self.roles, Order.REST)
        self.dismiss(self.mortals)
        self.stage.shared.upheavals += 1
        self.troupe.command(self.survivors, Order.TIDY)

    def dismiss(self, roles):
        self.troupe.order(roles, Order.EXIT)
        self.troupe.wait(
            lambda: [*self.troupe.forks, *(role for role in roles if role in self.troupe.pids)],
            "did not exit",
        )

    def resume(self):
        for role in self.mortals:
            self.troupe.start(role)
        self.troupe.order(self.survivors, Order.WORK)
        self.watchdog.watch()
        self.watchdog.wait()

    def usage(self):
        self.troupe.command(self.survivors, Order.MEASURE)
        found = {"the keeper": usage.measure(self.troupe.keeper(), self.skipped)}
        for role in self.survivors:
            found[str(role)] = usage.measure(self.troupe.pids[role], self.skipped)
            if role.device != "cpu":
                # Only the change matters. Each process has a sim of its own, with no driver.
                what = "bytes of sim" if role.device.startswith("sim") else "bytes of the GPU"
                found[str(role)][what] = -role.own.free_bytes
        return found

    def settled_usage(self):
        """Memory is freed in the background. Too early a look would only make the check lenient."""
        earlier = self.usage()
        while time.sleep(0.05) or usage.growth(later := self.usage(), earlier):
            earlier = later
        return later

    def finish(self):
        self.dismiss(self.survivors)
        tb.stop(self.stage.directory)
        self.troupe.wait(lambda: ["a process"] * self.troupe.has_children(), "did not end")
        left = set(os.listdir(self.stage.directory)) - LASTING
        require(not left, f"the bus's directory still has {sorted(left)}")

    def summary(self, before, after, seconds, rate):
        options, havoc = self.options, self.havoc
        verified = {key: sum(getattr(role.own, key) for role in self.roles) for key in COUNTS}
        yield f"seed {options.seed} on {options.device}: passed in {seconds} s"
        yield f"kills: {havoc.kills.total()} ({listed(havoc.kills)}), {rate} a second"
        yield f"stops: {havoc.stops}; forks: {self.troupe.forks_seen}; takeovers: {havoc.takeovers}"
        if options.device != "cpu":
            when = "each after it had synchronised" if options.careful else "at any moment"
            yield f"kills of processes that used the device: {havoc.device_kills}, {when}"
        yield f"verified: {listed(verified)}"
        for what in "descriptors", "memfds":
            amounts = (usage.total(each, what) for each in (before, after))
            unit = "bytes of memfds" if what == "memfds" else what
            yield "{} of the keeper and survivors: {:,} before, {:,} after".format(unit, *amounts)
        for what in "bytes of sim", "bytes of the GPU":
            if changes := [after[w][what] - before[w][what] for w in after if what in after[w]]:
                yield f"growth in {what}: {max(changes):,}"
        if self.skipped:
            yield f"skipped, as /proc lacks them: {', '.join(sorted(self.skipped))}"


def listed(counts):
    return ", ".join(f"{key} {count:,}" for key, count in sorted(counts.items()))


def direct(options):
    """Returns the lines of a summary, or raises Violation."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    directory = Path(tempfile.mkdtemp(prefix="tensorbus-chaos-"))
    director = Director(options, directory)
    try:
        return list(director.run())
    finally:
        director.troupe.disband(grace=10 if options.careful else 0)
        shutil.rmtree(directory, ignore_errors=True)
