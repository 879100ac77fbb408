"""tensorbus top, the Prometheus text of ls, and logging."""

import json
import os
import re
import subprocess

import numpy as np
import pytest

import tensorbus as tb
from payloads import on
from probes import descriptors, eventually, keeper_pid, kill_keeper
from support import run_python
from support_command import terminal_output
from support_groups import fails

pytest_plugins = ["spawning"]

MEBIBYTE = 1 << 20
ODD = 'a "name"\\n\n\x1b[2J,x="y"} 1 ../é'


@pytest.fixture
def top(run):
    return lambda: json.loads(run("top", "--json", "--count", "1").stdout)


@pytest.fixture
def metrics(run):
    parser = pytest.importorskip("prometheus_client.parser")

    def scrape():
        families = parser.text_string_to_metric_families(run("ls", "--prometheus").stdout)
        samples = [sample for family in families for sample in family.samples]
        values = {(each.name, *sorted(each.labels.values())): each.value for each in samples}
        assert len(values) == len(samples)
        return lambda name, *labels: values[(f"tensorbus_{name}", *sorted(labels))]

    return scrape


def weights(mebibytes, device="cpu"):
    return on(device, np.zeros(mebibytes * MEBIBYTE, np.uint8))


def versions(frame):
    return [(each["version"], each["retired"], each["reader_pids"]) for each in frame["versions"]]


def test_top_gives_memory_by_name_device_and_holder(run, top, bus, processes, accelerator):
    bus.publish("small", {"w": weights(2)})
    bus.publish("large", {"w": weights(4), "v": weights(8, accelerator)})
    (reader,) = processes(1)
    reader.open("large")
    large = {"cpu": 4 * MEBIBYTE, accelerator: 8 * MEBIBYTE}
    both = large | {"cpu": 6 * MEBIBYTE}

    frame = top()
    assert frame["devices"] == both
    named = [(each["name"], each["memory"]) for each in frame["versions"]]
    assert named == [("large", large), ("small", {"cpu": 2 * MEBIBYTE})]
    holders = {each["pid"]: each["memory"] for each in frame["holders"]}
    assert holders == {os.getpid(): both, reader.pid: large}
    shown = run("top", "--count", "1").stdout
    assert re.search(rf"^{reader.pid} +4.00 MiB on cpu, 8.00 MiB on \S+ +large v1$", shown, re.M)


def test_top_shows_a_retired_version_until_its_last_reader_lets_go(top, bus, bus_dir, processes):
    (reader,) = processes(1)
    for part in 0, 1:
        bus.publish("model", {f"w{part}": weights(2)}, part=part, parts=2, step=1)
    reader.open("model")
    bus.publish("model", {"w": weights(2)})
    expected = [(1, True, [reader.pid]), (2, False, [])]
    assert versions(top()) == expected
    assert top()["devices"] == {"cpu": 6 * MEBIBYTE}
    kill_keeper(bus_dir)
    eventually(lambda: versions(top()) == expected)

    reader.release()
    keeper = keeper_pid(bus_dir)
    eventually(lambda: sum("ledger" in each for each in descriptors(keeper)) == 1)
    assert versions(top()) == expected[1:]


def test_groups_are_listed_with_their_heaps_until_their_ranks_have_gone(run, top, metrics, ranks):
    group = ranks(3)
    group.run(lambda me: setattr(me, "x", me.group.empty((100 * MEBIBYTE,), "uint8")))
    (listed,) = top()["groups"]
    assert (listed["name"], listed["size"], listed["failed"]) == ("job", 3, False)
    heap = {"cpu": 100 * MEBIBYTE}
    assert listed["ranks"] == [
        {"rank": rank, "pid": child.pid, "memory": heap} for rank, child in enumerate(group)
    ]
    assert re.search("^job +3 of 3 +open +300.00 MiB on cpu$", run("ls").stdout, re.M)
    assert metrics()("group_memory_bytes", "job", listed["id"], "cpu") == 300 * MEBIBYTE
    group.run(lambda me: (me.group.free(me.x), delattr(me, "x")))
    eventually(lambda: top()["devices"] == {})

    # A forked child must not keep its parent listed.
    group[2].fork()
    group[2].kill()
    group[0].start(lambda me: me.group.barrier())
    fails(group[0], tb.PeerDied, "rank 2")
    group[1].run(lambda me: me.group.close())
    (listed,) = top()["groups"]
    assert listed["failed"] and [rank["rank"] for rank in listed["ranks"]] == [0]
    group[0].kill()
    assert top()["groups"] == []


def test_top_follows_a_backlog_and_outlives_the_keeper(command, bus, bus_dir):
    writer = bus.writer("events", readers=2)
    words = [command, "top", "--json", "--interval", "0.01"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:

        def backlogs():
            channels = json.loads(process.stdout.readline())["channels"]
            return [each["backlog"] for one in channels for each in one["channel"]["readers"]]

        try:
            assert backlogs() == [0, 0]
            kill_keeper(bus_dir)
            writer.send(b"1")
            eventually(lambda: backlogs() == [1, 1])
        finally:
            process.kill()


def test_on_a_terminal_top_redraws_and_fits(command, bus):
    for index in range(30):
        bus.publish(f"{ODD * 9}{index}", {"w": b"1"})
    output = terminal_output(command, "top", "--count", "2", "--interval", "0", size=(20, 80))
    _, first, second = output.split("\x1b[H\x1b[J")
    assert all(len(line) <= 80 for line in re.findall("^a .*", first, re.M))
    assert first == second and first.count("\n") < 20
    assert len(re.findall("^a ", first, re.M)) + int(re.search(r"^and (\d+)", first, re.M)[1]) == 30
    assert "\x1b[2J" not in output + terminal_output(command, "ls", "--prometheus")


def test_top_cuts_only_names_that_do_not_fit_and_keeps_their_ends(command, bus):
    fits = "checkpoints/llama-3-8b-instruct/actor"
    for name in fits, "語" * 100 + "/actor", "語" * 100 + "/critic":
        bus.publish(name, {"w": b"1"})
    output = terminal_output(command, "top", "--count", "1", size=(30, 100))
    assert re.search(f"^{fits} ", output, re.M)
    assert sorted(re.findall(r"^語+\.\.\.語+/(\w+) ", output, re.M)) == ["actor", "critic"]


@pytest.mark.parametrize("words", [("top", "--count", "1"), ("ls", "--prometheus")])
def test_a_bus_that_cannot_be_read_is_an_error_and_not_an_empty_bus(command, tmp_path, words):
    (tmp_path / "file").touch()
    words = [command, *words, "--dir", tmp_path / "file"]
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.search("cannot look at the bus .*: Not a directory", result.stderr)


def test_a_monitor_starts_no_keeper(run, top, metrics, bus_dir):
    assert not top()["up"] and metrics()("up") == 0
    assert run("top", "--count", "1", "--dir", bus_dir / "typo").stdout.endswith("is running\n")
    assert not any(bus_dir.iterdir())
    with tb.Bus() as bus, bus.join("job", 0, 1):
        tb.stop()
        assert [group["name"] for group in top()["groups"]] == ["job"]


def test_prometheus_reads_every_name_back_exactly(bus, metrics):
    assert metrics()("names") == 0
    bus.publish(ODD, {"w": weights(2)})
    held = bus.open(ODD)
    bus.publish(ODD, {"w": weights(4)}, step=-7)
    writer = bus.writer(ODD + "2", capacity=1024, readers=2, on_full="drop")
    for _ in range(100):
        writer.send(bytes(100))
    reader = bus.reader(ODD + "2", index=1)

    value = metrics()
    assert value("names") == 2
    assert [value(f"snapshot_{each}", ODD) for each in ("version", "step", "tensors")] == [2, -7, 1]
    assert value("memory_bytes", ODD, "current", "cpu") == 4 * MEBIBYTE
    assert value("memory_bytes", ODD, "retired", "cpu") == held["w"].nbytes
    sent, dropped = (value(f"channel_{each}_total", ODD + "2") for each in ("sent", "dropped"))
    assert sent + dropped == 100 and value("channel_backlog", ODD + "2", "0") == sent > 0
    assert [value("channel_reader_present", ODD + "2", index) for index in "01"] == [0, 1]
    reader.close()


@pytest.mark.parametrize("level", ["", "0", "1", "2"])
def test_one_variable_turns_on_the_logs_of_client_and_keeper(bus_dir, level):
    source = f"""
        import os, tensorbus as tb
        os.dup2(1, 2)
        bus = tb.Bus()
        bus.publish({ODD!r}, {{"w": b"1"}})
        bus.open({ODD!r})
        bus.remove({ODD!r})
    """
    client = run_python(source, TENSORBUS_LOG=level)
    log = bus_dir / "keeper.log"
    assert log.exists() == (level in ("1", "2"))
    if level != "2":
        assert client == "" and not (log.exists() and log.read_text())
        return
    assert re.search("starting a keeper.*\n.*committed .* as version 1\n.*opened", client)
    assert re.search("has started\n.*is at version 1.*\n.*was removed\n", log.read_text())
    for line in (client + "\n" + log.read_text()).splitlines():
        assert re.match(r"tensorbus\[\d+ \d\d:\d\d:\d\d\.\d{3}Z\]: ", line) and line.isprintable()
