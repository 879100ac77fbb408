"""The back end of torch.distributed. Only the ranks import PyTorch."""

import importlib
import importlib.util
import os
import pickle
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

import tensorbus as tb
from support_groups import Ranks, stall

pytest_plugins = ["spawning"]
pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")

CHECKS = [
    "reductions",
    "movements",
    "uneven_blocks",
    "every_op",
    "unusual_tensors",
    "overlapping_tensors",
    "objects",
    "functional_and_coalesced",
    "results_of_functional_collectives",
    "futures_and_threads",
    "subgroups",
    "messages_in_a_ring",
    "messages_with_tags",
    "refusals",
]
COMPILED = ["compiled_calls", "compiled_training"]


def load(me):
    me.collectives = importlib.import_module("support_torch_collectives")
    me.training = importlib.import_module("support_torch_training")
    me.torch, me.dist = me.collectives.torch, me.collectives.dist


def check(me, name, device="cpu"):
    if device != "cpu":
        me.torch.cuda.set_device(device)
    return (getattr(me.collectives, name, None) or getattr(me.training, name))(device)


def initialise(ranks, path, seconds=50, backend="tensorbus"):
    def start(me, rank, size):
        me.rank = rank
        me.collectives.start(path, rank, size, seconds, backend)

    for rank, child in enumerate(ranks):
        child.start(start, rank, len(ranks))
    ranks.results()
    return ranks


@pytest.fixture(scope="module")
def warm_parent(torch_parent):
    """Stands in for the one that `processes` usually forks."""
    torch_parent.run(load)
    return torch_parent


@pytest.fixture
def job(processes, tmp_path):
    return lambda size=2, **options: initialise(processes(size), tmp_path / "store", **options)


def raises(child, kind, pattern):
    name, text = child.result()
    assert name == kind.__name__ and pattern in text, text


def catching(function):
    """Gives a name and a text, since the error itself would make this process import PyTorch."""

    def call(me):
        with pytest.raises(me.dist.DistBackendError) as caught:
            function(me)
        assert isinstance(pickle.loads(pickle.dumps(caught.value)), tb.Error)
        return type(caught.value).__name__, str(caught.value)

    return call


@pytest.mark.parametrize("size", [2, pytest.param(4, marks=pytest.mark.full)])
def test_calls_give_what_each_rank_works_out_alone(job, size):
    ranks = job(size)
    for name in CHECKS:
        ranks.run(check, name)


def test_dtensors_change_their_placements(job):
    job().run(check, "dtensors")


def test_ddp_and_fsdp_give_gloos_losses(job, tmp_path):
    ranks = job()
    ours = ranks.run(check, "training")
    ranks.run(lambda me: me.dist.destroy_process_group())
    assert initialise(ranks, tmp_path / "gloo", backend="gloo").run(check, "training") == ours


@pytest.mark.full
@pytest.mark.parametrize("name", COMPILED)
def test_compiled_programs_give_the_same_results(job, name):
    job().run(check, name)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "names",
    [
        pytest.param([*CHECKS, "side_streams"], id="calls"),
        pytest.param(["training", "dtensors"], id="training"),
        pytest.param(COMPILED, id="compiled", marks=pytest.mark.full),
    ],
)
def test_two_ranks_share_a_gpu(spawn, tmp_path, names):
    ranks = Ranks([spawn(), spawn()])
    ranks.run(load)
    initialise(ranks, tmp_path / "store")
    for name in names:
        ranks.run(check, name, "cuda:0")
    ranks.run(lambda me: me.dist.destroy_process_group())


@pytest.mark.full
@pytest.mark.parametrize(
    ("where", "size"), [("cpu", 4), pytest.param("cuda:0", 2, marks=pytest.mark.gpu)]
)
def test_ddp_fsdp_and_dtensor_run_under_torchrun(bus_dir, where, size):
    program = Path(__file__).with_name("support_torch_training.py")
    options = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={size}"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, program, where]
    done = subprocess.run(command, capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("passed") == 2 * size


def test_a_store_serves_one_group_after_another(processes, tmp_path):
    def repeat(me, rank):
        store = me.dist.FileStore(os.fspath(tmp_path / "store"), 2)
        for _ in range(5):
            me.dist.init_process_group("tensorbus", store=store, rank=rank, world_size=2)
            me.dist.all_reduce(x := me.torch.ones(1), group=me.dist.new_group())
            assert x.item() == 2
            me.dist.destroy_process_group()

    ranks = processes(2)
    for rank, child in enumerate(ranks):
        child.start(repeat, rank)
    ranks.results()


def test_an_asynchronous_collective_returns_before_the_others_call(job):
    def begin(me):
        me.work = me.dist.all_reduce(me.torch.ones(1), async_op=True)
        return me.work.is_completed()

    ranks = job()
    assert ranks[0].run(begin) is False
    ranks[0].start(catching(lambda me: me.work.wait(timedelta(milliseconds=10))))
    raises(ranks[0], tb.Timeout, "the collective goes on")
    ranks[1].run(begin)
    assert ranks.run(lambda me: (me.work.result()[0].item(), me.work.is_completed())) == [
        (2, True),
        (2, True),
    ]


def test_a_caller_may_reuse_the_lists_and_options_of_a_queued_collective(job):
    def begin(me):
        torch, dist = me.torch, me.dist
        dist.barrier(async_op=True)
        me.found = [torch.zeros(4), torch.zeros(1), torch.ones(1), torch.zeros(1), torch.zeros(1)]
        splits, blocks = [3, 1] if me.rank else [1, 3], [torch.ones(1)] * 2
        summed, gathered, opts = me.found[2:3], me.found[3:], dist.AllreduceOptions()
        source = torch.arange(4.0) + 10 * me.rank
        dist.all_to_all_single(me.found[0], source, splits, splits, async_op=True)
        dist.reduce_scatter(me.found[1], blocks, async_op=True)
        me.work = dist.group.WORLD.allreduce(summed, opts)
        dist.all_gather(gathered, source[1:2], async_op=True)
        splits[:], opts.reduceOp = [2, 2], dist.ReduceOp.MAX
        for tensors in (blocks, summed, gathered):
            tensors[:] = [torch.zeros(1) for _ in tensors]

    def finish(me):
        me.dist.barrier()
        return me.torch.cat(me.found + me.work.result()).tolist()

    ranks = job()
    for child in ranks:  # One after the other, so that rank 0's calls cannot have begun.
        child.run(begin)
    assert ranks.run(finish) == [[0, 10, 11, 12, 2, 2, 1, 11, 2], [1, 2, 3, 13, 2, 2, 1, 11, 2]]


LATER_CALLS = {
    "work": (lambda me, x: me.dist.all_reduce(x, async_op=True), lambda work: work.result()),
    "future": (
        lambda me, x: me.dist.all_reduce(x, async_op=True),
        lambda work: work.get_future().wait(),
    ),
    "message": (
        lambda me, x: me.dist.isend(x * 2, 0) if me.rank else me.dist.irecv(x, 1),
        lambda work: work.result(),
    ),
}


@pytest.mark.parametrize("kind", LATER_CALLS)
def test_a_callback_may_wait_for_a_later_call(job, kind):
    call, wait = LATER_CALLS[kind]

    def begin(me):
        first, second = (call(me, me.torch.ones(1)) for _ in range(2))
        me.future = first.get_future().then(lambda _: wait(second)[0].item())

    ranks = job(seconds=10)
    for child in ranks:  # One after the other, so that rank 0's callback runs in the background.
        child.run(begin)
    assert ranks.run(lambda me: me.future.wait()) == [2, 2]


WAITS = {
    "all_reduce": lambda me: me.dist.all_reduce(me.torch.ones(1)),
    "async": lambda me: me.dist.barrier(async_op=True).wait(),
    "recv": lambda me: me.dist.recv(me.torch.ones(1), 1),
    "any_source": lambda me: me.dist.recv(me.torch.ones(1)),
    "send": lambda me: me.dist.send(me.torch.ones(1 << 20), 1),
}


@pytest.mark.parametrize("ending", ["killed", pytest.param("leaves", marks=pytest.mark.full)])
@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_for_a_rank_that_ends_raises(job, wait, ending):
    ranks = job()
    stall(ranks[0], catching(WAITS[wait]))
    if ending == "killed":
        ranks[1].kill()
    else:
        ranks[1].run(lambda me: me.dist.destroy_process_group())
    raises(ranks[0], tb.PeerDied, "rank 1")


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_ends_with_the_groups_timeout(job, wait):
    ranks = job()
    ranks[0].run(lambda me: me.dist.group.WORLD.set_timeout(timedelta(milliseconds=50)))
    ranks[0].start(catching(WAITS[wait]))
    raises(ranks[0], tb.Timeout, "rank")


def test_a_join_ends_with_the_timeout_and_names_the_missing_rank(processes, tmp_path):
    (alone,) = processes(1)
    alone.start(catching(lambda me: me.collectives.start(tmp_path / "store", 0, 2, 0.1)))
    raises(alone, tb.Timeout, "rank 1")


def test_a_receive_notices_that_its_source_has_left_while_others_stay(job):
    ranks = job(3)
    stall(ranks[0], catching(WAITS["recv"]))
    ranks[1].run(lambda me: me.dist.destroy_process_group())
    raises(ranks[0], tb.PeerDied, "rank 1")


def test_a_send_that_was_held_up_fails_nothing_when_its_receiver_then_leaves(job):
    def receive_and_leave(me):
        me.dist.recv(me.torch.ones(1 << 20), 0)
        me.dist.destroy_process_group()

    def check_group(me):
        me.dist.group.WORLD._mailbox.reader.drain()
        me.dist.group.WORLD._group.check()

    ranks = job()
    ranks[0].start(WAITS["send"])
    # Its early message goes only once rank 0 is taking messages.
    ranks[1].run(lambda me: me.dist.send(me.torch.ones(1 << 20), 0))
    ranks[1].run(receive_and_leave)
    ranks[0].result()
    ranks[0].run(check_group)


def test_ddps_backward_pass_raises_when_a_rank_is_killed(job):
    def learn(me):
        with pytest.raises(RuntimeError, match="PeerDied.*rank 1"):
            me.model(me.torch.ones(9)).sum().backward()

    ranks = job()
    ranks.run(lambda me: setattr(me, "model", me.training.ddp("cpu")))
    ranks[1].kill()
    ranks[0].run(learn)


@pytest.mark.full
def test_a_message_that_nobody_waited_for_outlives_its_senders_exit(job):
    def post(me):
        me.dist.irecv(me.torch.ones(1), 1)
        me.dist.isend(me.torch.tensor([7.0]), 1)

    def take(me):
        me.dist.recv(x := me.torch.zeros(1), 0)
        return x.item()

    ranks = job()
    ranks[0].run(post)
    ranks[0].exit()
    assert ranks[1].run(take) == 7
