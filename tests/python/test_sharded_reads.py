"""read_into from any layout into any other, beside plain NumPy."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import tensorbus as tb
from payloads import fill, noise, read
from payloads import on as on_device
from support import run_python
from support_layouts import Case, assert_holds, local_of, on
from support_sharded import COLUMNS, ROWS, UNTOUCHED, assert_same, blank, publish


def check_random_cases(bus, seeds, source, destination, copy):
    size, cases = 6, {str(seed): Case(seed, 6) for seed in seeds}
    for rank in range(size):
        shards = {
            name: case.sharded(rank, lambda array: on_device(source, array))
            for name, case in cases.items()
        }
        bus.publish("policy", shards, part=rank, parts=size, step=0, copy=copy)
    snapshot, held = bus.open("policy"), {name: {} for name in cases}
    for rank in range(size):
        into = {
            name: blank(case.shape, case.destination, rank, destination, "float64")
            for name, case in cases.items()
        }
        snapshot.read_into(into)
        for name, each in into.items():
            held[name][rank] = None if each.local is None else read(each.local)
    for name, case in cases.items():
        assert_holds(held[name], case.array, case.destination)


@pytest.mark.parametrize("copy", [True, False])
def test_random_layouts_agree_with_numpy(bus, device, copy):
    seeds = range(60) if copy else range(60, 90)
    check_random_cases(bus, seeds, device, device, copy)


def test_random_layouts_cross_between_the_host_and_a_device(bus, accelerator):
    check_random_cases(bus, range(100, 120), accelerator, "cpu", True)
    check_random_cases(bus, range(120, 140), "cpu", accelerator, True)


@pytest.mark.full
def test_many_more_random_layouts_agree_with_numpy(bus, device):
    for first in range(1000, 3000, 200):
        check_random_cases(bus, range(first, first + 200), device, device, True)


def test_separate_weights_fill_views_of_fused_parameters(bus, device):
    arrays = {
        name: noise((8, width), seed=width) for name, width in (("q", 12), ("k", 4), ("v", 6))
    }
    snapshot = publish(bus, arrays, device=device)
    for rank in (0, 1):
        fused = on_device(device, np.zeros((8, 11), "float32"))
        views = {"q": fused[:, :6], "k": fused[:, 6:8], "v": fused[:, 8:]}
        snapshot.read_into(
            {name: tb.Sharded(views[name], arrays[name].shape, COLUMNS, rank) for name in views}
        )
        assert_same(fused, np.hstack([np.hsplit(array, 2)[rank] for array in arrays.values()]))


def test_fused_heads_go_from_eight_ranks_to_two_and_back(bus, device):
    q, k, v = noise((128, 3), seed=1), noise((4, 3), seed=2), noise((4, 3), seed=3)
    fused = tb.Shard(0, sections=[(128, 64), (4, 2), (4, 2)])

    def share(rank, ranks):
        head = rank * 2 // ranks
        return np.vstack([np.split(q, ranks)[rank], np.split(k, 2)[head], np.split(v, 2)[head]])

    for before, after in ((8, 2), (2, 8)):
        for rank in range(before):
            local = on_device(device, share(rank, before))
            shard = tb.Sharded(local, (136, 3), on(range(before), fused), rank)
            bus.publish("policy", {"qkv": shard}, part=rank, parts=before, step=0)
        for rank in range(after):
            into = blank((136, 3), on(range(after), fused), rank, device)
            bus.open("policy").read_into({"qkv": into})
            assert_same(into.local, share(rank, after))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_a_cast_rounds_to_nearest_even(bus, device, dtype):
    array = np.random.default_rng(0).standard_normal((9, 70), "float32")
    array[0, :4] = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11]
    into = blank(array.shape, COLUMNS, 1, device, dtype)
    publish(bus, {"w": array}, device=device).read_into({"w": into}, cast=True)
    assert_same(into.local, array[:, 35:].astype(dtype))


def test_a_kept_plan_follows_each_version_and_each_change_of_layout(bus, device):
    into = {name: blank((6, 10), COLUMNS, 1, device) for name in "ab"}
    kept = tb.Destinations(into)
    sources = [(ROWS, device)] * 2 + [(COLUMNS, device), (ROWS, "cpu"), (ROWS, device)]
    for seed, (layout, source) in enumerate(sources):
        arrays = {"a": noise((6, 10), seed=seed), "b": noise((6, 10), seed=seed + 50)}
        snapshot = publish(bus, arrays, layout, source)
        for destinations in (kept, into):
            fill(into["a"].local, 0)
            snapshot.read_into(destinations)
            for name, array in arrays.items():
                assert_same(into[name].local, array[:, 5:])


def test_versions_that_are_laid_out_alike_are_planned_once(bus_dir):
    source = """
        import os, numpy as np, tensorbus as tb
        os.dup2(1, 2)
        bus, kept = tb.Bus(), []
        into = {name: np.zeros(50) for name in "abc"}
        for step in range(6):
            kept.append({name: np.full(50, 1.0 * step) for name in ("abc", "cba")[step % 2]})
            bus.publish("policy", kept[-1])
            bus.open("policy").read_into(tb.Destinations(into) if step > 3 else into)
        bus.open("policy").read_into({"a": into["b"]})
        """
    assert run_python(source, TENSORBUS_LOG="1").count("makes a new plan") == 2


def test_a_plan_is_not_taken_for_other_memory_or_another_rank(bus):
    array = noise((4, 8))
    snapshot, memory = publish(bus, {"w": array}), np.zeros((2, 4, 4), "float32")
    for view, rank in ((memory[0], 0), (memory[1], 0), (memory[1], 1), (memory[1].T, 1)):
        snapshot.read_into({"w": tb.Sharded(view, (4, 8), COLUMNS, rank)})
        assert_same(view, np.hsplit(array, 2)[rank])


def overlapping_columns():
    fused = np.full((8, 11), UNTOUCHED, "float32")
    views = {"a": fused[:, :6], "b": fused[:, 5:]}
    return {name: tb.Sharded(view, (8, 12), COLUMNS, 1) for name, view in views.items()}


def wrong(local, shape=(8, 12), layout=COLUMNS, name="b"):
    return {name: tb.Sharded(np.full(local, UNTOUCHED, "float32"), shape, layout, 1)}


REFUSED = {
    "local shape": (lambda: wrong((8, 5)), r'"b": rank 1 has a local tensor of shape \[8, 5\]'),
    "global shape": (lambda: wrong((9, 6), (9, 12)), r'"b" of rank 1: .*global shape is \[9, 12\]'),
    "missing": (lambda: wrong((8, 6), name="c"), '"c" of rank 1: .*no tensor'),
    "outside": (lambda: wrong((8, 6), layout=on([0, 2], tb.Shard(1))), '"b": rank 1 .*outside'),
    "dtype": (lambda: {"b": blank((8, 12), COLUMNS, 1, dtype="float16")}, '"b" of rank 1: .*cast='),
    "overlap": (overlapping_columns, '"a" of rank 1 and "b" of rank 1 overlap'),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_destination_is_refused_before_a_byte_moves(bus, cause):
    snapshot = publish(bus, {"a": noise((8, 12)), "b": noise((8, 12), seed=1)})
    make, words = REFUSED[cause]
    into = {"a": blank((8, 12), COLUMNS, 1), **make()}
    for wrap in (dict, tb.Destinations):
        with pytest.raises(tb.Error, match=words):
            snapshot.read_into(wrap(into))
    assert all((np.asarray(each.local) == UNTOUCHED).all() for each in into.values())


def test_a_shard_that_contradicts_its_layout_is_not_published(bus):
    with pytest.raises(tb.InvalidArgument, match='publish "policy": tensor "b": rank 1 has'):
        bus.publish("policy", wrong((8, 5)))
    assert bus.list() == []


def test_a_gap_is_refused_but_a_replica_or_a_read_beside_it_will_do(bus):
    array, whole = noise((8, 12)), np.zeros((8, 12), "float32")
    snapshot = publish(bus, {"w": array}, ranks=[0, 1, 3])
    with pytest.raises(tb.InvalidArgument, match='"w" of rank 1: .*gap.*rank 2 is missing'):
        snapshot.read_into({"w": blank((8, 12), COLUMNS, 1)})
    into = blank((8, 12), on([0, 1], tb.Shard(0)), 0)
    snapshot.read_into({"w": into})
    assert_same(into.local, array[:4])
    replicated = on([[0, 1], [2, 3]], tb.Replicate(), tb.Shard(0))
    publish(bus, {"w": array}, replicated, ranks=[2, 1]).read_into({"w": whole})
    assert_same(whole, array)


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (blank((8, 12), COLUMNS, 0), "two parts both gave the shard of rank 0"),
        (blank((8, 12), ROWS, 1), r"rank 0 gave it as .*Shard\(1\).* rank 1 gave it as"),
        (blank((8, 12), COLUMNS, 1, dtype="int32"), "float32.*int32"),
        (np.zeros((8, 12), "float32"), "plain"),
    ],
)
def test_parts_that_contradict_each_other_are_not_read(bus, second, words):
    for part, tensor in enumerate([blank((8, 12), COLUMNS, 0), second]):
        bus.publish("policy", {"w": tensor}, part=part, parts=2)
    with pytest.raises(tb.InvalidArgument, match=f'"w".*{words}'):
        bus.open("policy").read_into({"w": np.zeros((8, 12), "float32")})


def test_a_split_through_a_scale_block_or_a_packed_byte_is_refused(bus):
    snapshot = publish(bus, {"w": noise((384, 2))}, on([0, 1, 2], tb.Shard(0, block=128)))
    with pytest.raises(tb.InvalidArgument, match='"w" of rank 1: .*block'):
        snapshot.read_into({"w": blank((384, 2), on([0, 1], tb.Shard(0)), 1)})
    bus.publish("packed", {"w": tb.empty((4, 6), "float4_e2m1fn")})
    into = tb.Sharded(tb.empty((4, 3), "float4_e2m1fn"), (4, 6), COLUMNS, 1)
    with pytest.raises(tb.InvalidArgument, match='"w" of rank 1: .*split one of its bytes'):
        bus.open("packed").read_into({"w": into})


def test_tied_shards_fill_tied_destinations(bus, device):
    array = noise((8, 12))
    for rank in range(4):
        shard = tb.Sharded(on_device(device, local_of(array, ROWS, rank)), (8, 12), ROWS, rank)
        bus.publish("policy", {"embedding": shard, "head": shard}, part=rank, parts=4)
    into = blank((8, 12), COLUMNS, 0, device)
    bus.open("policy").read_into({"embedding": into, "head": into})
    assert_same(into.local, array[:, :6])
    assert bus.list()[0].nbytes == array.nbytes


def test_a_lender_may_read_into_the_memory_that_it_lent(bus, device):
    array = noise((600, 600))
    memory = on_device(device, array)
    for rank in (0, 1):
        shard = tb.Sharded(memory[:, 300 * rank : 300 * (rank + 1)], array.shape, COLUMNS, 1 - rank)
        bus.publish("policy", {"w": shard}, part=rank, parts=2, copy=False)
    bus.open("policy").read_into({"w": memory})
    assert_same(memory, np.roll(array, 300, axis=1))


def test_shards_are_handed_out_as_they_lie_and_may_be_private(bus, device):
    layouts = [
        on([[3, 1], [0, 2]], tb.Shard(0, sections=[(4, 2), 4]), tb.Shard(-1, split="balanced")),
        tb.Layout.from_boxes({0: [((0, 5), (8, 7))], 2: [((0, 0), (8, 5))]}, 1),
    ]
    array, whole = noise((8, 12)), np.zeros((8, 12), "float32")
    for layout in layouts:
        snapshot = publish(bus, {"w": array}, layout, device)
        with pytest.raises(tb.Unsupported, match="is sharded.*read_into or shards"):
            snapshot["w"]
        assert [shard.rank for shard in snapshot.shards("w")] == sorted(layout.mesh.ranks)
        for shard in snapshot.shards("w"):
            found = pickle.loads(pickle.dumps(shard.layout))
            assert (found, found.mesh, found.placements) == (layout, layout.mesh, layout.placements)
            assert_same(shard.local, local_of(array, layout, shard.rank))
    own = bus.open("policy", private=True)
    fill(own.shards("w")[0].local, 0)
    own.read_into({"w": whole})
    assert_same(whole, np.hstack([array[:, :5], np.zeros((8, 7), "float32")]))
    snapshot.read_into({"w": whole})
    assert_same(whole, array)


def test_a_replayed_graph_sees_each_update(bus, sim):
    into, output = blank((8, 12), COLUMNS, 0, "sim:0"), tb.empty((8, 6), "float32", "sim:0")
    stream, kept = tb.Stream.create("sim:0"), tb.Destinations({"w": into})
    sim.begin_capture(0, stream.handle)
    sim.copy(0, output.address, into.local.address, 192, sim.DEVICE_TO_DEVICE, stream.handle)
    graph = sim.end_capture(0, stream.handle)
    for seed in range(3):
        publish(bus, {"w": noise((8, 12), seed=seed)}, device="sim:0").read_into(
            kept, stream=stream
        )
        sim.replay(0, graph, stream.handle)
        stream.synchronize()
        assert_same(output, noise((8, 12), seed=seed)[:, :6])


def test_shards_on_two_devices_fill_one(bus):
    array, into = noise((8, 12)), blank((8, 12), COLUMNS, 1, "sim:1")
    for rank, device in enumerate(["sim:0", "sim:1", "cpu", "sim:0"]):
        shard = tb.Sharded(on_device(device, local_of(array, ROWS, rank)), (8, 12), ROWS, rank)
        bus.publish("policy", {"w": shard}, part=rank, parts=4)
    bus.open("policy").read_into({"w": into})
    assert_same(into.local, array[:, 6:])
    assert bus.describe("policy").tensors[0].device == "cpu,sim:0,sim:1"


def test_a_device_that_cannot_share_memory_syncs_by_copies(bus):
    if "opencl:0" not in (device.name for device in tb.devices()):
        pytest.skip("needs opencl:0")
    array, into = noise((8, 12)), blank((8, 12), COLUMNS, 1, "opencl:0")
    snapshot = publish(bus, {"w": array}, device="opencl:0", checksum=True)
    snapshot.read_into({"w": into})
    assert_same(into.local, array[:, 6:])
    assert snapshot.shards("w")[3].local.device.name == "opencl:0"
