"""Pulls and remote reads, over loopback."""

import concurrent.futures
import pickle

import numpy as np
import pytest

import tensorbus as tb
from payloads import noise, read
from payloads import on as on_device
from support import eventually, run_python
from support_layouts import Case, assert_holds, local_of
from support_sharded import COLUMNS, ROWS, assert_same, blank, publish


def remote_of(*buses):
    return tb.RemoteBus([bus.server.address for bus in buses])


def test_a_pull_keeps_bytes_ties_strides_metadata_and_step(far, bus, device):
    there, big = far(), noise((1500, 1000))
    weight = on_device(device, big)
    tensors = {"w": weight, "tied": weight, "rows": weight[3:9], "none": np.zeros((0, 3))}
    tensors |= {f"small{index}": noise(index + 1, "int8", index) for index in range(40)}
    tensors |= {"turned": noise((5, 7), seed=1).T, "scalar": np.array(2.5)}
    there.publish("model", tensors, metadata={"note": "é"}, step=7, checksum=True)
    seen = []
    with remote_of(there).open("model") as offered:
        assert (offered.version, offered.step, offered.metadata) == (1, 7, {"note": "é"})
        assert offered.specs["w"] == ((1500, 1000), "float32")
        with tb.Bus() as puller:
            assert offered.pull(puller, "copy", device, progress=lambda *at: seen.append(at)) == 1
    pulled = bus.open("copy")
    assert (pulled.step, pulled.metadata, pulled.live) == (7, {"note": "é"}, False)
    assert pulled.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert_same(pulled[name], tensor)
        assert pulled[name].device == tb.device(device)
    assert pulled["turned"].strides == there.open("model")["turned"].strides
    assert bus.describe("copy").listing.nbytes < big.nbytes + 2000
    assert seen == sorted(seen)
    assert len(seen) > 2
    assert big.nbytes < seen[-1][0] == seen[-1][1] < big.nbytes + 2000
    pulled.verify()


def test_a_lent_view_with_gaps_is_packed(far, bus, device):
    there, whole = far(), noise((900, 800))
    there.publish("view", {"v": on_device(device, whole)[::-1, 1::2]}, copy=False)
    remote_of(there).open("view").pull(bus)
    assert_same(bus.open("view")["v"], whole[::-1, 1::2])


def test_a_pulled_sharded_version_keeps_its_layouts(far, bus):
    there, arrays = far(), {"w": noise((10, 6)), "w.bias": noise((9, 2), seed=1)}
    publish(there, arrays)
    remote_of(there).open("policy").pull(bus)
    for name, array in arrays.items():
        shards = bus.open("policy").shards(name)
        assert [(shard.rank, shard.layout) for shard in shards] == [(r, ROWS) for r in range(4)]
        for shard in shards:
            assert_same(shard.local, local_of(array, ROWS, shard.rank))


def test_random_layouts_on_two_hosts_agree_with_numpy(far, device):
    buses, cases = [far(), far()], {f"t{seed}": Case(seed, 4) for seed in range(40)}
    for rank in range(4):
        shards = {n: c.sharded(rank, lambda a: on_device(device, a)) for n, c in cases.items()}
        buses[rank // 2].publish("policy", shards, part=rank % 2, parts=2, step=3, run="a")
    offered, held = remote_of(*buses).open("policy"), {name: {} for name in cases}
    for rank in range(4):
        into = {n: blank(c.shape, c.destination, rank, device, "float64") for n, c in cases.items()}
        offered.read_into(into)
        for name, shard in into.items():
            held[name][rank] = None if shard.local is None else read(shard.local)
    for name, case in cases.items():
        assert_holds(held[name], case.array, case.destination)


def test_large_strided_reads_and_casts_pass_through_staging(far, device):
    there, array = far(), np.random.default_rng(0).standard_normal((2050, 3000), "float32")
    publish(there, {"w": array}, device=device)
    offered = remote_of(there).open("policy")
    half = blank(array.shape, COLUMNS, 1, device, "float16")
    with pytest.raises(tb.InvalidArgument, match="cast=True"):
        offered.read_into({"w": half})
    with pytest.raises(tb.NotFound, match="absent"):
        offered.read_into({"absent": half})
    offered.read_into(tb.Destinations({"w": half}), cast=True)
    assert_same(half.local, array[:, 1500:].astype("float16"))
    turned = np.zeros((3000, 2050), "float32").T
    offered.read_into({"w": turned})
    assert_same(turned, array)


def test_hosts_are_joined_only_at_one_step_of_one_run(far):
    buses = [far(), far()]
    remote = remote_of(*buses)

    def give(rank, step, run="a"):
        shard = tb.Sharded(np.full((1, 1), step), (1, 2), COLUMNS, rank)
        buses[rank].publish("policy", {"w": shard}, step=step, run=run)

    give(0, 2)
    for step, run in (1, "a"), (2, "b"):
        give(1, step, run)
        with pytest.raises(tb.NotFound, match=f'step 2 of run "a".*step {step} of run "{run}"'):
            remote.open("policy")
        with pytest.raises(tb.Timeout, match="one step"):
            remote.open("policy", timeout=0.05)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        eventually(lambda: not buses[0].describe("policy").listing.reader_pids)
        waiting = pool.submit(remote.open, "policy", timeout=20)
        eventually(lambda: buses[0].describe("policy").listing.reader_pids)
        give(1, 2)
        waiting.result().read_into({"w": (whole := np.zeros((1, 2), int))})
    assert whole.tolist() == [[2, 2]]
    give(1, 2, "")
    with pytest.raises(tb.InvalidArgument, match="step= and run="):
        remote.open("policy")


def test_a_remote_reader_counts_and_holds_as_a_local_one(far):
    there = far()
    there.publish("policy", {"w": noise(4)})
    remote = remote_of(there)
    with remote.open("policy"), pytest.raises(tb.Timeout):
        there.remove("policy", after_readers=1, timeout=0.05)
    there.remove("policy", after_readers=1, timeout=20)
    with pytest.raises(tb.NotFound, match="removed"):
        remote.open("policy")
    with pytest.raises(tb.Timeout, match="wait ran out"):
        remote.open("policy", timeout=0.25)


def test_a_cancelled_pull_leaves_the_previous_version(far, bus):
    there, first, second = far(), noise(4 << 20), noise(4 << 20, seed=1)
    remote = remote_of(there)
    there.publish("model", {"w": first})
    remote.open("model").pull(bus)
    there.publish("model", {"w": second})
    offered = remote.open("model", newer_than=1)
    with pytest.raises(ZeroDivisionError):
        offered.pull(bus, progress=lambda done, total: 1 / 0)
    assert_same(bus.open("model")["w"], first)
    with pytest.raises(tb.Closed, match="open the name again"):
        offered.pull(bus)
    assert remote.open("model").pull(bus) == 2
    assert_same(bus.open("model")["w"], second)


def test_bytes_that_change_on_their_way_are_corrupt(far, bus):
    there, memory = far(), tb.empty((32 << 20,), "uint8")
    there.publish("live", {"w": memory}, copy=False)
    words = np.asarray(memory)[:: 1 << 16]

    def is_refused():
        try:
            remote_of(there).open("live").pull(bus, progress=lambda *_: np.add(words, 1, out=words))
        except tb.Corrupt as error:
            return "another checksum" in str(error)
        return bus.remove("live")

    eventually(is_refused)
    assert bus.list() == []
    there.publish("live", {"w": memory}, copy=False, checksum=True)
    words += 1
    with pytest.raises(tb.Corrupt, match="changed since it was published"):
        remote_of(there).open("live").pull(bus)


def test_bad_arguments_are_explained_and_show_no_secret(far, monkeypatch):
    address = far().server.address
    with pytest.raises(tb.PermissionDenied, match="another secret"):
        tb.RemoteBus(address, secret="some other long secret")
    for addresses in [], [address, address], "no port", 7:
        with pytest.raises(tb.InvalidArgument, match="address"):
            tb.RemoteBus(addresses)
    with pytest.raises(tb.InvalidArgument, match="printable") as refusal:
        tb.RemoteBus(address, secret=b"hidden hidden hidden")
    assert "hidden" not in str(refusal.value)
    with pytest.raises(tb.Unsupported, match="secret"):
        pickle.dumps(tb.RemoteBus(address))
    monkeypatch.delenv("TENSORBUS_SECRET")
    with pytest.raises(tb.InvalidArgument, match="TENSORBUS_SECRET"):
        tb.RemoteBus(address)


def test_a_process_may_fork_and_exit_with_everything_open(secret, bus):
    program = """
        import ctypes, os, sys, tensorbus as tb
        bus = tb.Bus()
        bus.publish("model", {"w": b"abc"})
        server, writer = tb.Server(bus, "127.0.0.1:0"), bus.writer("events")
        remote = tb.RemoteBus(server.address)
        kept = [server, remote.reader("events"), remote.open("model")]
        remote.open("model").close()
        if os.fork() == 0:
            try:
                kept[2].pull(bus)
            except tb.Closed:
                sys.exit()
            os._exit(1)
        assert os.wait()[1] == 0
        kept[2].pull(bus, "copy")
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
    """
    run_python(program, PYTHONWARNINGS="ignore")
    assert bus.open("copy")["w"].tobytes() == b"abc"


def test_a_closed_remote_bus_opens_no_more_and_leaves_what_is_open(far, bus):
    there = far()
    there.publish("model", {"w": b"abc"})
    with tb.RemoteBus(there.server.address) as remote:
        snapshot = remote.open("model")
    with pytest.raises(tb.Closed, match="RemoteBus is closed"):
        remote.open("model")
    snapshot.pull(bus)
    assert bus.open("model")["w"].tobytes() == b"abc"
