"""tensorbus run: the ranks' surroundings, their status, signals, and what is left afterwards."""

import contextlib
import json
import os
import pty
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import tensorbus as tb
from probes import is_running, state
from support import PATIENCE, eventually, to_numpy

PASSED_ON = ["INT", "TERM", "HUP", "QUIT", "USR1", "USR2"]

# Prints each signal and who sent it, a whole line at a time, and ends at SIGUSR2.
REPORT_SIGNALS = f"""
import os, signal
awaited = [signal.Signals["SIG" + name] for name in {PASSED_ON}]
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
os.write(1, b"ready\\n")
while True:
    got = signal.sigwaitinfo(awaited)
    sender = "run" if got.si_pid == os.getppid() else "other"
    os.write(1, f"{{signal.Signals(got.si_signo).name}} {{sender}}\\n".encode())
    if got.si_signo == signal.SIGUSR2:
        break
"""

# The shell takes the terminal by opening it, as the leader of a session that has none.
TAKE_TERMINAL = ["sh", "-c", 'exec "$@" <>"$0"']


WITH_PACKAGE = {"PYTHONPATH": str(Path(tb.__file__).parent.parent)}


def shell(script):
    return ["sh", "-c", script]


def python(source):
    return [sys.executable, "-I", "-S", "-c", source]


def has_ended(process):
    return not is_running(process)


class Job(subprocess.Popen):
    def lines(self, count):
        lines = []
        for _ in range(count):
            assert select.select([self.stdout], [], [], PATIENCE)[0], lines
            lines.append(self.stdout.readline().decode().strip())
        return sorted(lines)

    def numbers(self, count):
        return [[int(word) for word in line.split()] for line in self.lines(count)]

    def end(self, given=b""):
        output, errors = self.communicate(given, timeout=PATIENCE)
        return self.returncode, sorted(output.decode().splitlines()), errors.decode()


@pytest.fixture
def start(command, bus_dir):
    with contextlib.ExitStack() as stack:

        def start(*words, prefix=(), **options):
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            words = [*prefix, command, "run", *map(str, words)]
            job = Job(words, **pipes, bufsize=0, start_new_session=True, **options)
            stack.enter_context(job)
            stack.callback(job.kill)
            return job

        yield start


@pytest.fixture
def terminal():
    """The keyboard's side, and the prefix that runs a command on the other."""
    ours, theirs = pty.openpty()
    with open(ours, "wb", buffering=0) as keyboard, open(theirs, "rb"):
        yield keyboard, [*TAKE_TERMINAL, os.ttyname(theirs)]


@pytest.mark.parametrize("count", [["-n", 3], ["-np", 3], ["-n3"], ["-n", 3, "--"]])
def test_each_rank_is_told_its_place(start, count):
    script = "echo $TENSORBUS_RANK $RANK $LOCAL_RANK $TENSORBUS_SIZE $WORLD_SIZE $LOCAL_WORLD_SIZE"
    job = start(*count, *shell(script), env=os.environ | {"RANK": "7", "TENSORBUS_SIZE": "9"})
    assert job.end() == (0, ["0 0 0 3 3 3", "1 1 1 3 3 3", "2 2 2 3 3 3"], "")


def test_each_run_has_a_name_of_its_own_even_within_another(start, command):
    _, names, _ = start("-n", 2, command, "run", "-n", 3, "printenv", "TENSORBUS_JOB").end()
    assert [names.count(name) for name in set(names)] == [3, 3]


def test_the_directory_reaches_the_ranks_as_an_absolute_path(start, tmp_path):
    job = start("--dir", "run", "-n", 1, "printenv", "TENSORBUS_DIR", cwd=tmp_path)
    assert job.end() == (0, [str(tmp_path / "run")], "")


def test_all_that_follows_the_program_is_its_own(start):
    words = ["-n", "5", "-np", "--help", "--", "", "a b", "[1,2]", "ls", "++", "--dir", "\udcff"]
    job = start("-n", 1, *python("import json, sys; print(json.dumps(sys.argv[1:]))"), *words)
    assert job.end() == (0, [json.dumps(words)], "")


def test_the_program_may_have_a_subcommands_name(start):
    assert start("-n", 2, "ls", "-d", "/").end() == (0, ["/", "/"], "")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["true"], "-n is required"),
        (["-n", 2], "PROGRAM is required"),
        (["-n"], "-n"),
        (["-n", 0, "true"], "0 is not from 1 to"),
        (["-n", 100_000, "true"], "100000 is not from 1 to"),
        (["-np", "two", "true"], '"two" is not a number of ranks'),
        (["-n", 1, "--grace", "nan", "true"], '--grace: "nan" is not zero or more'),
        (["-n", 1, "--hosts", "true"], "--hosts"),
    ],
)
def test_bad_usage_is_one_line(start, words, complaint):
    status, output, errors = start(*words).end()
    assert (status, output, errors.count("\n")) == (2, [], 1)
    assert complaint in errors


def test_a_program_that_cannot_be_started_is_one_error(start, tmp_path):
    path = tmp_path / "program"
    error = f'tensorbus: cannot run "{path}": '
    assert start("-n", 4, path).end() == (127, [], error + "No such file or directory\n")
    path.touch()
    assert start("-n", 4, path).end() == (126, [], error + "Permission denied\n")


def test_only_rank_0_gets_the_input(start):
    job = start("-n", 3, *shell('echo "$RANK:$(cat)"'))
    assert job.lines(2) == ["1:", "2:"]
    assert job.end(b"typed") == (0, ["0:typed"], "")


def test_ranks_inherit_the_callers_signals_and_descriptors_and_no_more(start):
    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    for probe in ["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]:
        expected = subprocess.check_output(probe, preexec_fn=prepare, text=True).splitlines()
        assert start("-n", 2, *probe, preexec_fn=prepare).end() == (0, sorted(2 * expected), "")


def test_a_status_is_given_though_the_caller_ignores_sigchld(start):
    job = start("-n", 1, "false", preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    assert job.end() == (1, [], "tensorbus: rank 0 exited with status 1\n")


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [("exit 3", 3, "exited with status 3"), ("kill -9 $$", 137, "was killed by signal 9 (Killed)")],
)
def test_the_first_failure_is_reported_and_the_rest_may_end_by_themselves(
    start, ending, status, words
):
    script = f"case $RANK in 0) read line; echo $line; exit 4;; 2) {ending};; esac"
    job = start("-n", 3, "--grace", "inf", *shell(script))
    assert select.select([job.stderr], [], [], PATIENCE)[0]
    assert job.end(b"unhurried\n") == (status, ["unhurried"], f"tensorbus: rank 2 {words}\n")


def test_a_killed_rank_is_blamed_though_its_peer_is_reaped_first(start):
    job = start("-n", 2, *shell("echo $RANK $$ $PPID; [ $RANK = 0 ] || exec sleep 600; read line"))
    (_, peer, parent), (_, victim, _) = job.numbers(2)
    os.kill(parent, signal.SIGSTOP)
    try:
        eventually(lambda: state(parent) == "T")
        os.kill(victim, signal.SIGKILL)
        job.stdin.close()
        job.stdin = None
        eventually(lambda: has_ended(victim) and has_ended(peer))
    finally:
        os.kill(parent, signal.SIGCONT)
    assert job.end(None) == (137, [], "tensorbus: rank 1 was killed by signal 9 (Killed)\n")


def test_ranks_that_outstay_a_failure_get_sigterm_once_and_then_sigkill(start):
    script = 'if [ $RANK = 0 ]; then read line; exit 5; fi; exec "$@"'
    job = start("-n", 3, "--grace", 0.5, *shell(script), "sh", *python(REPORT_SIGNALS))
    job.lines(2)
    assert job.end() == (5, 2 * ["SIGTERM run"], "tensorbus: rank 0 exited with status 5\n")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_is_passed_on_once(start, send):
    job = start("-n", 2, *python(REPORT_SIGNALS))
    job.lines(2)
    for name in PASSED_ON:
        send(job.pid, signal.Signals["SIG" + name])
        assert job.lines(2) == 2 * [f"SIG{name} run"]
    assert job.end() == (0, [], "")


def test_a_signal_that_ends_the_ranks_is_the_status(start):
    job = start("-n", 2, *shell("echo; exec sleep 600"))
    job.lines(2)
    job.terminate()
    status, _, errors = job.end()
    assert (status, errors.count("\n")) == (143, 1)
    assert "was killed by signal 15" in errors


def test_a_terminals_keys_reach_each_rank_once(start, terminal):
    keyboard, prefix = terminal
    leave_group = "import os\nif os.environ['RANK'] == '2': os.setpgid(0, 0)\n"
    job = start("-n", 3, *python(leave_group + REPORT_SIGNALS), prefix=prefix)
    job.lines(3)
    for key, name in (b"\x03", "SIGINT"), (b"\x1c", "SIGQUIT"):
        # Held back, so that a second signal could not merge with the terminal's.
        job.send_signal(signal.SIGSTOP)
        eventually(lambda: state(job.pid) == "T")
        keyboard.write(key)
        assert job.lines(2) == 2 * [f"{name} other"]
        job.send_signal(signal.SIGCONT)
        assert job.lines(1) == [f"{name} run"]
    job.send_signal(signal.SIGUSR2)
    assert job.end() == (0, 3 * ["SIGUSR2 run"], "")


def test_rank_0_reads_the_terminal_and_all_hear_it_hang_up(start, terminal):
    keyboard, prefix = terminal
    read = "import sys; sys.stdout.write(sys.stdin.readline()); sys.stdout.flush()\n"
    job = start("-n", 2, *python(read + REPORT_SIGNALS), prefix=prefix)
    keyboard.write(b"typed\n")
    assert job.lines(3) == ["ready", "ready", "typed"]
    keyboard.close()
    assert job.lines(2) == 2 * ["SIGHUP run"]


@pytest.mark.parametrize("victim", ["command", "group", "supervisor"])
def test_sigkill_leaves_no_rank_nor_its_descendants(start, victim):
    script = "trap '' TERM; r=$$ p=$PPID sh -c 'sleep 600 & echo $p $r $$ $!; wait' & wait"
    job = start("-n", 2, "--grace", "inf", *shell(script))
    families = job.numbers(2)
    target = {"command": job.pid, "group": -job.pid, "supervisor": families[0][0]}[victim]
    os.kill(target, signal.SIGKILL)
    eventually(lambda: all(has_ended(process) for family in families for process in family))
    status, _, errors = job.end()
    assert (status, bool(errors)) == ((137, True) if victim == "supervisor" else (-9, False))


def test_ranks_die_even_if_both_of_the_commands_processes_are_killed(start):
    job = start("-n", 2, *shell("echo $$ $PPID; exec sleep 600"))
    (first, supervisor), (second, _) = job.numbers(2)
    job.send_signal(signal.SIGSTOP)
    eventually(lambda: state(job.pid) == "T")
    os.kill(supervisor, signal.SIGKILL)
    job.kill()
    eventually(lambda: has_ended(first) and has_ended(second))


def test_what_successful_ranks_leave_running_is_ended(start):
    job = start("-n", 1, "--grace", 0.3, *shell('"$@" & read line'), "sh", *python(REPORT_SIGNALS))
    job.lines(1)
    # The output ends only once nothing holds it.
    assert job.end(b"\n") == (0, ["SIGTERM run"], "")


def test_a_filter_of_a_ranks_output_has_time_to_finish(start):
    job = start("-n", 1, "bash", "-c", "exec > >(cat | (sleep 0.05; sort)); echo last words")
    assert job.end() == (0, ["last words"], "")


@pytest.mark.parametrize("killed", [False, True])
def test_a_keeper_that_a_rank_started_lives_on(start, bus_dir, killed):
    source = """
import sys, tensorbus as tb
tb.Bus().publish("kept", {"w": tb.as_tensor(bytearray(b"weights"))}, persist=True)
print(flush=True)
sys.stdin.read()
"""
    job = start("-n", 1, sys.executable, "-c", source, env=os.environ | WITH_PACKAGE)
    job.lines(1)
    keeper = (bus_dir / "keeper.pid").read_text()
    if killed:
        job.kill()
    assert job.end() == (-9 if killed else 0, [], "")
    with tb.Bus(bus_dir) as bus, bus.open("kept", timeout=0) as snapshot:
        assert to_numpy(snapshot["w"]).tobytes() == b"weights"
    assert (bus_dir / "keeper.pid").read_text() == keeper


def test_ranks_join_and_the_survivors_of_a_kill_hear_of_it(start):
    source = """
import array, os, tensorbus as tb
group = tb.init()
total = array.array("q", [group.rank + 1])
group.all_reduce(tb.as_tensor(total))
os.write(1, f"{group.rank} of {group.size}: {total[0]}\\n".encode())
try:
    group.barrier()
    if group.rank == 1:
        os.kill(os.getpid(), 9)
    group.barrier()
except tb.PeerDied:
    os.write(1, b"bereaved\\n")
    os._exit(1)
"""
    job = start(
        "-n", 3, "--grace", "inf", sys.executable, "-c", source, env=os.environ | WITH_PACKAGE
    )
    output = ["0 of 3: 6", "1 of 3: 6", "2 of 3: 6", "bereaved", "bereaved"]
    assert job.end() == (137, output, "tensorbus: rank 1 was killed by signal 9 (Killed)\n")


def test_the_status_is_that_of_the_rank_which_failed_the_group_even_if_it_exits_last(start):
    source = """
import array, os, select, sys, tensorbus as tb
try:
    with tb.init() as group:
        process = array.array("q", [os.getpid()])
        group.broadcast(tb.as_tensor(process))
        first = os.pidfd_open(process[0])
        group.barrier()
        if group.rank == 1:
            sys.exit(42)
        group.barrier()
except tb.PeerDied as error:
    os.write(1, str(error).rpartition(": ")[2].encode() + b"\\n")
    os._exit(1)
finally:
    select.select([first], [], [])
"""
    job = start(
        "-n", 2, "--grace", "inf", sys.executable, "-c", source, env=os.environ | WITH_PACKAGE
    )
    output = ["rank 1 of the group aborted with status 42"]
    assert job.end() == (42, output, "tensorbus: rank 1 exited with status 42\n")


def shares(start, *words, **options):
    source = "import os; print(os.environ['RANK'], *os.sched_getaffinity(0), end=';')"
    status, (output,), _ = start(*words, *python(source), **options).end()
    assert status == 0
    rows = sorted([int(word) for word in row.split()] for row in output.split(";")[:-1])
    return [set(row[1:]) for row in rows]


def test_bind_divides_the_allowed_cores(start):
    allowed = set(sorted(os.sched_getaffinity(0))[-2:])
    if len(allowed) < 2:
        pytest.skip("needs two processors")
    confined = {"preexec_fn": lambda: os.sched_setaffinity(0, allowed)}
    assert shares(start, "-n", 2, **confined) == [allowed, allowed]
    assert shares(start, "-n", 1, "--bind", **confined) == [allowed]
    first, second = shares(start, "-n", 2, "--bind", **confined)
    assert (first | second, first & second) == (allowed, set())
    assert shares(start, "-n", 4, "--bind", **confined) == [first, first, second, second]
