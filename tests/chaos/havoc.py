"""Chooses whom to kill, stop and fork, and when."""

import collections
import os
import random
import time

from .actor import FORK_SIGNAL, Order

LONGEST_STOP = 0.06
#: Now and then an actor misses the second for which a new keeper waits for names.
RARE_STOP = 1.2
LONGEST_PAUSE = 0.006
LONGEST_BURST = 40
LONGEST_CALM = 0.15


class Havoc:
    def __init__(self, stage, troupe, watchdog, roles):
        self.stage, self.troupe, self.watchdog, self.roles = stage, troupe, watchdog, roles
        self.random = random.Random(stage.seed)
        self.kills = collections.Counter()
        self.stops = self.takeovers = self.device_kills = 0
        #: Killed in this burst. Waiting for one of these to start a GPU's driver would be slow.
        self.newborn = set()

    def wreak(self, kills):
        """In bursts. The last keeper is spared for a while, so that what it leaks adds up."""
        acts = self.kill, self.stop, self.fork, self.take_over
        while self.kills.total() < kills:
            self.spares_keeper = self.kills.total() >= 0.9 * kills
            if self.spares_keeper:
                self.end_server()
            for _ in range(self.random.randint(1, LONGEST_BURST)):
                time.sleep(self.random.uniform(0, LONGEST_PAUSE))
                self.troupe.attend()
                if self.kills.total() < kills:
                    self.random.choices(acts, (30, 9, 3, 1))[0]()
            self.troupe.wait(lambda: self.troupe.dying, "did not die")
            self.newborn.clear()
            self.watchdog.watch()
            # While a GPU's driver starts, the host's actors would use up all the kills.
            self.watchdog.wait(float("inf") if self.stage.careful else LONGEST_CALM)
        self.end_server()
        self.watchdog.watch()
        self.watchdog.wait()
        self.troupe.wait(lambda: self.troupe.stopped, "stayed stopped")

    def choose(self, roles):
        """A kind, a process and its role. There is no process if that one cannot be had now."""
        kind = self.random.choices(("actor", "keeper", "fork"), (16, 4, 1))[0]
        role = self.random.choice(roles)
        if kind == "actor":
            return role.kind, self.prepare(role), role
        if kind == "keeper":
            return kind, None if self.watchdog.protects(None) else self.troupe.keeper(), None
        return kind, min(self.troupe.forks - self.troupe.dying, default=None), None

    def needs_care(self, role):
        return self.stage.careful and role.device != "cpu"

    def prepare(self, role):
        """With care, an actor on a device first synchronises, says so, and waits for an order."""
        pid = self.troupe.pids[role]
        if pid in self.troupe.dying or self.watchdog.protects(role):
            return None
        if self.needs_care(role):
            if role in self.newborn or pid in self.troupe.stopped:
                return None
            self.troupe.command([role], Order.SYNCHRONIZE)
        return pid

    def kill(self):
        kind, pid, role = self.choose([role for role in self.roles if not role.survivor])
        if not pid or (kind == "keeper" and self.spares_keeper):
            return
        self.kill_keeper(pid) if kind == "keeper" else self.troupe.kill(pid)
        self.kills[kind] += 1
        self.device_kills += bool(role) and role.device != "cpu"
        self.newborn.add(role)

    def kill_keeper(self, pid):
        self.stage.shared.upheavals += 1
        self.troupe.kill(pid)
        self.troupe.wait(lambda: self.troupe.dying & {pid}, "did not die")
        self.stage.shared.upheavals += 1

    def end_server(self):
        """The last keeper is compared with the first, so a client must start that one too."""
        if self.troupe.server:
            self.kill_keeper(self.troupe.server)

    def stop(self):
        _, pid, role = self.choose(self.roles)
        is_long = self.random.random() < 0.01 and role
        seconds = RARE_STOP if is_long else self.random.uniform(0, LONGEST_STOP)
        if pid and pid not in self.troupe.stopped:
            self.troupe.stop(pid, role, seconds)
            self.stops += 1

    def take_over(self):
        if not self.troupe.server and not self.spares_keeper:
            self.troupe.serve()
            self.takeovers += 1

    def fork(self):
        role = self.random.choice(self.roles)
        if not (pid := self.prepare(role)):
            return
        seen = self.troupe.forks_seen
        os.kill(pid, FORK_SIGNAL)
        if self.needs_care(role):
            self.troupe.wait(lambda: [role] * (self.troupe.forks_seen == seen), "did not fork")
            self.troupe.order([role], Order.WORK)
