"""A part that one process after another plays."""

import random

import tensorbus as tb

from .stage import compare, words

COUNTS = ("versions", "messages", "steps", "collectives", "bytes")

#: A wait that is harmless to repeat ends after one of these, so that orders are heard.
WAITS = (0.005, 0.05)


class Role:
    """The director makes it, and each of its actors starts from a copy of that."""

    #: So many steps of progress make each of its calls at least once.
    warm_up = 12

    def __init__(self, stage, kind, title, device="cpu", survivor=False):
        self.stage, self.kind, self.title, self.device = stage, kind, title, device
        #: It is stopped and forked, but never killed, so that whatever it leaks adds up.
        self.survivor = survivor
        #: The same object for all roles whose progress depends on each other.
        self.partners = self
        self.own = words(
            "order", "obeyed", "births", "progress", "goal", "tickets", "free_bytes", *COUNTS
        )

    def __str__(self):
        return f"the {self.kind} {self.title}"

    def start(self):
        self.random = random.Random(self.stage.number(str(self), self.own.births))
        self.bus = tb.Bus(self.stage.directory)

    def step(self):
        """Does a little work, and counts it in `progress` if it came to something."""
        raise NotImplementedError

    def rest(self):
        """Lets go of all but the Bus."""

    def tidy(self):
        """Removes what the others left, while all rest."""

    def check_inheritance(self):
        """Runs in a fork, which may have been made in the middle of any call."""

    def ticket(self):
        """A number that no actor of this role has had."""
        self.own.tickets += 1
        return self.own.tickets

    def wait(self):
        return self.random.choice(WAITS)

    def verify(self, found, expected, what):
        self.own.bytes += compare(found, expected, what)

    def verify_version(self, name, snapshot):
        views = name.views(snapshot)
        for view in views:
            self.verify(*view)
        self.own.versions += 1
        return views

    def synchronize(self):
        if self.device != "cpu":
            tb.device(self.device).synchronize()
