"""The tensorbus command on channels and token streams."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess

import numpy as np
import pytest

import tensorbus as tb
from support import python_process


@pytest.fixture
def run(command, bus_dir):
    def run(*arguments, status=0):
        result = subprocess.run(
            [command, *arguments], capture_output=True, encoding="utf-8", timeout=60
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run


@pytest.fixture
def tail(command, bus_dir):
    @contextlib.contextmanager
    def tail(*arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen([command, "tail", *arguments], **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    return tail


def next_line(process):
    assert select.select([process.stdout], [], [], 30)[0], "no line came"
    return process.stdout.readline().decode()


def documents(result):
    return [json.loads(line, parse_constant=pytest.fail) for line in result.stdout.splitlines()]


def test_tail_prints_steps_as_text_and_as_json(run, bus):
    with bus.token_writer("engine", readers=2) as writer:
        writer.send(np.array([[1, 2], [3, 4], [5, 6]]), np.array([2, 0, 1]))
        writer.send(
            np.array([7, 8]),
            np.array([1, 0]),
            request_ids=np.array([2**63 - 1, -5]),
            states=np.array([tb.SlotState.FINISHED, tb.SlotState.EVICTED]),
            top_tokens=np.array([[7, 9, 4], [0, 0, 0]]),
            top_logprobs=np.array([[-0.5, -np.inf, np.nan], [0, 0, 0]], np.float32),
            stop=True,
        )
    assert run("tail", "engine").stdout.splitlines() == [
        "step 0  slot 0: 1 2  slot 2: 5",
        f"step 1  request {2**63 - 1}: 7 (7:-0.5 9:-inf 4:nan) finished  request -5: evicted  stop",
    ]
    first, second = documents(run("tail", "engine", "--index", "1", "--json"))
    plain = {"sequence": 0, "dropped": 0, "stop": False, "counts": [2, 0, 1]}
    assert first == plain | {"tokens": [[1, 2], [], [5]]}
    assert second == {
        "sequence": 1,
        "dropped": 0,
        "stop": True,
        "counts": [1, 0],
        "tokens": [[7], []],
        "request_ids": [2**63 - 1, -5],
        "states": ["finished", "evicted"],
        "top_tokens": [[[7, 9, 4]], []],
        "top_logprobs": [[[-0.5, "-Infinity", "NaN"]], []],
    }


def test_tail_prints_text_bytes_and_tensors(run, bus):
    text, binary = 'naïve "猫"\n\x1b[2J\0', bytes(range(255, 155, -1))
    with bus.writer("events", readers=2) as writer:
        for message in (text.encode(), b"", binary, {"x\n": np.ones((2, 3), np.float16)}):
            writer.send(message)
    lines = run("tail", "events").stdout.splitlines()
    assert lines[:2] == [r'message 0  "naïve \"猫\"\x0a\x1b[2J\x00"', 'message 1  ""']
    assert lines[2].startswith(r'message 2  100 bytes, starting "\xff\xfe')
    assert lines[3:] == [r'message 3  "x\x0a": float16 [2, 3]']
    rows = documents(run("tail", "events", "--json", "--index", "1"))
    assert (rows[0]["text"], rows[1]["text"], rows[2]["hex"]) == (text, "", binary.hex())
    assert rows[3]["tensors"] == [{"name": "x\n", "dtype": "float16", "shape": [2, 3]}]


def overfill(writer):
    """Sends until two messages have been dropped, and gives how many were not."""
    sent = next(count for count in range(10**6) if not writer.send(b"early"))
    assert not writer.send(b"lost")
    return sent


def test_tail_reports_drops(run, bus):
    with bus.writer("events", capacity=4096, on_full="drop") as writer:
        sent = overfill(writer)
        result = run("tail", "events", "--timeout", "0", status=1)
        assert len(result.stdout.splitlines()) == sent
        assert "in time" in result.stderr
        writer.send(b"late")
        overfill(writer)
    result = run("tail", "events")
    assert result.stdout.splitlines()[:2] == ["dropped 2", f'message {sent + 2}  "late"']
    assert "dropped 4 messages in all" in result.stderr


def test_tail_follows_a_later_writer_and_reports_its_death(tail):
    source = """
        import tensorbus as tb
        writer = tb.Bus().writer("events")
        writer.send(b"last words")
        print("sent", flush=True)
        input()
    """
    with tail("events", "--timeout", "60") as process, python_process(source) as (writer, _):
        assert next_line(process) == 'message 0  "last words"\n'
        writer.kill()
        assert process.wait(30) == 1
        assert f"process {writer.pid}) died" in process.stderr.read().decode()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGPIPE])
def test_an_idle_tail_ends_at_ctrl_c_or_a_closed_pipe(tail, bus, number):
    with bus.writer("events") as writer, tail("events") as process:
        writer.send(b"one")
        next_line(process)
        if number == signal.SIGPIPE:
            process.stdout.close()
        else:
            process.send_signal(number)
        assert (process.wait(30), process.stderr.read()) == (128 + number, b"")


def test_tail_leaves_what_it_could_not_print(command, run, bus):
    with bus.writer("events") as writer:
        writer.send(b"kept")
    closed, pipe = os.pipe()
    os.close(closed)
    for output, status in ((pipe, 141), (os.open("/dev/full", os.O_WRONLY), 1)):
        ended = subprocess.run([command, "tail", "events"], stdout=output, timeout=60)
        os.close(output)
        assert ended.returncode == status
    assert run("tail", "events").stdout == 'message 0  "kept"\n'


def test_tail_explains_what_it_cannot_read(run, bus):
    bus.publish("model", {"w": np.ones(1)})
    assert "is a snapshot" in run("tail", "model", status=1).stderr
    assert '"absent"' in run("tail", "absent", "--timeout", "0.01", status=1).stderr
    with bus.token_writer("engine"), bus.token_reader("engine"):
        assert "readers=1" in run("tail", "engine", "--index", "1", status=1).stderr
        assert "is open" in run("tail", "engine", "--timeout", "0", status=1).stderr
    for option in ("--index=-1", "--index=x", "--timeout=-1", "--timeout=nan"):
        assert option.partition("=")[0] in run("tail", "engine", option, status=2).stderr


def test_ls_and_show_give_each_readers_backlog(run, bus):
    bus.publish("model", {"w": np.ones(1)})
    with (
        bus.writer("events", capacity=4096, readers=2, on_full="drop") as writer,
        bus.reader("events") as reader,
    ):
        sent = overfill(writer)
        reader.receive(0).release()
        listed = {row["name"]: row["channel"] for row in json.loads(run("ls", "--json").stdout)}
        assert listed["model"] is None
        assert listed["events"] == {
            "has_steps": False,
            "state": "open",
            "capacity": 4096,
            "sent": sent,
            "dropped": 2,
            "readers": [{"backlog": sent - 1, "pid": os.getpid()}, {"backlog": sent, "pid": None}],
        }
        assert json.loads(run("show", "events", "--json").stdout)["channel"] == listed["events"]
        row = rf"^events +messages +open +4.00 KiB +{sent} +2 +{sent - 1}, {sent} \(absent\)$"
        assert re.search(rf"(?ms)^model .*{row}", run("ls").stdout)
        assert re.search(rf"(?m)^0 +{sent - 1} +{os.getpid()}$", run("show", "events").stdout)
    assert re.search(r"(?m)^state +closed$", run("show", "events").stdout)


def test_a_channel_can_be_removed_but_not_saved(run, bus, tmp_path):
    bus.writer("events").close()
    assert "is a channel" in run("save", "events", tmp_path, status=1).stderr
    run("rm", "events")
    assert bus.list() == list(tmp_path.iterdir()) == []
