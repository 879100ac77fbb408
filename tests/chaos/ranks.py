"""The ranks of a group, which join again whenever it fails."""

import random
import time

import numpy as np

import tensorbus as tb

from .calls import CALLS, Round
from .role import Role
from .stage import words

#: For each rank. The longest goes through staging in several steps.
LENGTHS = (1, 100, 100, 5000, 5000, 40_000)


class Rank(Role):
    warm_up = 2 * len(CALLS)

    def __init__(self, stage, rank, crew, **options):
        super().__init__(stage, "rank", str(rank), **options)
        self.rank, self.crew, self.group = rank, crew, None
        self.partners = crew
        self.shared = words("departures")

    def excuses(self):
        """It changes soon after anything that may fail a group."""
        return sum(member.own.births + member.shared.departures for member in self.crew)

    def step(self):
        try:
            self.call() if self.group else self.join()
        except tb.PeerDied:
            self.leave()
            # A failure for no reason shows as a hang here.
            while self.excuses() == self.excuses_at_join:
                time.sleep(0.001)

    def join(self):
        self.excuses_at_join = self.excuses()
        try:
            self.group = self.bus.join("job", self.rank, len(self.crew), 4 * self.wait())
        except (tb.Timeout, tb.AlreadyExists):  # A fork has its parent's rank until it first runs.
            self.shared.departures += 1
            return
        tickets = np.zeros(len(self.crew), np.int64)
        self.group.all_gather(tickets, np.array([self.ticket()]))
        self.edition, self.calls = tuple(tickets.tolist()), 0
        self.script = random.Random(self.stage.number(self.edition))
        self.first = self.script.randrange(len(CALLS))
        self.allocate()

    def allocate(self):
        shape = (2, len(self.crew) * max(LENGTHS))
        self.symmetric = self.group.empty(shape, "int32", self.device)

    def call(self):
        """All ranks draw the same from the script."""
        turn, place = divmod(self.first + self.calls, len(CALLS))
        self.calls += 1
        if self.script.random() < 0.05:
            self.allocate()
        CALLS[place](Round(self, self.script.choice(LENGTHS), is_symmetric=turn % 2 == 0))
        self.own.collectives += 1
        self.own.progress += 1

    def leave(self):
        group, self.group, self.symmetric = self.group, None, None
        self.synchronize()
        if group:
            group.close()

    def rest(self):
        self.leave()
        self.shared.departures += 1
