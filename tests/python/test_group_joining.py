"""Joining a group by name, by a unique id, and under each launcher."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorbus as tb
from probes import descriptors, eventually, kill_keeper, stopped
from support_groups import Ranks, await_sleep, fails, join

pytest_plugins = ["spawning"]

PROGRAM = """
import array, os, tensorbus as tb
for _ in range(2):
    with tb.init() as group:
        total = array.array("q", [10**group.rank])
        group.all_reduce(total)
os.write(1, f"{group.rank}/{group.size}:{total[0]} ".encode())
"""


def start_hosting(child, bus_dir, rank, size):
    """The first rank to come admits the others."""
    join(child, rank, size)
    eventually(lambda: list(bus_dir.glob("group-*")))


def start_visiting(child, rank, size):
    """Returns once it has the group's memory."""
    before = len(descriptors(child.pid))
    join(child, rank, size)
    eventually(lambda: len(descriptors(child.pid)) >= before + 4)
    await_sleep(child)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_ranks_join_by_name(ranks, size):
    group = ranks(size)
    described = group.run(lambda me: (me.group.name, me.group.rank, me.group.size))
    assert described == [("job", rank, size) for rank in range(size)]
    group.check_working()


@pytest.mark.parametrize("carrier", [bytes, bytearray, lambda id: np.frombuffer(id, np.uint8)])
def test_ranks_join_by_an_id_that_one_of_them_made(processes, carrier):
    children = processes(3)
    unique = children[1].run(lambda me: tb.unique_id())
    assert type(unique) is bytes and unique != children[2].run(lambda me: tb.unique_id())
    children.join(carrier(unique)).check_working()


def test_threads_are_ranks_since_waits_release_the_gil(bus):
    def add(rank):
        with bus.join("job", rank, 3, timeout=30) as group:
            value = np.full(100_000, rank + 1)
            group.all_reduce(value, timeout=30)
            return set(value.tolist())

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(add, range(3))) == [{6}] * 3


def test_a_process_is_in_many_groups_at_once(processes):
    def use_all(me, rank):
        groups = [me.bus.join(f"job {index}", (rank + index) % 3, 3) for index in range(12)]
        values = np.full((12, 1), rank)
        for group, value in reversed(list(zip(groups, values, strict=True))):
            group.broadcast(value, root=0)
        return values.ravel().tolist()

    children = processes(3)
    for rank, child in enumerate(children):
        child.start(use_all, rank)
    assert children.results() == [[-index % 3 for index in range(12)]] * 3


def test_ranks_leave_and_join_again_at_their_own_pace_and_keep_nothing(ranks):
    def rejoin(me, times):
        for turn in range(times):
            me.group.close()
            me.group = me.bus.join("job", (me.rank + turn) % 3, 3)
            value = np.array([turn])
            me.group.all_reduce(value)
            assert value == 3 * turn
        return len(descriptors()), len(os.listdir("/proc/self/task"))

    group = ranks(3)
    before = group.run(rejoin, 2)
    for now, then in zip(group.run(rejoin, 30), before, strict=True):
        # A rank may lack the claim that its last holder was slow to drop, and an ended thread may
        # still be listed.
        assert now[0] <= then[0] + 1 and now[1] <= then[1] + 1


def test_with_closes_and_tensors_outlive_the_group(bus):
    with bus.join("job", 0, 1) as group:
        assert repr(group) == "<tensorbus.Group 'job', rank 0 of 1>"
        kept = np.asarray(group.empty(1000, "int32"))
        kept[:] = 7
    with pytest.raises(tb.Closed, match='barrier "job": this rank has left'):
        group.barrier()
    group.close()
    del group
    assert (kept == 7).all()


def test_a_group_refuses_to_be_pickled_or_constructed(bus):
    with bus.join("job", 0, 1) as group:
        for handle in group, group.context():
            with pytest.raises(tb.Unsupported, match="cannot be pickled.*join in each process"):
                pickle.dumps(handle)
            with pytest.raises(tb.InvalidArgument, match="is made by"):
                type(handle)("job")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("job", 2, 2), "rank 2 is out of range"),
        (("job", -1, 2), "rank -1 is out of range"),
        (("job", 0, 0), "its size is 0"),
        (("job", 0, 2**31 - 1), "its size is"),
        (("job", "0", 1), "rank must be an integer"),
        (("job", 0, 1, -1), "timeout must be"),
        (("", 0, 1), "name"),
        ((7, 0, 1), "a str, or the bytes of a unique_id"),
        ((b"job", 0, 1), "has 128 bytes, not 3.*as a str"),
        ((bytes(128), 0, 1), "not a unique id"),
    ],
)
def test_a_join_with_wrong_arguments_is_refused(bus, arguments, message):
    with pytest.raises(tb.InvalidArgument, match=message):
        bus.join(*arguments)


def test_a_join_that_times_out_names_who_is_missing(bus, bus_dir, processes):
    (first,) = processes(1)
    with pytest.raises(tb.Timeout, match='join "job": of 2 ranks, rank 0 is missing'):
        bus.join("job", 1, 2, timeout=0)
    start_hosting(first, bus_dir, 2, 4)
    with pytest.raises(tb.Timeout, match=r"ranks \[1, 3\] are missing"):
        bus.join("job", 0, 4, timeout=0.5)


def test_a_duplicate_rank_or_another_size_is_refused_and_the_others_go_on(bus, bus_dir, processes):
    children = processes(3)
    start_hosting(children[0], bus_dir, 0, 3)
    start_visiting(children[1], 1, 3)
    for rank in 0, 1:
        with pytest.raises(tb.AlreadyExists, match=f"rank {rank} has already joined"):
            bus.join("job", rank, 3)
    with pytest.raises(tb.InvalidArgument, match="rank 0 gave its size as 3, and rank 2 as 4"):
        bus.join("job", 2, 4)
    join(children[2], 2, 3)
    children.results()
    with pytest.raises(tb.AlreadyExists, match="all 3 ranks are still in the group"):
        bus.join("job", 1, 3)
    children.check_working()


@pytest.mark.parametrize("victim", [0, 1], ids=["host", "guest"])
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_a_rank_that_goes_while_joining_can_be_replaced(bus_dir, processes, victim, ending):
    *first, last, spare = processes(4)
    start_hosting(first[0], bus_dir, 0, 3)
    start_visiting(first[1], 1, 3)
    if ending == signal.SIGKILL:
        first[victim].kill()
    else:
        os.kill(first[victim].pid, ending)
        fails(first[victim], KeyboardInterrupt, None)
    first[victim] = spare
    join(last, 2, 3)
    join(spare, victim, 3)
    group = Ranks([*first, last])
    group.results()
    group.check_working()


def test_a_join_names_the_host_that_died_in_it(bus_dir, processes):
    host, guest = processes(2)
    start_hosting(host, bus_dir, 0, 3)
    before = len(descriptors(guest.pid))
    join(guest, 1, 3, timeout=0.5)
    eventually(lambda: guest.answered() or len(descriptors(guest.pid)) > before)
    host.kill()
    fails(guest, tb.Timeout, r"(rank 2 is|ranks \[0, 2\] are) missing")


def test_a_join_times_out_although_its_host_is_stopped(bus, bus_dir, processes):
    (host,) = processes(1)
    start_hosting(host, bus_dir, 0, 2)
    with stopped(host.pid), pytest.raises(tb.Timeout, match="rank 0"):
        bus.join("job", 1, 2, timeout=0.05)
    with bus.join("job", 1, 2):
        host.result()


def test_a_group_needs_no_keeper(bus_dir, processes):
    children = processes(2)
    kill_keeper(bus_dir)
    children.join().check_working()
    tb.stop(bus_dir)
    assert children.run(lambda me: me.group.split(0).empty(5, "int8").shape) == [(5,)] * 2
    children[1].kill()
    children[0].start(lambda me: me.group.barrier())
    fails(children[0], tb.PeerDied, "rank 1 of the group died")


def test_init_with_no_launcher_gives_the_remedy(bus_dir):
    with pytest.raises(tb.InvalidArgument, match="no launcher.*tensorbus run -n N"):
        tb.init()


def test_init_tells_two_steps_of_srun_apart_and_starts_no_keeper(bus_dir, processes):
    def init(me, step, rank):
        variables = {"JOB_ID": 81, "STEP_ID": step, "PROCID": rank}
        variables |= {"STEP_NUM_TASKS": 2, "STEP_NUM_NODES": 1}
        os.environ.update({f"SLURM_{name}": str(value) for name, value in variables.items()})
        me.group, steps = tb.init(bus_dir), np.zeros(2, int)
        me.group.all_gather(steps, np.array(step))
        return me.group.rank, steps.tolist()

    children = processes(4, connect=False)
    for index, child in enumerate(children):
        child.start(init, index % 2, index // 2)
    assert children.results() == [(0, [0, 0]), (0, [1, 1]), (1, [0, 0]), (1, [1, 1])]
    assert not (bus_dir / "keeper.pid").exists()


def launch(*launcher):
    command = [*launcher, sys.executable, "-c", PROGRAM]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 0, ended.stderr
    assert sorted(ended.stdout.split()) == ["0/3:111", "1/3:111", "2/3:111"]


def test_init_under_tensorbus_run(bus_dir, command):
    launch(command, "run", "-n", "3")


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI's mpirun")
def test_init_under_mpirun(bus_dir):
    launch("mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "3")


@pytest.mark.full
def test_init_under_torchrun(bus_dir):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python"]
    launch(*torchrun, "--local-addr=127.0.0.1", "--nproc-per-node=3")
