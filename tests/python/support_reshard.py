"""What the ranks of a reshard test do, be they threads or processes."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tensorbus as tb
from support import to_numpy
from support_layouts import Case, assert_holds, local_of

_numbers = itertools.count()


def on_threads(bus, size, body):
    """Calls body(group) on each rank of a new group, and returns the results."""
    name = f"threads-{next(_numbers)}"

    def run(rank):
        with bus.join(name, rank, size) as group:
            return body(group)

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(run, rank) for rank in range(size)]
    errors = [error for future in futures if (error := future.exception())]
    # A rank that fails leaves, which the others then report.
    for error in sorted(errors, key=lambda error: isinstance(error, tb.PeerDied | tb.Closed)):
        raise error
    return [future.result() for future in futures]


def in_processes(children, body, *arguments):
    """Calls body(group, *arguments) in each child, which keeps the group as me.group."""
    name, size = f"processes-{next(_numbers)}", len(children)

    def run(me, rank):
        me.group = me.bus.join(name, rank, size)
        return body(me.group, *arguments)

    for rank, child in enumerate(children):
        child.start(run, rank)
    return [child.result() for child in children]


def share_of(array, layout, rank, place=lambda local: local):
    local = local_of(array, layout, rank)
    return tb.Sharded(None if local is None else place(local), array.shape, layout, rank)


class Arena:
    """Puts arrays in one symmetric allocation, in ordinary memory or on devices, at random."""

    def __init__(self, group, places, nbytes, seed):
        self._rng = np.random.default_rng([seed, group.rank])
        self._places = places
        self._spare = np.asarray(group.empty(nbytes, "uint8"))

    def place(self):
        return str(self._rng.choice(self._places))

    def put(self, array):
        """The result has gaps, and its dimensions lie in any order."""
        order, step = self._rng.permutation(array.ndim), int(self._rng.choice([1, 1, 2, -1]))
        shape = [array.shape[dimension] for dimension in order]
        if shape:
            shape[-1] *= abs(step)
        view = tb.as_tensor(self._allocate(shape, array.dtype))
        view = view[..., ::step].permute(np.argsort(order).tolist()) if shape else view
        tb.copy(view, array)
        return view

    def _allocate(self, shape, dtype):
        place = self.place()
        if place != "symmetric":
            return np.empty(shape, dtype) if place == "cpu" else tb.empty(shape, dtype, place)
        own, self._spare = np.split(self._spare, [int(np.prod(shape)) * dtype.itemsize])
        return own.view(dtype).reshape(shape)


def _blank(case, rank, arena):
    shape = case.destination.local_shape(case.shape, rank)
    local = None if shape is None else arena.put(np.full(shape, np.nan))
    return tb.Sharded(local, case.shape, case.destination, rank)


def reshard_cases(group, seeds, places, longest=12):
    """Reshards random cases, three to a call, into new and given memory in turn."""
    held = {}
    for turn, start in enumerate(range(0, len(seeds), 3)):
        cases = {str(seed): Case(seed, group.size, longest) for seed in seeds[start : start + 3]}
        arena = Arena(group, places, 64 + 128 * sum(c.array.size for c in cases.values()), start)
        sources = {name: case.sharded(group.rank, arena.put) for name, case in cases.items()}
        if turn % 2:
            to = {name: _blank(case, group.rank, arena) for name, case in cases.items()}
            results = tb.reshard(group, sources, to)
        else:
            to = {name: case.destination for name, case in cases.items()}
            results = tb.reshard(
                group, sources, to, device=arena.place().replace("symmetric", "cpu")
            )
        for name, result in results.items():
            held[int(name)] = None if result.local is None else to_numpy(result.local)
    return held


def check_cases(results, seeds, longest=12):
    for seed in seeds:
        case = Case(seed, len(results), longest)
        assert_holds(dict(enumerate(held[seed] for held in results)), case.array, case.destination)
