"""Publishers of whole versions, and of parts."""

import tensorbus as tb
from payloads import on

from .role import Role
from .stage import require


def commit(role, name, tensors, way, **options):
    """Makes a version, or a part, in one of three ways."""
    if way == "publish":
        return role.bus.publish(name, tensors, device=role.device, **options)
    if way == "lend":
        own = {key: on(role.device, array) for key, array in tensors.items()}
        return role.bus.publish(name, own, copy=False, **options)
    specs = {key: (array.shape, "int32") for key, array in tensors.items()}
    with role.bus.create(name, specs, device=role.device, **options) as draft:
        for key, array in tensors.items():
            tb.copy(draft[key], array)
    return draft.version


class Rival(Role):
    """One of several publishers of a name."""

    def __init__(self, stage, title, name, persist, **options):
        super().__init__(stage, "publisher", title, **options)
        self.name, self.persist = name, persist

    def publish(self):
        ticket = self.ticket()
        label = f"{self.title} {ticket}"
        way = ("publish", "draft", "publish", "lend")[ticket % 4]
        options = {"persist": self.persist, "metadata": {"label": label}}
        tensors = self.name.tensors(label)
        return self.name.commit(
            label, lambda: commit(self, self.name.text, tensors, way, **options)
        )

    def step(self):
        """Another may remove the name at any moment."""
        act = self.random.choice((self.publish, self.publish, self.remove, self.open_or_create))
        try:
            act()
            self.own.progress += 1
        except tb.NotFound as error:
            require(act == self.remove or "did not publish it" in str(error), error)

    def remove(self):
        self.bus.remove(self.name.text)

    def open_or_create(self):
        self.verify_version(self.name, self.bus.open_or_create(self.name.text, self.publish))


class Owner(Rival):
    """A name's only publisher, which so knows exactly what the name must hold.

    It looks several times after each change, because its next version would hide a loss.
    """

    def start(self):
        super().start()
        self.version, self.looks = 0, 0
        found = self.name.open(self.bus)
        if found is not None:
            self.verify_version(self.name, found)
        if not self.persist:
            require(found is None, f"{self.name.text} outlived its publisher")
        elif self.name.shared.safe_until == self.stage.shared.upheavals:
            require(found is not None, f"{self.name.text} was lost, though its keeper lives")

    def step(self):
        if self.looks == 0:
            self.change()
        self.looks -= 1
        # If this process was stopped when the keeper died, the name comes back late.
        found = self.name.open(self.bus, timeout=None if self.version else 0)
        number = 0 if found is None else found.version
        require(number == self.version, f"{self.name.text} is at {number}, not {self.version}")
        if self.version and self.looks == 0:
            self.verify_version(self.name, found)
        self.own.progress += 1

    def change(self):
        self.looks = self.random.choice((1, 1, 1, 20)) if self.own.progress > self.warm_up else 1
        upheavals = self.stage.shared.upheavals
        if self.version and self.random.random() < 0.05:
            self.name.shared.safe_until = 0
            self.remove()
            self.version = 0
        else:
            self.version = self.publish()
            self.name.shared.safe_until = upheavals

    def rest(self):
        self.version, self.looks = 0, 0


class Trainer(Role):
    """One of two ranks. It goes on only once its step is a version, so a lost part is a hang."""

    def __init__(self, stage, name, rank, crew, **options):
        super().__init__(stage, "trainer", f"rank {rank}", **options)
        self.name, self.rank, self.crew = name, rank, crew
        self.partners = crew
        self.run = self.number = self.awaited = None

    def step(self):
        run = sum(member.own.births for member in self.crew)
        if run != self.run:
            self.run, self.number = run, 0
            self.publish()
        found = self.name.open(self.bus, newer_than=self.awaited, timeout=self.wait())
        if found is None:
            return
        self.awaited = found.version
        if (found.metadata["run"], found.step) == (str(run), self.number):
            self.verify_version(self.name, found)
            self.own.progress += 1
            self.number += 1
            self.publish()

    def publish(self):
        label = f"step {self.number} of run {self.run}"
        rows = tb.Layout(tb.Mesh([0, 1]), [tb.Shard(0)])
        shards = {
            key: tb.Sharded(array[self.rank : self.rank + 1], array.shape, rows, self.rank)
            for key, array in self.name.tensors(label).items()
        }
        options = {"part": self.rank, "parts": 2, "step": self.number, "run": str(self.run)}
        options |= {"persist": self.run % 2, "metadata": {"label": label, "run": str(self.run)}}
        self.awaited = self.name.shared.newest
        self.name.commit(label, lambda: commit(self, self.name.text, shards, "publish", **options))
