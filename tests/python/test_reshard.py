"""The collective reshard gives the right bytes."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import tensorbus as tb
from probes import descriptors, status_bytes
from support import on_device, random_bytes, to_numpy
from support_layouts import REDUCTIONS, assert_holds, local_of, on, random_source
from support_reshard import check_cases, in_processes, on_threads, reshard_cases, share_of
from tensorbus import Partial, Replicate, Shard

pytest_plugins = ["spawning"]

MEBIBYTE = 1 << 20
ROWS, COLUMNS, EVERYWHERE = on([0, 1], Shard(0)), on([0, 1], Shard(1)), on([0, 1], Replicate())


def noise(shape, seed=0, dtype=np.uint8):
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return random_bytes(nbytes, seed).view(dtype).reshape(shape)


def assert_moves(group, array, source, to, place=lambda local: local, **options):
    result = tb.reshard(group, share_of(array, source, group.rank, place), to, **options)
    assert (result.global_shape, result.layout, result.rank) == (array.shape, to, group.rank)
    expected = local_of(array, to, group.rank)
    if expected is None:
        assert result.local is None
    else:
        assert result.local.shape == expected.shape
        assert result.local.tobytes() == expected.tobytes()
    return result


@pytest.mark.parametrize("places", [["cpu"], ["symmetric"], ["cpu", "symmetric"]], ids="+".join)
@pytest.mark.parametrize("count", [24, pytest.param(1500, marks=pytest.mark.full)])
def test_random_layouts_agree_with_numpy(bus, places, count):
    first = len("".join(places)) * 10_000
    seeds = range(first, first + count)
    check_cases(on_threads(bus, 6, lambda group: reshard_cases(group, seeds, places)), seeds)


def test_random_layouts_agree_with_numpy_across_processes_and_devices(spawn, accelerator):
    seeds = range(36)
    places = ["cpu", "symmetric", accelerator, accelerator, accelerator, "sim:1"]
    check_cases(in_processes([spawn() for _ in range(4)], reshard_cases, seeds, places), seeds)


@pytest.mark.full
def test_large_random_tensors_agree_with_numpy(bus, device):
    seeds, places = range(120), ["cpu", "symmetric", device]
    results = on_threads(bus, 4, lambda group: reshard_cases(group, seeds, places, longest=150))
    check_cases(results, seeds, longest=150)


@pytest.mark.parametrize(
    "meshes",
    [([0, 1], [0, 1]), ([0, 1], [2, 1, 3]), ([3, 1, 0], [2])],
    ids=["same", "overlapping", "disjoint"],
)
def test_every_pair_of_placements(bus, meshes):
    placements = [Shard(0), Shard(1), Replicate(), *map(Partial, REDUCTIONS)]
    rng, cases = np.random.default_rng(0), {}
    for first, second in itertools.product(placements, repeat=2):
        source, to = on(meshes[0], first), on(meshes[1], second)
        truth_values = "logical" in repr(second)
        if not (truth_values and first in (Partial("sum"), Partial("avg"))):
            cases[f"{first} to {second}"] = (
                source,
                to,
                *random_source(rng, (5, 7), source, truth_values),
            )

    def body(group):
        sources = {
            name: tb.Sharded(held.get(group.rank), (5, 7), source, group.rank)
            for name, (source, _, _, held) in cases.items()
        }
        return tb.reshard(group, sources, {name: case[1] for name, case in cases.items()})

    results = on_threads(bus, 5, body)
    for name, (_, to, array, _) in cases.items():
        held = (own[name].local for own in results)
        assert_holds(
            {rank: each if each is None else np.asarray(each) for rank, each in enumerate(held)},
            array,
            to,
        )


@pytest.mark.parametrize("op", ["sum", "prod"])
def test_a_value_survives_being_made_partial_in_any_dtype(bus, op):
    floats = [np.float16, np.float64, np.complex64, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
    dtypes = [np.bool_, np.int8, np.uint64, ml_dtypes.float8_e5m2fnuz, *floats]

    def body(group):
        for dtype in dtypes:
            array = np.array([-0.0 if op == "sum" else 2, 1, 3], np.float32).astype(dtype)
            source = share_of(array, EVERYWHERE, group.rank)
            terms = tb.reshard(group, source, on([0, 1], Partial(op)))
            assert tb.reshard(group, terms, EVERYWHERE).local.tobytes() == array.tobytes(), dtype

    on_threads(bus, 2, body)


def test_an_unchanged_layout_copies_nothing(bus, device):
    def body(group):
        source = share_of(noise((4, 4)), ROWS, group.rank, lambda local: on_device(local, device))
        assert tb.reshard(group, source, on([0, 1], Shard(0))).local.address == source.local.address
        assert tb.reshard(group, source, source) is source
        moved = assert_moves(group, noise((4, 4)), ROWS, ROWS, device="sim:1")
        assert moved.local.device.name == "sim:1"

    on_threads(bus, 2, body)


def test_a_dimension_counted_from_the_end_is_the_same_layout(bus):
    def body(group):
        source, last = share_of(noise((4, 4)), COLUMNS, group.rank), on([0, 1], Shard(-1))
        assert tb.reshard(group, source, last).local.address == source.local.ctypes.data
        tb.reshard(group, source, tb.Sharded(source.local, (4, 4), last, group.rank))

    on_threads(bus, 2, body)


def test_a_state_dict_may_have_plain_and_tied_tensors(bus):
    def body(group):
        array, whole, buffer = noise((4, 6)), np.zeros((4, 6), np.uint8), np.zeros(3, np.uint8)
        weight = share_of(array, ROWS, group.rank)
        tied, split = (share_of(np.zeros_like(array), COLUMNS, group.rank) for _ in range(2))
        tb.reshard(
            group,
            {"embed": weight, "head": weight, "whole": weight, "split": array, "buffer": noise(3)},
            {"embed": tied, "head": tied, "whole": whole, "split": split, "buffer": buffer},
        )
        for each in (tied, split):
            assert np.array_equal(each.local, local_of(array, COLUMNS, group.rank))
        assert np.array_equal(whole, array)
        assert np.array_equal(buffer, noise(3))

    on_threads(bus, 2, body)


def test_new_memory_is_on_the_sources_device_or_else_on_the_host(bus, accelerator):
    def body(group):
        layouts = on([0], Replicate()), ROWS
        result = assert_moves(
            group, noise((4, 4)), *layouts, lambda local: on_device(local, accelerator)
        )
        return result.local.device.name

    assert on_threads(bus, 2, body) == [accelerator, "cpu"]


def test_fused_qkv_goes_from_eight_ranks_to_two_and_back(bus):
    head = 4
    q, k, v = (noise((heads * head, 16), seed) for seed, heads in enumerate((64, 2, 2)))
    fused = Shard(0, sections=[(len(q), 64), (len(k), 2), (len(v), 2)])

    def by_hand(rank, ranks):
        keys_and_values = (np.split(each, 2)[rank * 2 // ranks] for each in (k, v))
        return np.concatenate([np.split(q, ranks)[rank], *keys_and_values])

    def body(group):
        wide = tb.Sharded(by_hand(group.rank, 8), (68 * head, 16), on(range(8), fused), group.rank)
        narrow = tb.reshard(group, wide, on([0, 1], fused))
        if group.rank < 2:
            assert np.array_equal(narrow.local, by_hand(group.rank, 2))
        assert np.array_equal(tb.reshard(group, narrow, wide.layout).local, wide.local)
        whole = tb.reshard(group, wide, on(range(8), Replicate()))
        assert np.array_equal(whole.local, np.concatenate([q, k, v]))

    on_threads(bus, 8, body)


def test_block_scaled_weights_keep_their_scales_or_are_refused(bus):
    weight, scale = noise((384, 256), dtype=ml_dtypes.float8_e4m3fn), noise((3, 2), 1, np.int32)
    blocks = Shard(0, block=128)

    def body(group):
        sources = {
            "weight": share_of(weight, on([0], blocks), group.rank),
            "scale": share_of(scale, on([0], Shard(0)), group.rank),
        }
        with pytest.raises(tb.InvalidArgument, match=r'"weight".*0:192.*|"weight".*192:384'):
            tb.reshard(group, sources, ROWS)
        results = tb.reshard(group, sources, {"weight": on([0, 1], blocks), "scale": ROWS})
        assert results["weight"].local.tobytes() == np.split(weight, [256])[group.rank].tobytes()
        assert np.array_equal(results["scale"].local, np.split(scale, [2])[group.rank])

    on_threads(bus, 2, body)


def test_a_dict_is_written_into_the_columns_of_one_fused_tensor(bus, device):
    arrays = {"gate": noise((6, 10), 1), "up": noise((6, 10), 2)}

    def body(group):
        fused = tb.empty((6, 10), "uint8", device)
        sources = {name: share_of(array, ROWS, group.rank) for name, array in arrays.items()}
        views = {"gate": fused[:, :5], "up": fused[:, 5:]}
        to = {name: tb.Sharded(view, (6, 10), COLUMNS, group.rank) for name, view in views.items()}
        assert tb.reshard(group, sources, to) == to
        expected = [np.hsplit(array, 2)[group.rank] for array in arrays.values()]
        assert np.array_equal(to_numpy(fused), np.hstack(expected))

    on_threads(bus, 2, body)


def test_terms_are_reduced_before_they_are_cast(bus, device):
    terms = np.random.default_rng(0).standard_normal((2, 1201, 1001), np.float32)
    expected = (terms[0] + terms[1]).astype(ml_dtypes.bfloat16)

    def body(group):
        source = tb.Sharded(terms[group.rank], expected.shape, on([0, 1], Partial()), group.rank)
        to = share_of(
            np.zeros_like(expected), COLUMNS, group.rank, lambda own: on_device(own, device)
        )
        tb.reshard(group, source, to, cast=True)
        assert to.local.tobytes() == local_of(expected, COLUMNS, group.rank).tobytes()

    on_threads(bus, 2, body)


@pytest.mark.parametrize(("dtype", "row_bytes"), [("float4_e2m1fn", 2002), ("float6_e2m3fn", 2010)])
def test_packed_elements_cross_many_rounds_in_whole_bytes(bus, dtype, row_bytes):
    array = noise((4802, row_bytes))

    def body(group):
        local = tb.as_tensor(local_of(array, ROWS, group.rank)).view(dtype)
        source = tb.Sharded(local, (4802, local.shape[1]), ROWS, group.rank)
        result = tb.reshard(group, source, COLUMNS)
        assert result.local.tobytes() == local_of(array, COLUMNS, group.rank).tobytes()

    on_threads(bus, 2, body)


def test_a_tensor_far_larger_than_the_scratch_memory_moves_within_its_bound(spawn):
    def body(group):
        array = noise((4, 1501, 4001), dtype=np.uint16)
        source = share_of(array, on([0, 1], Shard(1)), group.rank)
        to = share_of(np.ones_like(array), on([0, 1], Shard(2)), group.rank)
        with open("/proc/self/clear_refs", "w") as counters:
            counters.write("5")
        before = status_bytes("VmRSS")
        tb.reshard(group, source, to)
        grown = status_bytes("VmHWM") - before
        assert to.local.tobytes() == local_of(array, to.layout, group.rank).tobytes()
        return grown

    # Each maps its own scratch and the other's, and needs pages for code that it has not yet run.
    assert max(in_processes([spawn(), spawn()], body)) < 11 * MEBIBYTE


@pytest.mark.parametrize("placement", [Shard(1), Partial()], ids=repr)
def test_a_relay_long_enough_to_pass_the_cache_moves_every_byte(bus, placement):
    shape = (2053, 4099 if placement == Partial() else 8191)
    array = noise(shape).astype(np.float32)

    def body(group):
        source = share_of(array, on([0, 1], placement), group.rank)
        whole = np.asarray(tb.reshard(group, source, EVERYWHERE).local)
        assert np.array_equal(whole, 2 * array if placement == Partial() else array)

    on_threads(bus, 2, body)


def test_many_rounds_pass_between_devices_that_differ(bus, accelerator):
    def body(group):
        own = (accelerator, "sim:1")[group.rank]
        array = noise((3001, 3003))
        assert_moves(group, array, COLUMNS, ROWS, lambda local: on_device(local, own))

    on_threads(bus, 2, body)


def test_only_memory_that_others_cannot_map_needs_scratch(spawn):
    def body(group):
        from support_sim import Sim

        sim, array, used_scratch = Sim(), noise((4, 4)), []
        for local in (
            group.empty((2, 4), "uint8"),
            tb.empty((2, 4), "uint8", "sim:0"),
            tb.from_blob(sim.allocate(0, 64) + 16, (2, 4), "uint8"),
            np.empty((2, 4), np.uint8),
        ):
            tb.copy(local, local_of(array, ROWS, group.rank))
            shared, mapped = status_bytes("RssShmem"), sim.mapped_bytes(0)
            assert_moves(group, array, ROWS, EVERYWHERE, lambda _, local=local: local)
            assert sim.mapped_bytes(0) <= mapped
            used_scratch.append(status_bytes("RssShmem") - shared > 2 * MEBIBYTE)
        return used_scratch

    assert in_processes([spawn(), spawn()], body) == [[False, False, False, True]] * 2


def test_a_rank_that_dropped_its_own_symmetric_copy_still_gets_the_data(bus):
    def body(group):
        held = [group.empty((4, 4), "uint8")]
        tb.copy(held[0], noise((4, 4)))
        for _ in range(2):
            assert_moves(group, noise((4, 4)), on([0], Replicate()), ROWS, lambda _: held[0])
            if group.rank == 1:
                held.clear()

    on_threads(bus, 2, body)


def test_a_plan_is_reused_at_new_addresses_until_any_rank_changes_anything(spawn, capfd):
    def body(group):
        for step in range(12):
            is_odd = group.rank == 1 and step % 3 == 2
            assert_moves(
                group, noise((6, 6), step), ROWS, COLUMNS, np.asfortranarray if is_odd else np.array
            )

    in_processes([spawn(), spawn(TENSORBUS_LOG="1")], body)
    assert capfd.readouterr().err.count("reshard plans") == 2


@pytest.mark.full
def test_ever_new_shapes_leave_memory_and_descriptors_flat(spawn):
    def body(group):
        usage = []
        for lengths in (range(2, 100), range(100, 600)):
            for length in lengths:
                local = tb.empty((1, length), "uint8", "sim:0" if length % 10 == 0 else "cpu")
                tb.reshard(group, tb.Sharded(local, (2, length), ROWS, group.rank), COLUMNS)
            usage.append((status_bytes("RssAnon"), len(descriptors())))
        return np.subtract(usage[1], usage[0])

    for grown, opened in in_processes([spawn(), spawn()], body):
        assert grown < MEBIBYTE and opened < 10
