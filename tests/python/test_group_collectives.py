"""Seeded runs of collectives across processes, beside NumPy and ml_dtypes."""

import functools

import ml_dtypes
import numpy as np
import pytest

import tensorbus as tb
from support_groups import seeds

pytest_plugins = ["spawning"]

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [np.dtype(each) for each in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
FOLDS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
FOLDS |= {
    f"{a}_{b}": getattr(np, f"{a}_{b}")
    for a in ("logical", "bitwise")
    for b in ("and", "or", "xor")
}


def draw(random, dtype, count):
    if dtype in INTEGERS:
        values = np.frombuffer(random.bytes(count * dtype.itemsize), dtype).copy()
    else:
        values = random.normal(size=count).astype(dtype)
    values[random.random(count) < 0.1] = 0
    return values


def draw_op(random, dtype):
    floats = [op for op in FOLDS if "bitwise" not in op] + ["avg"]
    return str(random.choice(floats if dtype in FLOATS else list(FOLDS)))


def reduced(sources, op):
    """In order of rank, and with 16-bit floats rounded only at the end."""
    dtype = sources[0].dtype
    wide = [each.astype(np.float32) if dtype in FLOATS[:2] else each for each in sources]
    if op == "avg":
        return (functools.reduce(np.add, wide) / wide[0].dtype.type(len(wide))).astype(dtype)
    operands = [each != 0 for each in wide] if "logical" in op else wide
    return functools.reduce(FOLDS[op], operands).astype(dtype)


# Each of these draws every rank's source, makes the call, and gives its result and the right one.


def broadcast(group, random, place, dtype, count):
    root, sources = random.integers(group.size), draw_each(random, dtype, [count] * group.size)
    tensor = place(sources[group.rank])
    group.broadcast(tensor, root)
    return tensor, sources[root]


def reduce(group, random, place, dtype, count):
    sources, op = draw_each(random, dtype, [count] * group.size), draw_op(random, dtype)
    root = random.integers(group.size) if random.random() < 0.3 else None
    tensor = place(sources[group.rank])
    out = place(sources[group.rank]) if random.random() < 0.5 else None
    if root is None:
        group.all_reduce(tensor, op, out=out)
    else:
        group.reduce(tensor, root, op, out=out)
    assert out is None or same(tensor, sources[group.rank])
    expected = reduced(sources, op) if root in (None, group.rank) else sources[group.rank]
    return tensor if out is None else out, expected


def reduce_scatter(group, random, place, dtype, count):
    sources = draw_each(random, dtype, [count * group.size] * group.size)
    op, own = draw_op(random, dtype), slice(group.rank * count, (group.rank + 1) * count)
    src = place(sources[group.rank])
    dst = src[own] if random.random() < 0.5 else place(np.zeros(count, dtype))
    group.reduce_scatter(dst, src, op)
    return dst, reduced(sources, op)[own]


def all_gather(group, random, place, dtype, count):
    even = random.random() < 0.5
    counts = [count] * group.size if even else random.integers(count + 1, size=group.size).tolist()
    sources = draw_each(random, dtype, counts)
    dst, src = place(np.zeros(sum(counts), dtype)), place(sources[group.rank], max(counts))
    group.all_gather(dst, src, None if even else counts)
    return dst, np.concatenate(sources)


def all_to_all(group, random, place, dtype, count):
    even, shape = random.random() < 0.5, (group.size, group.size)
    counts = np.full(shape, count) if even else random.integers(count + 1, size=shape)
    blocks = [draw_each(random, dtype, row) for row in counts]
    expected = np.concatenate([row[group.rank] for row in blocks])
    src = place(np.concatenate(blocks[group.rank]), count * group.size)
    in_place = even and random.random() < 0.3
    dst = src if in_place else place(np.zeros_like(expected), count * group.size)
    group.all_to_all(dst, src, *() if even else (counts[:, group.rank], counts[group.rank]))
    return dst, expected


def send_receive(group, random, place, dtype, count):
    sources, hops = draw_each(random, dtype, [count] * group.size), random.integers(group.size)
    src, dst = place(sources[group.rank]), place(np.zeros(count, dtype))
    group.send_receive(src, (group.rank + hops) % group.size, dst, (group.rank - hops) % group.size)
    return dst, sources[group.rank - hops]


def draw_each(random, dtype, counts):
    return [draw(random, dtype, count) for count in counts]


def same(tensor, expected):
    return np.asarray(tensor).tobytes() == expected.tobytes()


def run_calls(me, seed, calls):
    """All ranks draw the same numbers, and so know each other's data."""
    random, group = np.random.default_rng(seed), me.group

    def place(values, room=None):
        """In symmetric or ordinary memory, which may differ among the ranks, at any offset."""
        length = 3 + (len(values) if room is None else room)
        symmetric = group.empty(length, values.dtype)
        is_ordinary = random.random(group.size) < random.choice([0, 0, 0.5, 1])
        whole = np.empty(length, values.dtype) if is_ordinary[group.rank] else np.asarray(symmetric)
        start = random.integers(4, size=group.size)[group.rank]
        part = whole[start : start + len(values)]
        part[:] = values
        return tb.as_tensor(part) if random.random() < 0.5 else part

    collectives = broadcast, reduce, reduce, reduce_scatter, all_gather, all_to_all, send_receive
    for index in range(calls):
        collective = collectives[index % len(collectives)]
        dtype = (INTEGERS + FLOATS * 2)[random.integers(16)]
        count = int(2 ** random.uniform(0, 17) / group.size)
        found, expected = collective(group, random, place, dtype, count)
        assert same(found, expected), f"call {index}: {collective.__name__} of {count} {dtype}"


@pytest.mark.parametrize("seed", seeds(4, 64))
def test_collectives_match_numpy(ranks, seed):
    size = [2, 3, 1, 4, 5, 6, 7, 8][seed % 8]
    ranks(size).run(run_calls, seed, 70 if seed < 4 else 210)


@pytest.mark.full
@pytest.mark.parametrize("symmetric", [True, False])
def test_more_than_four_gibibytes_are_reduced(ranks, symmetric):
    def add(me):
        count = (1 << 32) + 4099
        values = np.asarray(me.group.empty(count, "uint8")) if symmetric else np.empty(count, "u1")
        values[:-5], values[-5:] = me.rank + 1, 10
        me.group.all_reduce(values)
        return values[:-5].min(), values[:-5].max(), values[-5:].tolist()

    if tb.device("cpu").free_bytes() < 12 << 30:
        pytest.skip("needs 12 GiB of free memory")
    assert ranks(2).run(add) == [(3, 3, [20] * 5)] * 2
