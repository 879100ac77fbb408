"""Bad arguments, queued work and deaths, in the collective reshard."""

from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import numpy as np
import pytest

import tensorbus as tb
from probes import GLANCE
from support import on_device, to_numpy
from support_layouts import local_of, on
from support_reshard import in_processes, on_threads, share_of
from tensorbus import Partial, Replicate, Shard

pytest_plugins = ["spawning"]

ROWS, COLUMNS = on([0, 1], Shard(0)), on([0, 1], Shard(1))
ARRAY = np.arange(1, 17, dtype=np.float32).reshape(4, 4)
FAILED = 6


def arguments(rank, names="ab"):
    sources = {name: share_of(ARRAY, ROWS, rank) for name in names}
    return sources, {name: share_of(np.zeros_like(ARRAY), COLUMNS, rank) for name in names}


def assert_refused(group, sources, to, kind, message):
    """Nothing is written, and the group goes on."""
    given = [each.local for each in to.values() if isinstance(each.local, np.ndarray)]
    before = [each.copy() for each in given]
    with pytest.raises(kind, match=message):
        tb.reshard(group, sources, to)
    sources, to = arguments(group.rank)
    assert np.array_equal(
        tb.reshard(group, sources, to)["b"].local, local_of(ARRAY, COLUMNS, group.rank)
    )
    assert all(map(np.array_equal, given, before))


def with_source(**changes):
    return lambda sources, to: sources.update(b=replace(sources["b"], **changes))


def with_destination(**changes):
    return lambda sources, to: to.update(b=replace(to["b"], **changes))


def writing(find):
    return lambda sources, to: to.update(b=replace(to["b"], local=find(sources, to)))


def taller(sources, to):
    sources["b"], to["b"] = (share_of(np.zeros((6, 4), "f"), each, 1) for each in (ROWS, COLUMNS))


MISTAKES = {
    r'"b": the source: rank 1 has a local tensor of shape \[3, 4\]': with_source(local=ARRAY[:3]),
    r'"b": the source: rank 1 has no local tensor': with_source(local=None),
    r'"b": the destination: rank 1 has a local tensor of shape \[4, 4\]': with_destination(
        local=ARRAY.copy()
    ),
    r'"b": the source: it is rank 0\'s share, but this is rank 1': with_source(rank=0),
    r'"b": .* has rank 7, but the group': with_source(layout=on([7, 1], Shard(0))),
    r'"b": rank 1\'s destination has the global shape \[4, 5\]': with_destination(
        global_shape=(4, 5)
    ),
    r'"b": .*global shape is \[4, 4\] on rank 0, and \[6, 4\] on rank 1': taller,
    r'"b": .*source\'s layout is .*\[0, 1\].* on rank 0, and .*\[1, 0\].* on rank 1': with_source(
        layout=on([1, 0], Shard(0))
    ),
    r'"b": .*destination\'s layout is': with_destination(layout=on([0, 1], Shard(-1))),
    r'"b": .*it is float32 on rank 0, and int32 on rank 1': with_source(
        local=np.zeros((2, 4), "i4")
    ),
    r'"b": on rank 1, the destination is float16 .*cast=True': with_destination(
        local=np.zeros((4, 2), "f2")
    ),
    r'rank 1 has no destination for the tensor "b"': lambda sources, to: to.pop("b"),
    r'rank 1 has no source for the tensor "b"': lambda sources, to: sources.pop("b"),
    r'rank 0 gave the tensor "a", and rank 1 did not': lambda *sides: [
        side.pop("a") for side in sides
    ],
    r'rank 1\'s destination overlaps the destination of "[ab]"': writing(
        lambda _, to: to["a"].local[::-1]
    ),
    r'"b": rank 1\'s destination overlaps the source of "a"': writing(
        lambda sources, _: sources["a"].local.T
    ),
    r'"b": the elements of rank 1\'s destination overlap': with_destination(
        local=np.lib.stride_tricks.as_strided(np.zeros(8, "f"), (4, 2), (4, 4))
    ),
    r'"b": the source: .*NoneType': lambda sources, _: sources.update(b=None),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_one_ranks_mistake_is_an_error_on_all(bus, message):
    def body(group):
        sources, to = arguments(group.rank)
        if group.rank == 1:
            MISTAKES[message](sources, to)
        assert_refused(group, sources, to, tb.InvalidArgument, message)

    on_threads(bus, 3, body)


def test_tied_destinations_need_sources_that_are_tied_on_every_rank(bus):
    def body(group):
        sources, to = arguments(group.rank)
        if group.rank == 0:
            sources["b"], to["b"] = sources["a"], to["a"]
        else:
            sources["b"] = replace(sources["b"], local=sources["b"].local + 1)
        assert_refused(group, sources, to, tb.InvalidArgument, "not tied on rank 1")

    on_threads(bus, 2, body)


def test_a_cast_into_new_memory_is_refused(bus):
    def body(group):
        with pytest.raises(tb.InvalidArgument, match="cast is for memory that is given"):
            tb.reshard(group, share_of(ARRAY, ROWS, group.rank), COLUMNS, cast=True)

    on_threads(bus, 2, body)


def test_a_mistake_is_found_even_after_the_same_call_has_worked(bus):
    def body(group):
        sources, to = arguments(group.rank)
        tb.reshard(group, sources, to)
        if group.rank == 1:
            to["b"].local.flags.writeable = False
        assert_refused(
            group, sources, to, tb.PermissionDenied, '"b": rank 1\'s destination is read-only'
        )

    on_threads(bus, 2, body)


def test_a_split_through_a_packed_byte_is_refused(bus):
    def body(group):
        sources, to = arguments(group.rank)
        local = tb.as_tensor(np.zeros((2, 3), np.uint8)).view("float4_e2m1fn")
        sources["b"] = tb.Sharded(local, (4, 6), ROWS, group.rank)
        to["b"] = tb.Sharded(tb.empty((4, 3), "float4_e2m1fn"), (4, 6), COLUMNS, group.rank)
        assert_refused(
            group, sources, to, tb.InvalidArgument, '"b": on rank .*split one of its bytes'
        )

    on_threads(bus, 2, body)


def test_a_reduction_that_the_dtype_lacks_is_refused(bus):
    def body(group):
        sources, to = arguments(group.rank)
        sources["b"] = share_of(ARRAY, on([0, 1], Partial("bitwise_or")), group.rank)
        assert_refused(group, sources, to, tb.InvalidArgument, '"b": .*float32')

    on_threads(bus, 2, body)


def test_overlap_is_exact_for_any_two_views(bus):
    def random_view(rng, memory):
        steps = rng.choice([1, 1, 2, 3, -1, -2], 3).tolist()
        bounds = [sorted(rng.choice(length + 1, 2, replace=False)) for length in memory.shape]
        view = memory[tuple(slice(*pair) for pair in bounds)]
        return view[tuple(slice(None, None, step) for step in steps)].transpose(rng.permutation(3))

    def body(group):
        rng, whole, refused = np.random.default_rng(0), on([0], Replicate()), []
        for _ in range(300):
            memory = np.zeros(120, np.int16)
            shapes = [(4, 5, 6), rng.permutation([4, 5, 6])]
            views = {
                name: random_view(rng, memory.reshape(shape))
                for name, shape in zip("ab", shapes, strict=True)
            }
            sources = {name: share_of(view, whole, 0) for name, view in views.items()}
            to = {name: replace(sources[name], local=view) for name, view in views.items()}
            refused.append(np.shares_memory(*views.values()))
            if refused[-1]:
                with pytest.raises(tb.InvalidArgument, match="overlaps"):
                    tb.reshard(group, sources, to)
            else:
                tb.reshard(group, sources, to)
        assert 30 < sum(refused) < 270

    on_threads(bus, 1, body)


def test_another_collective_does_not_pass_for_a_reshard(bus):
    def body(group):
        with pytest.raises(
            tb.InvalidArgument, match="rank 0 called reshard, and rank 1 called barrier"
        ):
            group.barrier() if group.rank else tb.reshard(group, *arguments(0))

    on_threads(bus, 2, body)


@pytest.mark.parametrize("entry", ["allocate", "map"])
def test_a_device_that_fails_on_one_rank_is_an_error_on_all(spawn, entry):
    def body(group):
        from support_sim import Sim

        source = share_of(ARRAY, ROWS, group.rank, lambda local: on_device(local, "sim:0"))
        if group.rank == 1:
            Sim().fail(entry, 0, FAILED)
        with np.testing.assert_raises(tb.DeviceError):
            tb.reshard(group, source, on([0, 1], Replicate()))
        return to_numpy(tb.reshard(group, source, on([0, 1], Replicate())).local)

    assert np.array_equal(in_processes([spawn(), spawn()], body), [ARRAY, ARRAY])


@pytest.mark.parametrize("named", [True, False], ids=["stream given", "no stream"])
def test_a_source_is_read_only_after_the_work_queued_on_it(bus, sim, named):
    stream, local = tb.Stream.create("sim:0"), on_device(np.zeros(64, np.uint8), "sim:0")

    def body(group):
        source = tb.Sharded(None if group.rank else local, [64], on([0], Replicate()), group.rank)
        own = stream if named and group.rank == 0 else None
        return tb.reshard(group, source, on([1], Replicate()), stream=own).local

    with ThreadPoolExecutor() as pool:
        with sim.held(0, stream.handle):
            sim.fill(0, local.address, 7, 64, stream.handle)
            results = pool.submit(on_threads, bus, 2, body)
            assert not wait([results], GLANCE).done
        assert results.result(20)[1].tobytes() == bytes([7] * 64)


def test_a_rank_that_never_comes_is_a_timeout(bus):
    with ThreadPoolExecutor() as pool:
        absent = pool.submit(bus.join, "job", 1, 2)
        with pytest.raises(tb.Timeout, match="rank 1"):
            tb.reshard(bus.join("job", 0, 2), *arguments(0), timeout=0.01)
        absent.result().close()


def test_a_rank_that_is_killed_among_the_rounds_is_named(spawn):
    def source_of(group):
        return tb.Sharded(np.ones((2048, 8192), np.uint8), (4096, 8192), ROWS, group.rank)

    def for_ever(me):
        source = source_of(me.group)
        for step in range(10**9):
            assert np.asarray(tb.reshard(me.group, source, COLUMNS).local).all()
            if step == 0 and me.group.rank == 1:
                me.bus.publish("started", {}, persist=True)

    survivor, victim = spawn(), spawn()
    in_processes([survivor, victim], lambda group: None)
    survivor.start(for_ever)
    victim.start(for_ever)
    with tb.Bus() as bus:
        bus.open("started", timeout=30)
    victim.kill()
    with pytest.raises(tb.PeerDied, match="rank 1"):
        survivor.result()
