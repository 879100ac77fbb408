"""What each rank does to check the collectives and messages of torch.distributed on one device.

Every rank can make every rank's random terms, so each works out the right result by itself.
"""

import functools
import threading
import warnings
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp

import tensorbus as tb
import tensorbus.torch

# More than a pipe or a step of staging holds.
LARGE = 300_001
DTYPES = (torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float32, torch.complex64)

# Some releases have deprecated the only names that others have.
warnings.simplefilter("ignore", FutureWarning)


def start(path, rank, size, seconds=50, backend="tensorbus"):
    torch.set_num_threads(1)
    timeout = timedelta(seconds=seconds)
    dist.init_process_group(backend, f"file://{path}", timeout, size, rank)


def place():
    return dist.get_rank(), dist.get_world_size()


def terms(device, *shape, dtype=torch.float32, seed=0):
    """A tensor for each rank. Sums and products of these small integers are exact."""
    generator = torch.Generator().manual_seed(seed)
    real, imaginary = torch.randint(4, (2, dist.get_world_size(), *shape), generator=generator)
    if dtype == torch.bool:
        real %= 2
    return (real + 1j * imaginary if dtype.is_complex else real).to(device, dtype)


def strided(tensor):
    """A copy with gaps."""
    return torch.stack([tensor, tensor], -1)[..., 0]


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def in_every_form(check):
    """Runs `check(rows, copy, call)` with each dtype, with and without gaps and `async_op`."""

    def wait_for(function, *arguments, **options):
        work = function(*arguments, **options, async_op=True)
        work.wait()

    def at_once(function, *arguments, **options):
        assert function(*arguments, **options) is None

    @functools.wraps(check)
    def run(device):
        size = dist.get_world_size()
        for dtype in DTYPES:
            rows = terms(device, size, 2, 3, dtype=dtype)
            check(rows, torch.clone, at_once)
            check(rows, strided, wait_for)
        check(terms(device, size, LARGE), torch.clone, wait_for)
        check(terms(device, size, 0), torch.clone, at_once)

    return run


def total(rows):
    return functools.reduce(torch.add, rows)


@in_every_form
def reductions(rows, copy, call):
    rank, size = place()
    call(dist.all_reduce, x := copy(rows[rank]))
    same(x, total(rows))
    call(dist.all_reduce_coalesced, xs := [copy(rows[rank]), copy(rows[rank, 0])])
    same(xs, [total(rows), total(rows[:, 0])])
    call(dist.reduce, x := copy(rows[rank]), size - 1)
    same(x, total(rows) if rank == size - 1 else rows[rank])
    call(dist.reduce_scatter, x := copy(rows[0, 0]), [copy(each) for each in rows[rank]])
    same(x, total(rows)[rank])
    call(dist.reduce_scatter_tensor, x := copy(rows[0, 0]), copy(rows[rank]))
    same(x, total(rows)[rank])


@in_every_form
def movements(rows, copy, call):
    rank, size = place()
    root, own = size - 1, rows[rank]

    def blank():
        return [copy(torch.zeros_like(each)) for each in own]

    call(dist.broadcast, x := copy(own), root)
    same(x, rows[root])
    call(dist.all_gather, xs := blank(), copy(own[0]))
    same(xs, list(rows[:, 0]))
    call(dist.all_gather_into_tensor, x := copy(own), copy(own[0]))
    same(x, rows[:, 0])
    call(dist.all_gather_coalesced, lists := [blank() for _ in rows], list(copy(own)))
    same(lists, [list(row) for row in rows])
    call(dist.gather, copy(own[0]), xs := blank() if rank == root else None, root)
    same(xs, list(rows[:, 0]) if rank == root else None)
    call(dist.scatter, x := blank()[0], list(copy(own)) if rank == root else None, root)
    same(x, rows[root, rank])
    call(dist.all_to_all, xs := blank(), list(copy(own)))
    same(xs, list(rows[:, rank]))
    call(dist.all_to_all_single, x := copy(own), x)
    same(x, rows[:, rank])
    if hasattr(dist, "gather_single"):
        call(dist.gather_single, copy(own[0]), x := copy(own), root)
        same(x, rows[:, 0] if rank == root else own)
    call(dist.barrier)


def uneven_blocks(device):
    rank, size = place()
    rows = terms(device, size, 2 * size, 3)
    sent = [rows[rank, other, : rank + other] for other in range(size)]
    received = [rows[other, rank, : rank + other] for other in range(size)]
    dist.all_to_all(xs := [torch.zeros_like(each) for each in received], sent)
    same(xs, received)
    splits, x = [len(each) for each in sent], torch.zeros_like(torch.cat(received))
    dist.all_to_all_single(x, torch.cat(sent), splits, splits)
    same(x, torch.cat(received))
    blocks = [rows[other, 0, :other] for other in range(size)]
    dist.all_gather(xs := [torch.zeros_like(each) for each in blocks], blocks[rank])
    same(xs, blocks)
    blocks = [rows[rank, other, : other + 1] for other in range(size)]
    dist.reduce_scatter(x := torch.zeros_like(blocks[rank]), blocks)
    same(x, total(rows)[rank, : rank + 1])


def every_op(device):
    rank, size = place()
    folds = {
        ReduceOp.PRODUCT: torch.mul,
        ReduceOp.MIN: torch.minimum,
        ReduceOp.MAX: torch.maximum,
        ReduceOp.BAND: torch.bitwise_and,
        ReduceOp.BOR: torch.bitwise_or,
        ReduceOp.BXOR: torch.bitwise_xor,
    }
    for dtype in (torch.bool, torch.int32):
        rows = terms(device, 50, dtype=dtype)
        for op, fold in folds.items():
            dist.all_reduce(x := rows[rank].clone(), op)
            same(x, functools.reduce(fold, rows))
    rows = terms(device, 50, dtype=torch.int64) - 2
    dist.all_reduce(x := rows[rank].clone(), ReduceOp.AVG)
    same(x, total(rows).div(size, rounding_mode="trunc"))
    rows = terms(device, size, 50)
    halves = [dist._make_nccl_premul_sum(half) for half in (0.5, torch.tensor([0.5]).to(device))]
    for op, divisor in [(ReduceOp.AVG, size), *((half, 2) for half in halves)]:
        dist.all_reduce(x := rows[rank].clone(), op)
        same(x, total(rows) / divisor)
        dist.reduce_scatter_tensor(x[0], source := rows[rank].clone(), op)
        same([x[0], source], [total(rows)[rank] / divisor, rows[rank]])


def unusual_tensors(device):
    rank, _ = place()
    rows = terms(device, 4, 3)
    dist.all_reduce(x := torch.nn.Parameter(rows[rank].clone().T))
    same(x.data, total(rows).T)
    with torch.inference_mode():
        x = strided(rows[rank])
    dist.all_reduce(x, async_op=True).wait()
    same(x, total(rows))
    dist.all_reduce(x := rows[rank, 0, 0].clone())
    same(x, total(rows)[0, 0])
    dist.broadcast(x := rows[rank].to(torch.float8_e4m3fn), 0)
    same(x.float(), rows[0])
    dist.all_gather_into_tensor(x := rows * (1 + rank), x[rank])
    same(x, torch.stack([row * (1 + other) for other, row in enumerate(rows)]))
    rows = terms(device, 5, dtype=torch.complex64)
    dist.reduce(x := rows[rank].clone().conj(), 0)
    same(x, (total(rows) if rank == 0 else rows[rank]).conj())


def overlapping_tensors(device):
    rank, size = place()
    for count in (2, LARGE):
        rows = terms(device, size, count)
        for start in (0, 1, rank * count):
            part = slice(start, start + count)
            dist.reduce_scatter_tensor((x := rows[rank].flatten().clone())[part], x)
            same(x[part], total(rows)[rank])
            x[part] = rows[rank, 0]
            dist.all_gather_into_tensor(x, x[part])
            same(x, rows[:, 0].flatten())
        x = torch.cat([rows[rank].flatten(), rows[0, 0, :1]])
        dist.all_to_all_single(x[1:], x[:-1])
        same(x[1:], rows[:, rank].flatten())
        if hasattr(dist, "gather_single"):
            dist.gather_single((x := rows[rank].clone())[1], x, 0)
            same(x, rows[:, 1] if rank == 0 else rows[rank])
    rows, counts = terms(device, 50 * size + 1), [50] * (size - 1) + [51]
    dist.reduce_scatter((x := rows[rank].clone())[-counts[rank] :], list(x.split(counts)))
    same(x[-counts[rank] :], total(rows).split(counts)[rank])


def results_of_functional_collectives(device):
    rank, size = place()
    rows, other = terms(device, size, 3), dist.new_group()
    summed = total(rows)

    def unawaited():
        x = functional.all_reduce(rows[rank], "sum", other)
        assert isinstance(x, functional.AsyncCollectiveTensor)
        return x

    dist.all_reduce(x := unawaited())
    same(x + 0, summed * size)
    dist.all_gather(xs := [unawaited() for _ in rows], rows[rank], async_op=True).wait()
    same([x + 0 for x in xs], list(rows))
    dist.reduce_scatter_tensor(x := rows[0, 0].clone(), unawaited(), async_op=True).wait()
    same(x, summed[rank] * size)
    for sent, expected in [(unawaited(), summed), (rows[rank], rows[rank - 1])]:
        work = dist.isend(sent, (rank + 1) % size)
        dist.recv(x := unawaited(), (rank - 1) % size)
        same(x + 0, expected)
        work.wait()
    dist.destroy_process_group(other)


def compiled_calls(device):
    rank, size = place()
    rows, world = terms(device, 5), dist.group.WORLD

    def eager_calls(x):
        work = dist.all_reduce(summed := x * 2, async_op=True)
        work.wait()
        dist.barrier()
        dist.broadcast(first := x + 1, 0)
        sent = dist.isend(x * 3, (rank + 1) % size)
        dist.recv(received := torch.zeros_like(x), (rank - 1) % size)
        sent.wait()
        (largest,) = dist.all_reduce(x + 0, ReduceOp.MAX, async_op=True).get_future().wait()
        return [each + 1 for each in (summed, first, received, largest)]

    def in_one_graph(x):
        dist.all_reduce(x := x * 2)
        return functional.all_reduce(x, "sum", world) + 1

    expected = [total(rows) * 2, rows[0] + 1, rows[rank - 1] * 3, rows.amax(0)]
    for _ in range(2):
        torch.compiler.reset()
        found = torch.compile(eager_calls, backend="aot_eager")(rows[rank])
        same(found, [each + 1 for each in expected])
    found = torch.compile(in_one_graph, backend="aot_eager", fullgraph=True)(rows[rank])
    same(found, total(rows) * 2 * size + 1)


def objects(device):
    rank, size = place()
    everybody = [{"rank": "x" * other} for other in range(size)]
    dist.all_gather_object(found := [None] * size, everybody[rank])
    assert found == everybody
    dist.gather_object(everybody[rank], found := [None] * size if rank == 0 else None)
    assert found == (everybody if rank == 0 else None)
    dist.scatter_object_list(found := [None], everybody if rank == 0 else None)
    assert found == [everybody[rank]]
    dist.broadcast_object_list(found := [everybody[rank]], 1, device=torch.device(device))
    assert found == [everybody[1]]
    if rank == 0:
        dist.send_object_list(everybody, 1)
    elif rank == 1:
        assert dist.recv_object_list(found := [None] * size, 0) == 0 and found == everybody


def functional_and_coalesced(device):
    rank, size = place()
    world, rows = dist.group.WORLD, terms(device, size, 3)
    own = rows[rank]
    same(functional.all_reduce(own, "sum", world) + 0, total(rows))
    same(functional.broadcast(own, 1, world) + 0, rows[1])
    same(functional.all_gather_tensor(own, 0, world) + 0, rows.flatten(0, 1))
    same(functional.reduce_scatter_tensor(own, "sum", 0, world)[0] + 0, total(rows)[rank])
    same(functional.all_to_all_single(own, None, None, world) + 0, rows[:, rank])
    same(functional.all_reduce_coalesced([own, own[0]], "sum", world)[1] + 0, total(rows)[0])
    # DTensor takes this way on a GPU only.
    moved = torch.ops._dtensor.shard_dim_alltoall(own, 1, 0, world.group_name)
    same(moved + 0, rows[:, rank].reshape(1, -1))
    for coalescing_device in (None, torch.device(device)):
        with dist._coalescing_manager(device=coalescing_device, async_ops=True) as manager:
            for x in (xs := [own.clone(), own[0].clone()]):
                dist.all_reduce(x)
        manager.wait()
        same(xs, [total(rows), total(rows)[0]])


def futures_and_threads(device):
    rank, size = place()
    rows = terms(device, 8, 1000)

    def reduce_again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    works = (dist.all_reduce(row.clone(), async_op=True) for row in rows[rank])
    futures = [work.get_future().then(reduce_again) for work in works]
    dist.all_reduce(x := rows[rank].clone())
    same([x, *(future.wait() for future in futures)], [total(rows), *total(rows) * size])
    # The calls are all alike, so their order does not matter.
    xs = [rows[rank].clone() for _ in range(8)]
    threads = [threading.Thread(target=dist.all_reduce, args=[x]) for x in xs]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    same(xs, [total(rows)] * 8)


def subgroups(device):
    rank, size = place()
    rows = terms(device, 5)
    halves = [list(range(first, size, 2)) for first in (0, 1)]
    groups = [
        (dist.new_group(), list(range(size))),
        ([dist.new_group(half) for half in halves][rank % 2], halves[rank % 2]),
        (dist.new_group(halves[rank % 2], use_local_synchronization=True), halves[rank % 2]),
    ]
    if torch.__version__ >= "2.16":
        groups.append((dist.split_group(split_ranks=halves), halves[rank % 2]))
        dist.monitored_barrier(timeout=timedelta(seconds=30))
    for group, members in groups:
        assert group.name() == dist.get_backend(group) == "tensorbus"
        dist.all_reduce(x := rows[rank].clone(), group=group)
        same(x, total(rows[members]))
        dist.broadcast(x := rows[rank].clone(), members[-1], group)
        same(x, rows[members[-1]])
        dist.destroy_process_group(group)
    dist.barrier()


def messages_in_a_ring(device):
    rank, size = place()
    after, before = (rank + 1) % size, (rank - 1) % size
    for count, copy in [(0, torch.clone), (5, strided), (LARGE, torch.clone), (LARGE, strided)]:
        rows = terms(device, 3, count)
        xs = [copy(torch.zeros_like(row)) for row in rows[0]]
        peers = zip(rows[rank], (after, before, rank), strict=True)
        sends = [dist.P2POp(dist.isend, copy(row), peer) for row, peer in peers]
        peers = zip(xs, (before, after, rank), strict=True)
        receives = [dist.P2POp(dist.irecv, x, peer) for x, peer in peers]
        for work in dist.batch_isend_irecv(sends + receives):
            work.wait()
        same(xs, [rows[before, 0], rows[after, 1], rows[rank, 2]])
        dist.send(rows[rank, 2], after)
        dist.recv(xs[0], before)
        same(xs[0], rows[before, 2])


def messages_with_tags(device):
    rank, size = place()
    for dtype in DTYPES:
        rows = terms(device, 3, LARGE if dtype == torch.float32 else 5, dtype=dtype)
        if rank > 0:
            for tag, row in enumerate(rows[rank]):
                dist.send(row, 0, tag=tag)
        else:
            x = torch.zeros_like(rows[0, 0])
            for tag in (2, 1):
                for source in range(1, size):
                    dist.recv(x, source, tag=tag)
                    same(x, rows[source, tag])
            for _ in range(1, size):
                source = dist.recv(x)
                same(x, rows[source, 0])
        dist.barrier()


def refusals(device):
    """After each of them the group goes on."""
    rank, size = place()
    x = torch.ones(2 * size, device=device)
    calls = {
        "disagree": lambda: dist.all_reduce(x[rank:]),
        "disagree.*max": lambda: dist.all_reduce(x, ReduceOp.MAX if rank else ReduceOp.SUM),
        "disagree.*broadcast": lambda: dist.broadcast(x, 0) if rank else dist.barrier(),
        "disagree.*sends": lambda: dist.gather(x, [x] * size, rank),
        "root": lambda: dist.broadcast(x, group_src=size),
        "root is": lambda: dist.scatter(x, group_src=size),
        "one for each": lambda: dist.all_gather([x.clone()] * (size + rank), x),
        "cannot be split": lambda: dist.all_to_all_single(x.clone(), x, [2 + rank] * size),
        "to_dense": lambda: dist.all_reduce(x.to_sparse() if rank else x),
        "PREMUL_SUM": lambda: dist.all_reduce(x.int(), dist._make_nccl_premul_sum(0.5)),
        "the ranks are 0 to": lambda: dist.send(x, group_dst=size),
    }
    freed, peer = x.clone(), (rank + 1) % size
    freed.untyped_storage().resize_(0)
    calls |= {
        "send: .*freed": lambda: dist.send(freed, peer),
        "recv: .*freed": lambda: dist.recv(freed, peer),
        "send: .*cannot be exported": lambda: dist.send(x.view(torch.bits8), peer),
    }
    for pattern, call in calls.items():
        with pytest.raises(dist.DistBackendError, match=pattern) as caught:
            call()
        assert isinstance(caught.value, tb.Error)
    if rank == 0:
        dist.send(x, 1)
    elif rank == 1:
        with pytest.raises(tb.InvalidArgument, match=f"rank 0 sent {2 * size} of torch.float32"):
            dist.recv(x[1:], 0)
    dist.all_reduce(x)
    same(x, torch.full_like(x, size))


def side_streams(device):
    """Each stream is busy for some milliseconds before it writes what the call needs."""
    rank, size = place()
    rows = terms(device, LARGE)
    torch.cuda.synchronize()

    def late(row):
        x = strided(torch.zeros_like(row))
        torch.cuda._sleep(50_000_000)
        return x.copy_(row)

    for finish in (lambda work: work.wait(), lambda work: work.get_future().wait()):
        with torch.cuda.stream(torch.cuda.Stream()):
            work = dist.all_reduce(x := late(rows[rank]), async_op=True)
        finish(work)
        same(x, total(rows))
        with torch.cuda.stream(torch.cuda.Stream()):
            sent = dist.isend(late(rows[rank]), (rank + 1) % size)
            work = dist.irecv(x := late(rows[rank]), (rank - 1) % size)
        finish(work)
        same(x, rows[rank - 1])
        sent.wait()

    def gather(source):
        return dist.all_gather_into_tensor(x, source, async_op=True)

    def send(source):
        dist.isend(source, (rank + 1) % size)  # Its Work would keep the source.

    # The caller drops a source that another stream allocated, and that stream allocates again.
    for call, copy in [(gather, torch.clone), (gather, strided), (send, strided)]:
        x, source = torch.zeros_like(rows), copy(rows[rank])
        nbytes = source.untyped_storage().nbytes()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)
            work = call(source)
        del source
        others = [torch.full([nbytes], 9, dtype=torch.uint8, device=device) for _ in range(16)]
        if call is send:
            dist.recv(x[0], (rank - 1) % size)
            same(x[0], rows[rank - 1])
        else:
            work.wait()
            same(x, rows)
        del others
