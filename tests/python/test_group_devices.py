"""A group's calls on device tensors, between real processes."""

import numpy as np
import pytest

import tensorbus as tb
from support import on_device, to_numpy
from support_groups import Ranks, begin
from support_queued import Site, added
from support_sim import Sim

pytest_plugins = ["spawning"]

KINDS = ["symmetric", "shared", "block", "ordinary"]
BLOCK = 1001
UNSUPPORTED = 4


@pytest.fixture
def sites(processes, spawn):
    """Joins a child for each device. On a GPU they are asked to end, and not killed."""

    def settle(me, devices):
        me.site = Site(me.group, devices[me.rank])

    def start(*devices):
        on_gpu = devices[0].startswith("cuda")
        children = Ranks(spawn() for _ in devices) if on_gpu else processes(len(devices))
        children.join().run(settle, devices)
        return children

    return start


def collectives(group, rows):
    """Each gives a call on (dst, src), how `dst` then starts, and what `src` then holds."""
    rank, size = group.rank, group.size
    own, total = rows[rank], added(rows)
    blocks = rows.reshape(size, size, BLOCK)
    counts = [other * 7 for other in range(size)]
    # Rank r sends r + 2 * s elements to rank s.
    sent, received = [rank + 2 * s for s in range(size)], [r + 2 * rank for r in range(size)]
    starts = [sum(r + 2 * s for s in range(rank)) for r in range(size)]
    before, after = (rank - 1) % size, (rank + 1) % size

    def pass_on(dst, src, **on):
        if rank == 0:
            group.send(src, 1, **on)
        if rank == 1:
            group.receive(dst, 0, **on)

    return {
        "broadcast": (lambda d, s, **on: group.broadcast(s, 1, **on), [], rows[1]),
        "all_reduce": (lambda d, s, **on: group.all_reduce(s, **on), [], total),
        "all_reduce, out": (
            lambda d, s, **on: group.all_reduce(s, "max", out=d, **on),
            rows.max(axis=0),
            own,
        ),
        "reduce": (lambda d, s, **on: group.reduce(s, 1, **on), [], total if rank == 1 else own),
        "reduce_scatter": (
            lambda d, s, **on: group.reduce_scatter(d[:BLOCK], s, "avg", **on),
            total.reshape(size, BLOCK)[rank] / np.float32(size),
            own,
        ),
        "all_gather": (
            lambda d, s, **on: group.all_gather(d, s[:BLOCK], **on),
            rows[:, :BLOCK].ravel(),
            own,
        ),
        "all_gather, uneven": (
            lambda d, s, **on: group.all_gather(d[: sum(counts)], s[: counts[rank]], counts, **on),
            np.concatenate([row[:count] for row, count in zip(rows, counts, strict=True)]),
            own,
        ),
        "all_to_all": (
            lambda d, s, **on: group.all_to_all(d, s, **on),
            blocks[:, rank].ravel(),
            own,
        ),
        "all_to_all, in place": (
            lambda d, s, **on: group.all_to_all(s, s, **on),
            [],
            blocks[:, rank],
        ),
        "all_to_all, uneven": (
            lambda d, s, **on: group.all_to_all(
                d[: sum(received)], s[: sum(sent)], received, sent, **on
            ),
            np.concatenate([rows[r, starts[r] : starts[r] + received[r]] for r in range(size)]),
            own,
        ),
        "send": (pass_on, rows[0] if rank == 1 else [], own),
        "send_receive": (
            lambda d, s, **on: group.send_receive(s, after, d, before, **on),
            rows[before],
            own,
        ),
    }


def check_collectives(me, kind, replayed=False):
    site, count = me.site, me.group.size * BLOCK
    dst, src = site.memory(kind, count), site.memory(kind, count)
    for name, (call, *_) in collectives(me.group, site.terms(count)).items():

        def queue(call=call):
            call(dst, src, stream=site.stream)

        if replayed:
            queue()  # The first call on a device sets it up, which a capture forbids.
        run = site.runtime.capture(queue) if replayed else queue
        for seed in range(3 if replayed else 1):
            rows = site.terms(count, seed)
            _, written, left = collectives(me.group, rows)[name]
            expected = np.full(count, 9, np.float32)
            site.write(dst, expected)
            site.write(src, rows[me.rank])
            run()
            expected[: len(written)] = written
            site.expect(dst, expected, f"the destination of {name}")
            site.expect(src, left, f"the source of {name}")
    me.group.check()


def check_one_sided(me, kind):
    site, group, on = me.site, me.group, {"stream": me.site.stream}
    rows, before, after = site.terms(BLOCK), (me.rank - 1) % group.size, (me.rank + 1) % group.size
    inbox, local = site.memory(kind, BLOCK), on_device(rows[me.rank], site.device)
    words = site.memory(kind, 2).view("int32")
    site.write(words, np.zeros(2, np.int32))
    group.barrier(**on)
    group.put(inbox, local, after, **on)
    group.barrier(**on)
    site.expect(inbox, rows[before], "put")
    site.expect(group.peer(inbox, after), rows[me.rank], "peer")
    fetched = tb.empty(BLOCK, "float32", site.device)
    group.context().get(fetched, inbox, after, **on)
    site.expect(fetched, rows[me.rank], "get")
    assert not group.test(words[0], "==", 5, **on)
    group.barrier(**on)
    group.put_signal(inbox[:100], local[100:200], words[0], 5, after, **on)
    group.wait_until(words[0], "==", 5, source=before, **on)
    assert to_numpy(inbox[:100]).tobytes() == rows[before, 100:200].tobytes()
    assert group.wait_any(words, ">", 0, **on) == 0
    group.barrier(**on)
    ticket = group.atomic(words[1], "add", 1, 0, **on)
    group.barrier(**on)
    assert group.atomic_load(words[1], 0, **on) == group.size
    assert group.compare_exchange(words[0], 5, -me.rank, after, **on) == 5
    group.barrier(**on)
    assert group.test(words[0], "==", -before, **on)
    return ticket


def check_every_call(ranks, kinds):
    for kind in kinds:
        ranks.run(check_collectives, kind)
        if kind != "ordinary":
            assert sorted(ranks.run(check_one_sided, kind)) == list(range(len(ranks)))


def test_every_call_agrees_with_numpy_in_every_kind_of_memory(sites, accelerator):
    check_every_call(sites(*[accelerator] * 3), KINDS)


def test_ranks_on_two_devices_agree_with_numpy(sites):
    check_every_call(sites("sim:0", "sim:1"), ["symmetric", "block", "ordinary"])


def test_a_graph_replays_every_collective(sites, accelerator):
    ranks = sites(accelerator, accelerator)
    for kind in ("symmetric", "ordinary"):
        ranks.run(check_collectives, kind, True)


def test_ranks_must_agree_on_capturing(sites, accelerator):
    def differ(me):
        def call():
            with pytest.raises(tb.InvalidArgument, match=r"rank 1 called .* capturing a graph"):
                me.group.all_reduce(tensor, stream=me.site.stream)

        rows, tensor = me.site.terms(BLOCK), me.site.memory("symmetric", BLOCK)
        me.site.write(tensor, rows[me.rank])
        me.site.runtime.capture(call) if me.rank == 1 else call()
        me.group.all_reduce(tensor, stream=me.site.stream)
        me.site.expect(tensor, added(rows))

    sites(accelerator, accelerator).run(differ)


def test_a_timeout_covers_the_hosts_wait_for_a_stream(sites, accelerator):
    def wait(me):
        words, stream = me.group.empty(2, "int32", me.site.device), me.site.stream
        alias = me.site.memory("block", BLOCK)
        with me.site.runtime.held():
            me.group.put(words[:1], words[1:], 0, stream=stream)
            for call in (
                lambda: me.group.wait_until(words, "==", 1, timeout=0, stream=stream),
                lambda: me.group.barrier(timeout=0),
                lambda: me.group.unregister_buffer(alias, timeout=0, stream=stream),
            ):
                with pytest.raises(tb.Timeout, match="queued before the call"):
                    call()
        me.group.unregister_buffer(alias, stream=stream)

    sites(accelerator).run(wait)


def test_ranks_may_pass_different_kinds_of_memory(sites, accelerator):
    def add(me):
        rows = me.site.terms(BLOCK)
        tensor = [me.site.memory(kind, BLOCK) for kind in ("symmetric", "ordinary")][me.rank]
        me.site.write(tensor, rows[me.rank])
        me.group.all_reduce(tensor, stream=me.site.stream.handle)
        me.site.expect(tensor, added(rows))

    sites(accelerator, accelerator).run(add)


@pytest.mark.parametrize(
    "name",
    [pytest.param("sim:0", marks=pytest.mark.full), pytest.param("cuda:0", marks=pytest.mark.gpu)],
)
def test_an_ordinary_tensor_may_be_larger_than_the_scratch(sites, name):
    def add(me):
        count = (17 << 20) + 3
        rows, tensor = me.site.terms(count), me.site.memory("ordinary", count)
        me.site.write(tensor, rows[me.rank])
        me.group.all_reduce(tensor, stream=me.site.stream)
        me.site.expect(tensor, rows[0] + rows[1])

    sites(name, name).run(add)


def test_calls_return_at_once_and_follow_every_ranks_stream(sites, accelerator):
    def prepare(me):
        me.rows = me.site.terms(BLOCK)
        me.tensor, me.later = me.site.memory("symmetric", BLOCK), me.site.memory("shared", BLOCK)
        me.site.write(me.tensor, np.zeros(BLOCK, np.float32))
        me.site.write(me.later, me.rows[me.rank])
        me.group.all_reduce(me.tensor, stream=me.site.stream)
        me.site.stream.synchronize()

    def hold(me):
        me.hold = me.site.runtime.held()
        me.hold.__enter__()

    def queue(me):
        me.group.put(me.tensor, me.later, me.rank, stream=me.site.stream)
        me.group.all_reduce(me.tensor, stream=me.site.stream)

    ranks = sites(accelerator, accelerator)
    ranks.run(prepare)
    ranks[1].run(hold)
    ranks.run(queue)
    begin(ranks[0], lambda me: me.site.expect(me.tensor, added(me.rows)))
    was_early = ranks[0].answered(0.1)
    ranks[1].run(lambda me: me.hold.__exit__(None, None, None))
    ranks[1].start(lambda me: me.site.expect(me.tensor, added(me.rows)))
    ranks.results()
    assert not was_early


ENDINGS = {
    "died": lambda child: child.kill(),
    "aborted with status 7": lambda child: child.run(lambda me: me.group.abort(7)),
    "left": lambda child: child.run(lambda me: me.group.close()),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_end_of_a_rank_releases_a_stream_that_waits_for_it(sites, accelerator, ending):
    def capture(me):
        me.tensor = me.site.memory("symmetric", BLOCK)
        me.group.all_reduce(me.tensor, stream=me.site.stream)
        me.replay = me.site.runtime.capture(
            lambda: me.group.all_reduce(me.tensor, stream=me.site.stream)
        )
        me.replay()
        me.site.stream.synchronize()

    def replay_alone(me):
        block = me.site.runtime.allocate(1 << 21)
        me.replay()
        me.replay()
        me.site.runtime.free(block)
        me.site.stream.synchronize()

    def start_afresh(me):
        with me.bus.join("afterwards", 0, 1) as group:
            tensor = group.empty(4, "int32", me.site.device)
            me.site.write(tensor, np.arange(4, dtype=np.int32))
            group.all_reduce(tensor, "logical_or", stream=me.site.stream)
            return me.site.read(tensor).tolist()

    # The rank that ends has no work left on the device.
    survivor, victim = ranks = sites(accelerator, accelerator)
    ranks.run(capture)
    begin(survivor, replay_alone)
    assert not survivor.answered(0.1)
    ENDINGS[ending](victim)
    survivor.result()
    for call in (lambda me: me.group.check(), lambda me: me.group.all_reduce(me.tensor)):
        with pytest.raises(tb.PeerDied, match=f"rank 1 of the group {ending}"):
            survivor.run(call)
    assert survivor.run(start_afresh) == [0, 1, 1, 1]


def test_every_rank_hears_that_one_has_no_path_to_its_peer(sites):
    ranks = sites("sim:0", "sim:1")
    ranks[1].run(lambda me: Sim().fail("enable_peer", 0, UNSUPPORTED))
    ranks.all_fail(lambda me: me.site.memory("symmetric", 4), tb.Unsupported, "enable_peer")
    ranks.check_working()


def test_every_rank_hears_that_a_peers_device_is_hidden(spawn):
    ranks = Ranks(spawn(TENSORBUS_SIM_DEVICES=visible) for visible in "01").join()
    ranks.all_fail(lambda me: me.group.empty(4, "int8", "sim:0"), tb.Unsupported, "hidden")
    ranks.check_working()


def test_registrations_that_differ_fail_on_every_rank_and_spare_the_heap(sites, accelerator):
    def prepare(me):
        me.rows, me.tensor = me.site.terms(BLOCK), me.site.memory("symmetric", BLOCK)
        me.site.write(me.tensor, me.rows[me.rank])

    def add(me):
        me.group.all_reduce(me.tensor, stream=me.site.stream)
        me.site.expect(me.tensor, added(me.rows))

    ranks = sites(accelerator, accelerator)
    ranks.run(prepare)
    for buffer, pattern in [
        (lambda me: tb.empty(8 + me.rank, "int8", me.site.device), "gave 8 bytes.*gave 9"),
        (lambda me: tb.empty(8, "int8", ["cpu", me.site.device][me.rank]), "rank [01]"),
        (lambda me: tb.empty(16, "int8", me.site.device)[:: 1 + me.rank][:8], "contiguous"),
    ]:
        ranks.all_fail(
            lambda me, buffer=buffer: me.group.register_buffer(buffer(me)),
            tb.InvalidArgument,
            pattern,
        )
    ranks.run(add)
    ranks.run(check_one_sided, "shared")


def test_reshard_reads_a_symmetric_tensor_on_a_device(sites, accelerator):
    def transpose_the_split(me):
        whole = me.site.terms(240).reshape(20, 24)
        local = me.site.memory("symmetric", 240).reshape((10, 24))
        me.site.write(local, np.split(whole, 2)[me.rank])
        rows, columns = (tb.Layout(tb.Mesh([0, 1]), [tb.Shard(axis)]) for axis in (0, 1))
        piece = tb.Sharded(local, whole.shape, rows, me.rank)
        result = tb.reshard(me.group, piece, columns, stream=me.site.stream).local
        assert result.device == me.site.device
        me.site.expect(result, np.split(whole, 2, axis=1)[me.rank])

    sites(accelerator, accelerator).run(transpose_the_split)


def test_a_kernel_takes_the_handle_of_its_group(sites, accelerator):
    source = """
        #include <tensorbus/device/team.hpp>
        TB_KERNEL(describe, tensorbus::gpu::Team team, tb_i64* out) {
          out[0] = team.rank, out[1] = team.sync->members[1] + 1, out[2] = team.timeout_nanoseconds;
        }
    """

    def launch(me):
        module = me.site.device.compile(source, options=[f"-I{tb.include_directory()}"])
        handle = me.group.split(0).kernel_handle(me.site.device, wait_limit=1.5)
        out = tb.empty(3, "int64", me.site.device)
        module.kernel("describe").launch(1, 1, [handle, out], stream=me.site.stream)
        return me.site.read(out).tolist()

    ranks = sites(accelerator, accelerator)
    assert ranks.run(launch) == [[rank, 2, 1_500_000_000] for rank in range(2)]
    ranks.all_fail(
        lambda me: me.group.kernel_handle(me.site.device, wait_limit=[1, None][me.rank]),
        tb.InvalidArgument,
        "wait_limit",
    )
