"""Symmetric memory, registered buffers, one-sided operations and teams, across processes."""

import gc
import itertools
import mmap
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tensorbus as tb
from probes import descriptors, status_bytes
from support_groups import Ranks, fails, stall

pytest_plugins = ["spawning"]


def zeros(group, shape, dtype="int64"):
    values = np.asarray(group.empty(shape, dtype))
    values[...] = 0
    group.barrier()
    return values


def pass_around(group, alias):
    """Each rank writes the next one's copy, and returns what its own then holds."""
    values = np.asarray(alias)
    group.put(alias, np.full_like(values, group.rank + 1), (group.rank + 1) % group.size)
    group.barrier()
    return set(values.ravel().tolist())


def footprint(me):
    gc.collect()
    mappings = Path("/proc/self/maps").read_text().count("/memfd:")
    return len(descriptors()), mappings, status_bytes("RssAnon")


def test_the_heap_grows_and_no_address_moves(ranks):
    def grow(me):
        tensors = []
        for power in range(0, 29, 4):
            tensors.append(me.group.empty(1 << power, "uint8", alignment=1 << min(power, 21)))
            np.asarray(tensors[-1])[-1] = power + me.rank
            assert tensors[-1].address % (1 << min(power, 21)) == 0
        me.group.barrier()
        return [np.asarray(me.group.peer(tensor, 1 - me.rank))[-1] for tensor in tensors]

    assert ranks(2).run(grow) == [list(range(1, 30, 4)), list(range(0, 29, 4))]


def test_more_than_the_host_has_is_refused_on_every_rank(ranks):
    group = ranks(2)
    group.all_fail(lambda me: me.group.empty(1 << 46, "uint8"), tb.OutOfMemory, "2 ranks cannot")
    group.check_working()


def test_memory_is_reused_only_once_no_rank_has_a_view(ranks):
    def check(me):
        first = me.group.empty(1000, "int64")
        address = first.address
        view = np.asarray(me.group.peer(first, 0)) if me.rank else None
        np.asarray(first)[:] = 5
        me.group.free(first)
        assert not me.group.is_symmetric(first)
        del first
        others = [zeros(me.group, 1000) for _ in range(3)]
        assert view is None or (view == 5).all()
        del view, others
        me.group.barrier()
        return address in {me.group.empty(1000, "int64").address for _ in range(4)}

    assert ranks(2).run(check) == [True, True]


def test_put_and_get_follow_strides(ranks):
    def transfer(me):
        group, other = me.group, 1 - me.rank
        grid, block = zeros(group, (6, 8), "int16"), np.arange(12, dtype=np.int16).reshape(4, 3)
        context = group.context()
        context.put(grid[::2, ::-2], block.T + me.rank, other, blocking=False)
        context.quiet()
        group.barrier()
        expected = np.zeros((6, 8), np.int16)
        expected[::2, ::-2] = block.T + other
        assert (grid == expected).all()
        fetched = np.zeros((4, 6), np.int16)
        group.get(fetched[:, ::2].T, grid[::2, ::-2], other)
        assert (fetched[:, ::2] == block + me.rank).all() and not fetched[:, 1::2].any()

    ranks(2).run(transfer)


def test_whoever_sees_a_signal_sees_its_data(ranks):
    def volley(me):
        group, other = me.group, 1 - me.rank
        data, signals = zeros(group, 5000), zeros(group, 2, "uint64")
        for turn in range(1, 201):
            if turn % 2 == me.rank:
                group.put_signal(data, np.full(5000, turn), signals[1:], turn, other)
            else:
                assert group.wait_any(signals, ">=", turn, source=other) == 1
                assert (data == turn).all()
        group.barrier()
        group.put_signal(data[:0], data[:0], signals[:1], 2**63 + 1, other, add=True)
        group.wait_until(signals[:1], "==", 2**63 + 1)
        return [group.test(signals[1:], how, 200) for how in ("==", "!=", "<", "<=", ">", ">=")]

    below, equal = [False, True, True, True, False, False], [True, False, False, True, False, True]
    assert ranks(2).run(volley) == [below, equal]


def test_atomics_lose_no_update(ranks):
    def count(me):
        group = me.group
        counter, lock, guarded = zeros(group, (3, 1))
        tickets = [group.atomic(counter, "add", 1, 0) for _ in range(2000)]
        for _ in range(100):
            while group.compare_exchange(lock, 0, 1, 1):
                os.sched_yield()
            group.put(guarded, np.array([group.atomic_load(guarded, 2) + 1]), 2)
            group.fence()
            group.atomic(lock, "exchange", 0, 1)
        group.barrier()
        return tickets, group.atomic_load(guarded, 2)

    tickets, totals = zip(*ranks(3).run(count), strict=True)
    assert sorted(np.ravel(tickets)) == list(range(6000)) and totals == (300,) * 3


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64", "float32", "float64"])
def test_each_atomic_matches_numpy(bus, dtype):
    oracles = {"exchange": lambda _, new: new, "add": np.add, "min": min, "max": max}
    if "int" in dtype:
        oracles |= {
            name: getattr(np, name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")
        }
    random = np.random.default_rng(0)
    with bus.join("job", 0, 1) as group:
        word = zeros(group, 1, dtype)
        for op, oracle in [*oracles.items()] * 5:
            bits = np.frombuffer(random.bytes(word.nbytes), dtype)
            value = bits if "int" in dtype else random.normal(size=1).astype(dtype)
            before = word.copy()
            returned = group.atomic(word, op, value[0], 0)
            assert returned == before.item() and type(returned) is type(before.item())
            assert word == oracle(before, value), op


def test_interior_ranges_of_empty_memory_are_registered_on_a_team(ranks):
    def register(me):
        if (team := me.group.split_strided(1, 1, 2)) is None:
            return None
        whole = np.asarray(tb.empty(9000, "int32"))
        whole[:] = 0
        parts = whole[me.rank : me.rank + 100], whole[5001:8001]
        aliases = [team.register_buffer(part) for part in parts]
        assert team.is_symmetric(parts[0][3:]) and not me.group.is_symmetric(parts[0])
        found = [pass_around(team, alias) for alias in aliases]
        team.unregister_buffer(aliases[0])
        assert [team.is_symmetric(part) for part in parts] == [False, True]
        return found, np.count_nonzero(whole)

    assert ranks(3).run(register) == [None, ([{2}, {2}], 3100), ([{1}, {1}], 3100)]


@pytest.mark.parametrize("kind", ["memfd", "file"])
def test_a_shared_mapping_is_registered_with_its_descriptor(ranks, tmp_path, kind):
    def register(me):
        memfd = kind == "memfd"
        with (
            open(os.memfd_create("own"), "r+b")
            if memfd
            else tempfile.TemporaryFile(dir=tmp_path) as file
        ):
            file.truncate(4 * mmap.PAGESIZE)
            mapping = mmap.mmap(file.fileno(), 0, offset=mmap.PAGESIZE)
            part = memoryview(mapping)[10 + me.rank :][:5000]
            alias = me.group.register_buffer(part, file.fileno() if memfd else file)
            found = pass_around(me.group, alias)
            in_file = set(os.pread(file.fileno(), 5000, mmap.PAGESIZE + 10 + me.rank))
        me.group.all_reduce(alias)
        total = set(part)
        me.group.unregister_buffer(alias)
        del alias, part
        mapping.close()  # BufferError, if the group still held it.
        return found, in_file, total

    assert ranks(2).run(register) == [({2}, {2}, {3}), ({1}, {1}, {3})]


def test_a_registered_buffer_is_kept_alive(ranks):
    def register(me):
        address = me.group.register_buffer(np.asarray(tb.empty(1 << 20, "uint8"))).address
        gc.collect()
        return pass_around(me.group, tb.from_blob(address, 1 << 20, "uint8"))

    assert ranks(2).run(register) == [{2}, {1}]


def test_what_cannot_be_registered_is_refused_on_every_rank(ranks):
    def mapped(flags=mmap.MAP_SHARED):
        descriptor = os.memfd_create("own")
        os.ftruncate(descriptor, 4096)
        return mmap.mmap(descriptor, 4096, flags), descriptor

    remedy = "allocate it with tensorbus.empty, or map a file"
    refusals = [
        (lambda: (np.zeros(4096, np.uint8),), tb.Unsupported, remedy),
        (lambda: mapped()[:1], tb.Unsupported, remedy),
        (lambda: mapped(mmap.MAP_PRIVATE), tb.Unsupported, remedy),
        (lambda: (mapped()[0], mapped()[1]), tb.InvalidArgument, "not a mapping of descriptor"),
        (lambda: (mapped()[0], 1 << 20), tb.Error, "descriptor 1048576"),
        (lambda: (tb.empty(8192, "uint8")[::2],), tb.InvalidArgument, "contiguous"),
    ]

    def register(me, make):
        me.group.register_buffer(*make() if me.rank else [tb.empty(4096, "uint8")])

    group = ranks(2)
    for make, kind, message in refusals:
        group.start(register, make)
        for child in group:
            fails(child, kind, message)
    group.check_working()


@pytest.mark.parametrize("times", [1000, pytest.param(10_000, marks=pytest.mark.full)])
def test_registering_and_allocating_again_and_again_takes_nothing_more(ranks, times):
    def cycle(me, times):
        buffer = tb.empty(1 << 16, "uint8")
        for _ in range(times):
            me.group.unregister_buffer(me.group.register_buffer(buffer))
            me.group.empty(1 << 20, "uint8")
        for _ in range(times // 20):
            me.group.split(0).empty(8, "uint8")
        me.group.barrier()

    group = ranks(2)
    group.run(cycle, 100)
    samples = [group.run(footprint)]
    for _ in range(4):
        group.run(cycle, times // 4)
        samples.append(group.run(footprint))
    for own in zip(*samples, strict=True):
        assert len({sample[:2] for sample in own}) == 1
        # A leak shows in every quarter. The interpreter's own tables grow now and then, in steps.
        assert min(now[2] - then[2] for then, now in itertools.pairwise(own)) < 64 << 10


def test_two_ranks_allocate_on_their_team_and_then_all_three_on_the_group(ranks):
    def allocate(me):
        team = me.group.split_strided(0, 1, 2)
        own = team and team.empty(1000, "int32")
        shared = me.group.empty(1000, "int32")
        return pass_around(me.group, shared), team and pass_around(team, own)

    assert ranks(3).run(allocate) == [({3}, {2}), ({1}, {1}), ({2}, None)]


def test_each_split_gives_the_ranks_that_it_says(ranks):
    def members(me, team):
        found = np.zeros(team.size, int)
        team.all_gather(found, np.array(me.rank))
        assert found.tolist() == [team.translate(rank, me.group) for rank in range(team.size)]
        assert found[team.rank] == me.rank
        return found.tolist()

    def split(me):
        group = me.group
        colored = group.split(None if me.rank == 2 else me.rank % 2, key=-me.rank)
        teams = group.split_strided(1, 2, 2), *group.split_2d(3), colored
        assert teams[0] is None or group.translate(0, teams[0]) is None
        return [team and members(me, team) for team in teams]

    assert ranks(5).run(split) == [
        [None, [0, 1, 2], [0, 3], [4, 0]],
        [[1, 3], [0, 1, 2], [1, 4], [3, 1]],
        [None, [0, 1, 2], [2], None],
        [[1, 3], [3, 4], [0, 3], [3, 1]],
        [None, [3, 4], [1, 4], [4, 0]],
    ]


def test_a_team_works_while_another_waits_and_its_end_leaves_the_group(ranks):
    def split(me):
        me.whole, me.group = me.group, me.group.split(me.rank // 2)

    group = ranks(4)
    group.run(split)
    stall(group[0], lambda me: me.group.barrier())
    Ranks(group[2:]).check_working()
    group[1].run(lambda me: me.group.barrier())
    group[0].result()
    group.run(lambda me: (me.group.close(), setattr(me, "group", me.whole)))
    group.check_working()
