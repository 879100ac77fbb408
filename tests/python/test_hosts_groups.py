"""Groups on two hosts. The C++ tests of groups and reshard also run across two, over loopback."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorbus as tb
from probes import descriptors, eventually, state, stopped
from support import PATIENCE, on_device, random_bytes, to_numpy
from support_groups import Ranks, begin, fails, stall
from support_remote import needs_namespaces

pytest_plugins = ["spawning"]

MEBIBYTE = 1 << 20


def place(children, hosts):
    """Puts the first half on the first host."""
    for rank, child in enumerate(children):
        host = hosts[2 * rank // len(children)]
        child.run(lambda me, host: host.enter(), host)
        child.run(lambda me, rank: setattr(me, "rank", rank), rank)
    return children


def join(me, key, size, timeout=60):
    me.group = me.bus.join(key, me.rank, size, timeout)


def new_id(child, host):
    return child.run(lambda me, address: tb.unique_id(address), host.address)


@pytest.fixture
def spread(hosts, processes):
    def start(size=4):
        children = place(processes(size, connect=False), hosts)
        children.run(join, new_id(children[0], hosts[0]), size)
        return children

    return start


def crossing(hosts, ranks, function):
    """Runs it, and gives the bytes that each host sent meanwhile."""
    if hosts[0].holder is None:
        ranks.run(function)
        pytest.skip("the results are right, but only network namespaces count the bytes")
    before = [host.bytes_sent() for host in hosts]
    ranks.run(function)
    return [host.bytes_sent() - then for host, then in zip(hosts, before, strict=True)]


def all_reduce(me):
    terms = [np.random.default_rng(rank).random(2 * MEBIBYTE, np.float32) for rank in range(4)]
    total = terms[me.rank].copy()
    me.group.all_reduce(total)
    assert total.tobytes() == (terms[0] + terms[1] + terms[2] + terms[3]).tobytes()


def broadcast(me):
    values = random_bytes(8 * MEBIBYTE, me.rank)
    me.group.broadcast(values, 1)
    assert values.tobytes() == random_bytes(8 * MEBIBYTE, 1).tobytes()


def all_gather(me):
    parts = [random_bytes(4 * MEBIBYTE, rank) for rank in range(4)]
    whole = np.zeros(16 * MEBIBYTE, np.uint8)
    me.group.all_gather(whole, parts[me.rank])
    assert whole.tobytes() == b"".join(parts)


def all_to_all(me):
    blocks = [random_bytes(8 * MEBIBYTE, rank).reshape(4, -1) for rank in range(4)]
    got = np.zeros_like(blocks[0])
    me.group.all_to_all(got, blocks[me.rank])
    assert got.tobytes() == b"".join(theirs[me.rank] for theirs in blocks)


def replicate(me):
    whole = random_bytes(16 * MEBIBYTE).reshape(4096, -1)
    mesh = tb.Mesh([0, 1, 2, 3])
    rows = np.split(whole, 4)[me.rank]
    piece = tb.Sharded(rows, whole.shape, tb.Layout(mesh, [tb.Shard(0)]), me.rank)
    got = tb.reshard(me.group, piece, tb.Layout(mesh, [tb.Replicate()])).local
    assert np.asarray(got).tobytes() == whole.tobytes()


@pytest.mark.parametrize(
    ("collective", "mebibytes"),
    [
        (all_reduce, [8, 8]),
        (broadcast, [8, 0]),
        (all_gather, [8, 8]),
        (all_to_all, [8, 8]),
        (replicate, [8, 8]),
    ],
)
def test_each_byte_crosses_once(hosts, spread, collective, mebibytes):
    for sent, needed in zip(crossing(hosts, spread(), collective), mebibytes, strict=True):
        assert needed <= sent / MEBIBYTE < 1.1 * needed + 0.3


def test_neighbours_keep_their_shared_memory(hosts, spread):
    def use_own_host(me):
        neighbour = me.rank ^ 1
        assert [rank for rank in range(4) if me.group.is_local(rank)] == sorted(
            [me.rank, neighbour]
        )
        x = me.group.empty(8 * MEBIBYTE, "uint8")
        np.asarray(me.group.peer(x, neighbour))[:] = me.rank
        team = me.group.split(me.rank // 2)
        team.all_reduce(x)
        assert set(np.unique(x)) == {me.rank + neighbour}
        with pytest.raises(tb.Unsupported, match="is on another host"):
            me.group.peer(x, me.rank ^ 2)
        with pytest.raises(tb.Unsupported, match="a kernel cannot reach"):
            me.group.kernel_handle("sim:0")

    assert max(crossing(hosts, spread(), use_own_host)) < MEBIBYTE


def test_a_rank_is_served_while_it_makes_no_call(spread, device):
    def prepare(me, device):
        me.words = me.group.empty(2, "int64", device=device)
        me.whole = tb.empty((1024, 1536), "uint8", device=device)
        me.alias = me.group.register_buffer(me.whole[100:])
        tb.copy(me.words, np.zeros(2, np.int64))
        tb.copy(me.whole, np.zeros((1024, 1536), np.uint8))
        me.group.barrier()

    def reach(me, device):
        sent = random_bytes(900 * 768).reshape(900, 768)
        columns = me.alias[24:, ::2]
        me.group.put_signal(columns, on_device(sent, device), me.words[:1], 7, 1, blocking=False)
        me.group.quiet()
        assert [me.group.atomic(me.words[1:], "add", 5, 1) for _ in range(2)] == [0, 5]
        back = tb.empty(sent.shape, "uint8", device=device)
        me.group.get(back, columns, 1)
        assert to_numpy(back).tobytes() == sent.tobytes()

    def check(me):
        expected = np.zeros((1024, 1536), np.uint8)
        expected[124:, ::2] = random_bytes(900 * 768).reshape(900, 768)
        assert to_numpy(me.whole).tobytes() == expected.tobytes()
        return to_numpy(me.words).tolist()

    ranks = spread(2)
    ranks.run(prepare, device)
    ranks[0].run(reach, device)
    assert ranks[1].run(check) == [7, 10]


def test_collectives_and_messages_take_device_tensors(spread, accelerator):
    def work(me, device):
        terms = [np.random.default_rng(rank).random(200_001, np.float32) for rank in range(4)]
        total = on_device(terms[me.rank], device)
        gathered = tb.empty((4, 200_001), "float32", device=device)
        me.group.all_gather(gathered, total)
        assert to_numpy(gathered).tobytes() == b"".join(terms)
        got = tb.empty(200_001, "float32", device=device)
        me.group.send_receive(total, (me.rank + 1) % 4, got, (me.rank - 1) % 4)
        assert to_numpy(got).tobytes() == terms[me.rank - 1].tobytes()
        me.group.reduce_scatter(got, gathered, op="max")
        assert to_numpy(got).tobytes() == terms[me.rank].tobytes()
        me.group.all_reduce(total)
        assert to_numpy(total).tobytes() == (terms[0] + terms[1] + terms[2] + terms[3]).tobytes()

    spread().run(work, accelerator)


@pytest.mark.parametrize("size", [2, 4])
def test_a_killed_rank_fails_every_host_and_the_survivors_join_again(hosts, spread, size):
    ranks = spread(size)
    survivors = Ranks(ranks[:-1])
    for child in survivors:
        stall(child, lambda me: me.group.barrier())
    ranks[-1].kill()
    for child in survivors:
        fails(child, tb.PeerDied, f"rank {size - 1} of the group died")
    assert survivors.run(lambda me: me.group.lost_ranks()) == [[size - 1]] * (size - 1)
    survivors.run(join, survivors[0].run(lambda me: me.group.unique_id()), size - 1)
    survivors.check_working()


def own_sockets():
    def is_socket(number):
        return os.path.realpath(f"/proc/self/fd/{number}").rpartition("/")[2].startswith("socket:")

    return [int(number) for number in os.listdir("/proc/self/fd") if is_socket(number)]


def share_sockets_with_a_sleeper(me):
    copies = [(os.POSIX_SPAWN_DUP2, number, 500 + number) for number in own_sockets()]
    return os.posix_spawnp("sleep", ["sleep", "300"], os.environ, file_actions=copies)


def test_the_first_rank_of_a_host_has_sockets_that_do_not_wait_for_its_memory(spread):
    def tables_of_lifelines(child):
        threads = Path(f"/proc/{child.pid}/task").iterdir()
        lifelines = [each for each in threads if (each / "comm").read_text() == "tb-lifeline\n"]
        return [descriptors(f"{child.pid}/task/{each.name}") for each in lifelines]

    ranks = spread(4)
    assert [len(tables_of_lifelines(child)) for child in ranks] == [2, 0, 2, 0]
    if tuple(map(int, os.uname().release.split(".")[:2])) < (5, 9):
        pytest.skip("before Linux 5.9 a thread cannot have its own table")
    for (socket_alone,) in tables_of_lifelines(ranks[2]):
        assert socket_alone.startswith("socket:")
        assert socket_alone not in descriptors(ranks[2].pid)
    # With the control connections kept open, only the lifelines can tell of the death.
    for child in ranks[:2]:
        stall(child, lambda me: me.group.barrier())
    keeper_of_sockets = ranks[2].run(share_sockets_with_a_sleeper)
    try:
        with stopped(ranks[3].pid):
            ranks[2].kill()
            for child in ranks[:2]:
                fails(child, tb.PeerDied, "rank 2 of the group died")
    finally:
        os.kill(keeper_of_sockets, signal.SIGKILL)


def test_an_abort_and_an_early_exit_are_named_on_the_other_host(spread):
    ranks = spread(2)
    stall(ranks[0], lambda me: me.group.receive(bytearray(1), 1))
    ranks[1].run(lambda me: me.group.abort(9))
    fails(ranks[0], tb.PeerDied, "rank 1 of the group aborted with status 9")

    ranks.run(join, ranks[0].run(lambda me: me.group.unique_id()), 2)
    ranks[1].run(lambda me: me.group.send(b"last words", 0))
    ranks[1].run(lambda me: me.group.close())
    assert ranks[0].run(lambda me: (me.group.receive(b := bytearray(10), 1), b)[1]) == b"last words"
    ranks[0].start(lambda me: me.group.barrier())
    fails(ranks[0], tb.PeerDied, "rank 1 of the group left")


@pytest.mark.parametrize(
    ("timeout", "kind", "cause"),
    [
        (0.2, tb.Timeout, "timed out waiting"),
        pytest.param(None, tb.PeerDied, "is cut", marks=pytest.mark.full),
    ],
)
def test_a_cut_link_ends_a_wait(hosts, spread, timeout, kind, cause):
    needs_namespaces(hosts)
    ranks = spread(2)
    hosts[1].cut()
    ranks[0].start(lambda me, timeout: me.group.barrier(timeout=timeout), timeout)
    fails(ranks[0], kind, cause)


def send_a_byte_on_each_connection(me, address):
    sent = 0
    for number in own_sockets():
        with socket.socket(fileno=os.dup(number)) as copy, contextlib.suppress(OSError):
            if copy.family == socket.AF_INET and copy.getpeername()[0] == address:
                sent += copy.send(b"?")
    return sent


@pytest.mark.full
def test_a_link_cut_with_bytes_unacknowledged_ends_a_wait(hosts, spread):
    """Linux sends no keep-alive on such a connection, and retransmits for 15 minutes."""
    needs_namespaces(hosts)
    ranks = spread(2)
    hosts[1].cut()
    assert ranks[0].run(send_a_byte_on_each_connection, hosts[1].address) > 0
    ranks[0].start(lambda me: me.group.barrier(timeout=None))
    fails(ranks[0], tb.PeerDied, "is cut")


@pytest.mark.full
def test_a_rank_that_is_only_stopped_is_not_taken_for_cut_off(spread):
    ranks = spread(2)
    with stopped(ranks[1].pid):
        ranks[0].start(lambda me: me.group.barrier(timeout=25))
        fails(ranks[0], tb.Timeout, "timed out waiting")


def test_a_join_names_who_is_missing_and_refuses_who_does_not_fit(hosts, processes):
    ranks = place(processes(4, connect=False), hosts)
    key = new_id(ranks[0], hosts[0])
    # A short timeout may pass while UCX is still loading.
    for timeout in 0.3, 3, 30:
        with pytest.raises(tb.Timeout) as late:
            ranks[3].run(join, key, 4, timeout)
        if "connect to" not in str(late.value):
            break
    assert "ranks [0, 1, 2] are missing" in str(late.value)
    # The secret is the last of the id's bytes that are not zeros.
    at = len(key.rstrip(b"\0")) - 1
    ranks[2].start(join, key[:at] + bytes([key[at] ^ 1]) + key[at + 1 :], 4)
    fails(ranks[2], tb.PermissionDenied, "another secret")
    for child in ranks:
        begin(child, join, key, 4)
    ranks.results()
    ranks.check_working()


@pytest.mark.parametrize(("size", "victim"), [(2, 0), (2, 1), (4, 0), (4, 1), (4, 2), (4, 3)])
def test_a_rank_that_dies_before_its_links_are_made_fails_the_join(hosts, processes, size, victim):
    ranks = place(processes(size, connect=False), hosts)
    other_host = hosts[1 - 2 * victim // size]
    key = new_id(ranks[size - 1 - victim], other_host)

    def has_enrolled():
        """It listens just before it enrols, and then sleeps."""
        owned = descriptors(ranks[victim].pid)
        rows = map(str.split, Path(f"/proc/{ranks[victim].pid}/net/tcp").read_text().splitlines())
        listens = any(row[3] == "0A" and f"socket:[{row[9]}]" in owned for row in rows)
        return listens and state(ranks[victim].pid) == "S"

    ranks[victim].start(join, key, size)
    eventually(has_enrolled)
    survivors = [child for child in ranks if child is not ranks[victim]]
    with stopped(ranks[victim].pid):
        for child in survivors:
            child.start(join, key, size, 3600)
        # The other host's ranks post their notices once they have the roll.
        eventually((other_host.bus / "groups").exists)
        ranks[victim].kill()
    for child in survivors:
        fails(child, tb.PeerDied, "join")


def test_a_porter_that_declines_and_leaves_hangs_nobody(spread):
    def decline_and_leave(me):
        with pytest.raises(tb.InvalidArgument):
            me.group.broadcast(bytearray(1), 9)
        me.group.close()

    ranks = spread()
    ranks[0].run(decline_and_leave)
    Ranks(ranks[1:]).all_fail(lambda me: me.group.barrier(), tb.Error, "rank 0")


def test_the_memory_of_a_closed_team_is_gone_and_the_group_goes_on(spread):
    def allocate(me):
        me.team = me.group.split(0)
        me.x = me.team.empty(MEBIBYTE // 4, "int64")

    def reach(me):
        me.group.put_signal(me.x, np.zeros(MEBIBYTE // 4, np.int64), me.x[:1], 1, 1, blocking=False)
        with pytest.raises(tb.PeerDied, match="has left the team"):
            me.group.atomic_load(me.x[:1], 1)

    ranks = spread(2)
    ranks.run(allocate)
    ranks[1].run(lambda me: me.team.close())
    ranks[0].run(reach)
    ranks.check_working()


def test_a_long_put_of_packed_elements_is_cut_between_bytes(spread):
    def put(me):
        size = 6 * 400_001
        sent = tb.as_tensor(random_bytes(size // 2, me.rank)).view("float4_e2m1fn")
        x = me.group.empty((6, 400_001), "float4_e2m1fn")
        me.group.put(x, sent.reshape((6, 400_001)), 1 - me.rank)
        me.group.barrier()
        assert x.tobytes() == random_bytes(size // 2, 1 - me.rank).tobytes()

    spread(2).run(put)


def test_a_child_that_is_forked_beside_links_is_told_that_it_can_have_none(hosts, spread):
    forks = Ranks(child.fork() for child in spread(2))
    key = new_id(forks[0], hosts[0])
    forks.all_fail(lambda me: join(me, key, 2), tb.Unsupported, "was forked")


def test_a_rank_of_another_launch_is_turned_away(hosts, processes):
    def start(me, job, rendezvous):
        os.environ.update(TENSORBUS_JOB=job, TENSORBUS_RENDEZVOUS=rendezvous)
        os.environ.update(TENSORBUS_RANK=str(me.rank), TENSORBUS_SIZE="2")
        me.group = tb.init()

    ranks = place(processes(2, connect=False), hosts)
    rendezvous = f"{hosts[0].address}:{free_port()}"
    ranks[0].start(start, "one", rendezvous)
    ranks[1].start(start, "two", rendezvous)
    fails(ranks[1], tb.AlreadyExists, "another launch")
    ranks[1].start(start, "one", rendezvous)
    ranks.results()
    ranks.check_working()


def listening(me):
    """The TCP ports on which this process listens."""
    own = descriptors()
    rows = map(str.split, Path("/proc/thread-self/net/tcp").read_text().splitlines())
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]


def test_nothing_listens_unasked_or_beyond_the_chosen_interface(hosts, spread, processes):
    assert processes(2).join().run(listening) == [[], []]
    ranks = spread(2)
    for host, ports in zip(hosts, ranks.run(listening), strict=True):
        chosen = bytes(map(int, host.address.split(".")))[::-1].hex().upper()
        assert {port.split(":")[0] for port in ports} <= {chosen}
    ranks.run(lambda me: me.group.close())
    assert ranks.run(listening) == [[], []]


def launch(hosts, commands, **environment):
    """Runs each host's commands to their ends. It gives their statuses, and all that they wrote."""
    started = [
        subprocess.Popen(
            [*host.prefix, *map(str, command)],
            env=os.environ | host.environment | environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        for host, own in zip(hosts, commands, strict=True)
        for command in own
    ]
    try:
        output = "".join(process.communicate(timeout=PATIENCE)[0] for process in started)
        return [process.returncode for process in started], output
    finally:
        for process in started:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.communicate()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def run_pes(hosts, command, name, *arguments):
    program = command.parent / f"tensorbus_shmem_{name}"
    if not program.exists():
        pytest.skip("needs a build with TENSORBUS_TESTS")
    commands = [
        [["env", f"TENSORBUS_RANK={rank}", program, *arguments] for rank in own]
        for own in ([0, 1], [2, 3])
    ]
    return launch(
        hosts,
        commands,
        TENSORBUS_JOB="job",
        TENSORBUS_SIZE="4",
        TENSORBUS_ADDRESS=hosts[0].address,
        TENSORBUS_RENDEZVOUS=f"{hosts[0].address}:{free_port()}",
    )


@pytest.mark.parametrize(
    "name",
    [
        "one_sided",
        "collectives",
        "at_exit",
        *(pytest.param(name, marks=pytest.mark.full) for name in ("memory", "threads", "profiled")),
    ],
)
def test_openshmem_programs_run_on_two_hosts(hosts, command, name):
    assert run_pes(hosts, command, name) == ([0] * 4, "")


def test_an_openshmem_job_ends_on_both_hosts(hosts, command):
    statuses, output = run_pes(hosts, command, "endings", "global_exit", "nothing")
    assert (statuses, "tensorbus" in output) == ([7] * 4, False)
    statuses, output = run_pes(hosts, command, "endings", "stack", "barrier")
    assert (statuses, output.count("tensorbus: ")) == ([1] * 4, 1)


@pytest.mark.full
def test_mpirun_starts_a_group_on_two_hosts(hosts, command):
    if not shutil.which("mpirun"):
        pytest.skip("needs mpirun")
    ring = command.parent / "tensorbus_example_ring"
    words = ["mpirun", "--allow-run-as-root", "--oversubscribe"]
    for host in hosts:
        words += ["-n", "2", *host.prefix, "env", f"TENSORBUS_DIR={host.bus}", ring, ":"]
    rendezvous = {"TENSORBUS_RENDEZVOUS": f"{hosts[0].address}:{free_port()}"}
    environment = os.environ | hosts[0].environment | rendezvous
    output = subprocess.check_output(words[:-1], env=environment, text=True, timeout=PATIENCE)
    assert output == "PE 0 got 3, and 4 PEs got 6 in all\n"


TRAINING = """
import torch, torch.distributed as dist, tensorbus.torch
dist.init_process_group("tensorbus")
rank = dist.get_rank()
torch.manual_seed(rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(300, 200, bias=False))
model(torch.full((1, 300), rank + 1.0)).sum().backward()
assert torch.equal(model.module.weight.grad, torch.full((200, 300), 2.5))
odd = dist.new_group([1, 3])
if rank % 2:
    dist.all_reduce(x := torch.tensor([rank]), group=odd)
    assert x.item() == 4
    x = torch.arange(100_000) * rank
    dist.send(x, 3) if rank == 1 else dist.recv(x, 1)
    assert torch.equal(x, torch.arange(100_000))
dist.destroy_process_group()
print("trained")
"""


@pytest.mark.full
def test_torchrun_trains_on_two_hosts(hosts, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "train.py").write_text(TRAINING)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2"]
    torchrun += [f"--master-addr={hosts[0].address}", f"--master-port={free_port()}"]
    commands = [[[*torchrun, f"--node-rank={node}", tmp_path / "train.py"]] for node in (0, 1)]
    statuses, output = launch(hosts, commands, PYTHONPATH=str(Path(tb.__file__).parent.parent))
    assert (statuses, output.count("trained")) == ([0, 0], 4), output
