"""Readers of snapshots."""

import contextlib

import tensorbus as tb

from .role import Role
from .stage import compare

MOST_HELD = 6


class Follower(Role):
    """The survivor among them is the only lasting holder of `sealed`, which is published once."""

    warm_up = 40

    def __init__(self, stage, title, names, sealed, **options):
        super().__init__(stage, "snapshot reader", title, **options)
        self.names, self.sealed = [*names, sealed], sealed
        self.held = []

    def start(self):
        super().start()
        if self.survivor:
            self.kept = self.sealed.open(self.bus, timeout=None)
        elif self.own.births == 1:
            tensors = self.sealed.tensors("once")
            self.bus.publish(self.sealed.text, tensors, persist=True, metadata={"label": "once"})

    def step(self):
        name = self.names[self.ticket() % len(self.names)]
        if name is self.sealed:
            snapshot = name.open(self.bus, timeout=None)
        elif self.random.random() < 0.1:
            snapshot = name.open(self.bus, newer_than=name.shared.newest, timeout=self.wait())
        else:
            snapshot = name.open(self.bus)
        if snapshot is None:
            return
        with snapshot:
            self.random.choice((self.view, self.view, self.read_into))(name, snapshot)
        self.own.progress += 1

    def view(self, name, snapshot):
        views = self.verify_version(name, snapshot)
        if self.random.random() < 0.3:
            self.held.append(views)
        if len(self.held) > MOST_HELD:
            self.release(self.random.randrange(MOST_HELD))

    def read_into(self, name, snapshot):
        expected = name.tensors(snapshot.metadata["label"])
        own = {key: tb.empty(array.shape, "int32", self.device) for key, array in expected.items()}
        snapshot.read_into(own)
        for key, array in expected.items():
            self.verify(own[key], array, f"the copy of version {snapshot.version} of {name.text}")
        self.own.versions += 1

    def release(self, index):
        for tensor, expected, what in self.held.pop(index):
            self.verify(tensor, expected, f"the held {what}")

    def rest(self):
        while self.held:
            self.release(0)

    def tidy(self):
        for listing in self.bus.list():
            if listing.name != self.sealed.text:
                with contextlib.suppress(tb.NotFound):
                    self.bus.remove(listing.name)

    def check_inheritance(self):
        for tensor, expected, what in (view for views in self.held for view in views):
            if tensor.device == "cpu":
                compare(tensor, expected, f"the inherited {what}")
