"""A trainer's ranks, whose every byte tells which step, or which run, it is from."""

import numpy as np
import pytest

import tensorbus as tb
from trainer import COLUMNS, ROWS, publish_part


class Rank:
    """One rank of a trainer, in a process of its own."""

    def __init__(self, child, rank, ranks, device):
        self.child, self._place = child, (rank, ranks, device)

    def start(self, step, value=None, **options):
        rank, ranks, device = self._place
        self.child.start(
            lambda me: publish_part(me.bus, rank, ranks, step, value, device, **options)
        )

    def publish(self, step, value=None, **options):
        self.start(step, value, **options)
        return self.child.result()


def trainer(spawn, ranks, device="cpu"):
    return [Rank(spawn(), rank, ranks, device) for rank in range(ranks)]


def publish_all(ranks, step, value=None, **options):
    return [rank.publish(step, value, **options) for rank in ranks]


def whole_values(snapshot):
    whole = np.zeros((ROWS, COLUMNS), np.uint8)
    snapshot.read_into({"w": whole})
    return set(np.unique(whole).tolist())


def newest(bus):
    """The version, step and distinct bytes of "policy"."""
    with bus.open("policy") as snapshot:
        return snapshot.version, snapshot.step, whole_values(snapshot)


def assert_absent(bus, words=""):
    with pytest.raises(tb.NotFound, match=words or None):
        bus.open("policy")
