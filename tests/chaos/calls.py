"""A group's calls, each with the result that NumPy gives for the same inputs."""

import numpy as np

import tensorbus as tb


class Round:
    """One call's tensors. `inputs[r, b]` is block b of rank r's source."""

    def __init__(self, role, length, is_symmetric):
        self.role, self.group, self.rank, self.length = role, role.group, role.rank, length
        self.size = size = role.group.size
        self.left, self.right = (self.rank - 1) % size, (self.rank + 1) % size
        self.identity = (role.edition, role.calls)
        self.inputs = role.stage.contents(size * size * length, self.identity)
        self.inputs = self.inputs.reshape(size, size, length)
        self.symmetric = role.symmetric[1, : size * length]
        memory = (
            role.symmetric if is_symmetric else tb.empty((2, size * length), "int32", role.device)
        )
        self.source, self.result = memory[0, : size * length], memory[1, : size * length]
        tb.copy(self.source, self.inputs[self.rank].ravel())

    def expect(self, found, expected, what):
        """On the host, a call that has returned has no excuse."""
        if self.role.device != "cpu":
            self.role.synchronize()
            self.group.check()
        self.role.verify(found, expected, f"the result of {what} in call {self.identity}")


def all_reduce(it):
    it.group.all_reduce(it.source)
    it.expect(it.source, it.inputs.sum(0, np.int32), "all_reduce")


def reduce_scatter(it):
    it.group.reduce_scatter(it.result[: it.length], it.source)
    it.expect(it.result[: it.length], it.inputs[:, it.rank].sum(0, np.int32), "reduce_scatter")


def all_gather(it):
    it.group.all_gather(it.result, it.source[: it.length])
    it.expect(it.result, it.inputs[:, 0], "all_gather")


def all_to_all(it):
    it.group.all_to_all(it.result, it.source)
    it.expect(it.result, it.inputs[:, it.rank], "all_to_all")


def broadcast(it):
    root = it.role.script.randrange(it.size)
    it.group.broadcast(it.source, root)
    it.expect(it.source, it.inputs[root], "broadcast")


def send_receive(it):
    it.group.send_receive(it.source, it.right, it.result, it.left)
    it.expect(it.result, it.inputs[it.left], "send_receive")


def put_and_get(it):
    it.group.barrier()
    it.group.put(it.symmetric, it.source, it.right)
    it.group.barrier()
    it.expect(it.symmetric, it.inputs[it.left], "put")
    it.group.get(it.source, it.symmetric, it.left)
    it.expect(it.source, it.inputs[(it.left - 1) % it.size], "get")
    it.group.barrier()


def put_signal(it):
    signal = it.group.empty((1,), "int64", it.role.device)
    tb.copy(signal, np.zeros(1, np.int64))
    it.group.barrier()
    it.group.put_signal(it.symmetric, it.source, signal, 1, it.right)
    it.group.wait_until(signal, "==", 1, source=it.left)
    it.expect(it.symmetric, it.inputs[it.left], "put_signal")


def on_a_team(it):
    if team := it.group.split_strided(1, 1, it.size - 1):
        with team:
            team.all_reduce(it.source)
            it.expect(it.source, it.inputs[1:].sum(0, np.int32), "a team's all_reduce")


CALLS = (
    all_reduce,
    reduce_scatter,
    all_gather,
    all_to_all,
    broadcast,
    send_receive,
    put_and_get,
    put_signal,
    on_a_team,
)
