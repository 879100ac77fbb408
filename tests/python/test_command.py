"""The tensorbus command, run as a user runs it."""

import json
import os
import re
import signal
import subprocess

import numpy as np
import pytest
import safetensors.numpy

import tensorbus as tb
from support import serving
from support_command import terminal_output
from support_hosts import has_network

WEIGHTS = {"embed": np.arange(512, dtype=np.float32).reshape(2, 256), "scale": np.array(3, np.int8)}


@pytest.fixture
def checkpoint(tmp_path):
    path = tmp_path / "weights.safetensors"
    safetensors.numpy.save_file(WEIGHTS, path, metadata={"format": "np"})
    return path


def findings_of(result):
    return {(row["subject"], row["check"]): row for row in json.loads(result.stdout)}


def test_a_loaded_checkpoint_outlives_the_command(run, bus, checkpoint, device):
    options = ["--device", device, "--step", "-010", "--metadata", "a=b=c", "--metadata", "empty="]
    assert '"model" version 1: 2.00 KiB' in run("load", *options, checkpoint, "model").stdout
    snapshot = bus.open("model")
    assert (snapshot.step, snapshot.metadata) == (-10, {"format": "np", "a": "b=c", "empty": ""})
    assert snapshot["embed"].device == device
    assert snapshot["embed"].tobytes() == WEIGHTS["embed"].tobytes()


def test_only_a_writable_load_can_be_opened_for_writing(run, bus, checkpoint):
    run("load", checkpoint, "model")
    with pytest.raises(tb.PermissionDenied):
        bus.open("model", writable=True)
    run("load", checkpoint, "model", "--writable")
    assert bus.open("model", writable=True)["embed"].writable


def test_save_writes_what_was_published(run, bus, tmp_path, device):
    bus.publish("model", WEIGHTS, device=device)
    assert "2 tensors" in run("save", "model", tmp_path).stdout
    np.testing.assert_equal(safetensors.numpy.load_file(tmp_path / "model.safetensors"), WEIGHTS)


def test_ls_lists_each_name(run, bus, checkpoint):
    assert json.loads(run("ls", "--json").stdout) == []
    run("load", checkpoint, "loaded")
    bus.publish("mine", {"w": np.ones(3, np.uint8)}, step=5)
    listed = {row["name"]: row for row in json.loads(run("ls", "--json").stdout)}
    assert [(row["persist"], row["step"], row["tensor_count"]) for row in listed.values()] == [
        (True, None, 2),
        (False, 5, 1),
    ]
    assert (listed["mine"]["publisher_pid"], listed["mine"]["nbytes"]) == (os.getpid(), 3)
    assert re.search(r"^mine +1 +5 +1 +3 B +cpu +0 +frozen$", run("ls").stdout, re.MULTILINE)


def test_show_gives_tensors_sizes_and_holders(run, bus, checkpoint):
    run("load", checkpoint, "model")
    with bus.open("model"):
        shown, table = (
            json.loads(run("show", "model", "--json").stdout),
            run("show", "model").stdout,
        )
    assert (shown["reader_pids"], shown["metadata"]) == ([os.getpid()], {"format": "np"})
    assert [tensor.pop("layout") for tensor in shown["tensors"]] == [None, None]
    assert sorted(shown["tensors"], key=lambda tensor: tensor["name"]) == [
        {"name": "embed", "dtype": "float32", "shape": [2, 256], "device": "cpu", "nbytes": 2048},
        {"name": "scale", "dtype": "int8", "shape": [], "device": "cpu", "nbytes": 1},
    ]
    assert re.search(rf"^readers +{os.getpid()}$", table, re.MULTILINE)
    assert re.search(r"^embed +float32 +\[2, 256\] +cpu +2.00 KiB$", table, re.MULTILINE)


def test_rm_removes_the_name_and_readers_keep_their_tensors(run, bus, checkpoint):
    run("load", checkpoint, "model")
    snapshot = bus.open("model")
    run("rm", "model")
    assert bus.list() == []
    assert snapshot["embed"].tobytes() == WEIGHTS["embed"].tobytes()


def test_dir_overrides_the_environment_on_either_side_of_the_subcommand(run, bus, tmp_path):
    bus.publish("model", WEIGHTS)
    other = str(tmp_path / "other")
    assert "model" in run("--dir", bus.directory, "ls", TENSORBUS_DIR=other).stdout
    assert "model" in run("ls", "--dir", bus.directory, TENSORBUS_DIR=other).stdout
    assert not os.path.exists(other)


def test_devices_agrees_with_the_library(run):
    listed = json.loads(run("devices", "--json").stdout)
    assert [row["name"] for row in listed] == [str(device) for device in tb.devices()]
    assert 0 < listed[0]["free_bytes"] <= listed[0]["memory_bytes"]
    lines = run("devices").stdout.splitlines()[1:]
    assert [line.split()[0] for line in lines] == [row["name"] for row in listed]


def test_version_and_help_start_no_keeper(run, bus_dir):
    assert re.fullmatch(r"tensorbus \d+\.\d+\.\d+\n", run("--version").stdout)
    assert "doctor" in run("--help").stdout
    assert "--writable" in run("load", "--help").stdout
    assert list(bus_dir.iterdir()) == []


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["frobnicate"],
        ["load", "only-a-path"],
        ["ls", "--\x1b[2J\n"],
        ["rm", "one", "two"],
        ["load", "a", "b", "--step", "1e3"],
        ["load", "a", "b", "--step", str(2**63)],
        ["load", "a", "b", "--metadata", "no-value"],
        ["load", "a", "b", "--metadata", "k=1", "--metadata", "k=2"],
    ],
    ids=repr,
)
def test_bad_usage_is_one_line_and_status_2(run, arguments):
    result = run(*arguments, status=2)
    assert "--help" in result.stderr
    assert (result.stdout, result.stderr[:-1].isprintable()) == ("", True)


def test_a_failure_is_one_line_that_names_its_object(run, checkpoint, tmp_path):
    assert '"absent"' in run("show", "absent", status=1).stderr
    assert '"absent"' in run("rm", "absent", status=1).stderr
    assert '"absent"' in run("save", "absent", tmp_path, status=1).stderr
    assert "nowhere" in run("load", tmp_path / "nowhere", "model", status=1).stderr
    assert "abacus" in run("load", checkpoint, "model", "--device", "abacus:0", status=1).stderr
    assert "UTF-8" in run("load", checkpoint, b"\xff", status=1).stderr


def test_output_that_cannot_be_written_is_a_failure(command, bus_dir):
    with open("/dev/full", "w") as full:
        result = subprocess.run([command, "ls"], stdout=full, stderr=subprocess.PIPE, timeout=60)
    assert result.returncode == 1
    assert b"No space left" in result.stderr


@pytest.mark.parametrize(
    "name",
    [
        "\x1b]0;title\x07\x1b[2J",
        "two\r\nlines\x7f",
        "\x9b2J\u202e",
        "{}",
        "%s %n",
        "-x",
        "ls",
        "../é",
    ],
    ids=ascii,
)
def test_any_name_works_and_no_control_character_is_printed(run, tmp_path, name):
    path = tmp_path / "weights.safetensors"
    safetensors.numpy.save_file({name: np.ones(1)}, path, metadata={name: name})
    outputs = [run("load", "--", path, name), run("ls"), run("show", "--", name)]
    outputs += [run("show", "--json", "--", name), run("save", "--", name, tmp_path)]
    outputs += [run("top", "--count", "1"), run("top", "--count", "1", "--json")]
    outputs += [run("rm", "--", name), run("rm", "--", name, status=1)]

    shown = json.loads(outputs[3].stdout)
    assert (shown["name"], shown["tensors"][0]["name"]) == (name, name)
    assert shown["metadata"] == {name: name}
    assert len(outputs[1].stdout.splitlines()) == 2
    assert all((one.stdout + one.stderr).replace("\n", "").isprintable() for one in outputs)


def test_a_terminal_gets_a_progress_bar_that_is_wiped(command, bus_dir, checkpoint, tmp_path):
    loading = terminal_output(command, "load", checkpoint, "model")
    assert re.search(r"\rloading 100% \[#+\] 2.00 KiB of 2.00 KiB.*\r\x1b\[Kloaded ", loading)
    assert re.search(
        r"\rsaving 100%.*\r\x1b\[Ksaved ", terminal_output(command, "save", "model", tmp_path)
    )
    assert terminal_output(command, "load", checkpoint, "model", kind="dumb").startswith("loaded ")


def test_serve_keeps_the_bus_until_stop(run, command, bus_dir, checkpoint):
    with serving(command) as server:
        run("load", checkpoint, "model")
        assert int((bus_dir / "keeper.pid").read_text()) == server.pid
        assert "running" in run("serve", status=1).stderr
        assert run("stop").stdout.startswith("stopped")
        assert server.wait(30) == 0
    assert run("stop").stdout.startswith("no keeper")
    assert json.loads(run("ls", "--json").stdout) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_serve_ends_cleanly_on_a_signal(command, bus_dir, number):
    with serving(command) as server:
        server.send_signal(number)
        assert server.wait(30) == 0


def test_doctor_tries_each_path_and_leaves_nothing_behind(run, bus_dir, tmp_path, device):
    findings = findings_of(run("doctor", "--json", TMPDIR=str(tmp_path)))
    for check in ("allocation", "strided copy", "kernels", "sharing", "sharing in place", "tokens"):
        assert findings[device, check]["ok"], findings[device, check]
    assert findings["network", "pull"]["ok"] == has_network(), findings["network", "pull"]
    assert "no keeper" in findings["bus", "directory"]["detail"]
    assert not any("tensorbus[" in finding["detail"] for finding in findings.values())
    assert list(bus_dir.iterdir()) == list(tmp_path.iterdir()) == []


def test_doctor_sees_a_running_keeper_and_leaves_its_names(run, bus):
    bus.publish("doctor", WEIGHTS)
    assert re.search(r"^bus +directory +yes .* has a keeper", run("doctor").stdout, re.MULTILINE)
    assert [(row.name, row.version) for row in bus.list()] == [("doctor", 1)]


def test_doctor_names_plugins_that_do_not_work_and_still_succeeds(run, tmp_path):
    (tmp_path / "broken.so").write_text("not a library")
    result = run("doctor", "--json", TENSORBUS_PLUGIN_PATH=str(tmp_path), CUDA_VISIBLE_DEVICES="")
    for name in ("broken", "cuda"):
        finding = findings_of(result)[name, "plugin"]
        assert (finding["ok"], bool(finding["detail"])) == (False, True)


def test_doctor_fails_where_the_bus_would_be_refused(run, tmp_path):
    tmp_path.chmod(0o777)
    finding = findings_of(run("doctor", "--json", "--dir", tmp_path, status=1))["bus", "directory"]
    assert (finding["ok"], "chmod 700" in finding["detail"]) == (False, True)
    run("ls", "--dir", tmp_path, status=1)
