"""The conformance suite passes on sound plugins and names the fault of broken ones."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import tensorbus as tb
from support import random_bytes, run_python

ROOT = Path(__file__).resolve().parents[2]
FULL = pytest.mark.full
LATER_CAPABILITIES = {"source_pass", "host_access", "stream_flags", "peer_access"}


def build_plugin(source, include, folder):
    output = folder / source.with_suffix(".so").name.replace("_plugin", "")
    flags = ["-std=c11", "-Wall", "-Werror", "-shared", "-fPIC", f"-I{include}"]
    subprocess.run(["cc", *flags, source, "-o", output, "-ldl"], check=True, cwd=folder)
    return {"TENSORBUS_PLUGIN_PATH": str(folder)}


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """Gives the environment in which the type "faulty" has a fault."""
    source = Path(__file__).with_name("faulty_plugin.c")
    found = build_plugin(source, ROOT / "include", tmp_path_factory.mktemp("faulty"))
    (sim,) = (plugin.path for plugin in tb.plugins() if plugin.name == "sim")
    return lambda fault: found | {"WRAPPED": str(sim), "FAULT": fault}


def run(command, *arguments, **environment):
    ended = subprocess.run(
        [command, *arguments, "--json"],
        capture_output=True,
        env=os.environ | environment,
        timeout=900,
    )
    assert ended.stdout, ended.stderr
    return ended.returncode, json.loads(ended.stdout)


@pytest.fixture
def conform(command, tmp_path_factory):
    def conform(*arguments, **environment):
        scratch = tmp_path_factory.mktemp("t")
        status, rows = run(command, "conform", *arguments, TMPDIR=str(scratch), **environment)
        assert status == any(row["result"] == "failed" for row in rows)
        assert list(scratch.glob("tensorbus-conform-*")) == []
        return {f"{row['capability']}/{row['check']}": row for row in rows}

    return conform


def having(report, *results):
    return {name: row["detail"] for name, row in report.items() if row["result"] in results}


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "name",
    [
        "sim:0",
        pytest.param("cpu", marks=FULL),
        pytest.param("sim:1", marks=FULL),
        pytest.param("opencl:0", marks=FULL),
        pytest.param("cuda:0", marks=pytest.mark.gpu),
    ],
)
def test_each_back_end_conforms(conform, name):
    try:
        tb.device(name)
    except tb.Error as error:
        pytest.skip(str(error))
    report = conform(name)
    assert having(report, "failed", "not run") == {}
    assert {"kernels/reductions", "tensors/snapshots"} <= set(having(report, "passed"))
    assert "source_pass/rewriting" in having(report, "not offered")


def slow(*case):
    return pytest.param(*case, marks=FULL)


@pytest.mark.parametrize(
    ("fault", "check", "cause"),
    [
        ("one uuid", "device/properties", "the same UUID"),
        ("uuid of the process", "device/properties", "second process"),
        ("odd warp", "device/properties", "warp_width is 24"),
        ("crash in initialize", "device/properties", "Aborted"),
        ("one current device", "device/current device", "finds faulty:1"),
        ("short copy", "memory/copies", "within the device"),
        ("long fill", "memory/fill", "byte 1 of"),
        ("exit", "memory/fill", "exited with status 0"),
        ("wrong status", "memory/out of memory", "status 6"),
        ("one stream synchronized", "streams/synchronizing the device", "synchronize_device"),
        ("early event", "streams/events", "query_event"),
        ("no wait", "streams/waits", "another's event"),
        ("one stream recorded", "device_events/every stream", "whole device"),
        ("short range", "pointer_queries/kinds and ranges", "does not hold"),
        ("private mapping", "sharing/mappings", "second mapping"),
        ("private mapping", "sharing/another process", "second process"),
        ("private mapping", "tensors/snapshots", "second process"),
        ("handle to other memory", "exporting/another process", "exported memory"),
        ("crash in the second process", "exporting/another process", "second process was killed"),
        ("flat grid", "kernels/indices", "tb_block_count(2) as 1, not 4"),
        ("grid of 16 bits", "kernels/limits", "tb_block_count(0)"),
        ("less shared memory", "kernels/dynamic shared memory", "rotate_dynamic"),
        ("launch on the default stream", "kernels/stream order", "20 launches"),
        ("silent pass", "source_pass/rewriting", "wrote nothing"),
        ("one batch of flags", "stream_flags/writes", "flag 127"),
        ("no flag wait", "stream_flags/waits", "passed a flag"),
        ("flags on the default stream", "stream_flags/stream order", "another stream"),
        ("any peer", "peer_access/mappings", "no device"),
        slow("no options", "kernels/compiling", "ANSWER"),
        slow("no log", "kernels/error log", "does not name"),
        slow("pass that adds a line", "kernels/error log", "437"),
        slow("lost parameter", "kernels/parameters", "said to have 3"),
        slow("other warp", "kernels/indices", "not 32"),
        slow("no barrier", "kernels/barrier", "word"),
        slow("unshared memory", "kernels/static shared memory", "word"),
        slow("misaligned shared memory", "kernels/dynamic shared memory", "word 0 of 5"),
        slow("wrong numbers", "kernels/atomics", "tb_atomic_max on i32"),
        slow("wrong numbers", "kernels/conversions", "tb_bf16_from_f32"),
        slow("wrong numbers", "kernels/maths", "tb_round_f32"),
        slow("wrong numbers", "kernels/shuffles and votes", "tb_warp_shuffle_u32"),
        slow("wrong numbers", "kernels/reductions", "tb_warp_sum_i32"),
        slow("changing identity", "module_cache/another process", "compiled again"),
    ],
)
def test_a_fault_fails_its_check(conform, faulty, fault, check, cause):
    failures = having(conform("faulty:0", "--only", check, **faulty(fault)), "failed")
    assert list(failures) == [check]
    assert cause in failures[check]


@FULL
def test_the_faulty_plugin_conforms_without_a_fault(conform, faulty):
    report = conform("faulty:0", **faulty("none"))
    assert set(having(report, "passed")) == set(report)


def test_the_checks_after_a_crash_still_run(conform, faulty):
    report = conform("faulty:0", "--only", "memory", **faulty("crash"))
    assert [row["result"] for row in report.values()] == ["passed", "passed", "failed", "passed"]
    assert "Aborted" in report["memory/fill"]["detail"]


def test_a_hang_is_a_failure_that_ends_the_run(conform, faulty):
    only = ["--only", "memory/fill", "--only", "streams/events"]
    report = conform("faulty:0", *only, "--timeout", "1", **faulty("hang"))
    assert having(report, "failed") == {"memory/fill": "it did not end within 1 s"}
    assert list(having(report, "not run")) == ["streams/events"]


def test_what_a_plugin_prints_stays_out_of_the_report(conform, faulty):
    assert having(conform("faulty:0", "--only", "memory/fill", **faulty("chatter")), "passed")


def test_an_unknown_device_or_check_is_a_failure(conform, command):
    report = conform("tpu:0")
    assert "unknown type" in having(report, "failed")["device/properties"]
    assert len(having(report, "not run")) == len(report) - 1
    ended = subprocess.run([command, "conform", "cpu", "--only", "memry"], capture_output=True)
    assert (ended.returncode, b"memry" in ended.stderr) == (1, True)


@pytest.mark.parametrize(
    ("shape", "lacks"),
    [
        ("newer minor", set()),
        ("size within an entry", LATER_CAPABILITIES),
        ("older", {"kernels", "module_cache", *LATER_CAPABILITIES}),
    ],
)
def test_a_shorter_or_longer_table_loads(command, conform, faulty, shape, lacks):
    devices = {row["name"]: row for row in run(command, "devices", **faulty(shape))[1]}
    whole = {*devices["sim:0"]["capabilities"], "source_pass"}
    assert set(devices["faulty:0"]["capabilities"]) == whole - lacks
    assert devices["faulty:1"]["warp_width"] == (0 if "kernels" in lacks else 64)
    assert having(conform("faulty:0", "--only", "memory/fill", **faulty(shape)), "passed")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("newer major", "its ABI is 2.0"),
        ("no fill", "required entry fill"),
        ("no launch", "only some of the entries for kernels"),
        ("size within the required", "required entry synchronize_device"),
        ("size within the header", "size is 12"),
        ("failure with no reason", "did not start"),
        ("negative count", "-3 devices"),
    ],
)
def test_an_unusable_plugin_says_why_and_leaves_the_others(conform, faulty, fault, cause):
    only = ["--only", "device/properties"]
    assert cause in conform("faulty:0", *only, **faulty(fault))["device/properties"]["detail"]
    assert having(conform("sim:0", *only, **faulty(fault)), "passed")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("crash in the entry", "faulty.so"),
        slow("crash in initialize", "Aborted"),
        slow("newer major", "its ABI is 2.0"),
        slow("no fill", "required entry fill"),
    ],
)
def test_doctor_names_a_broken_plugin_and_examines_the_others(command, faulty, fault, cause):
    # With no compiler it is quick, and has something to say about kernels.
    hidden = {"CXX": "no-such-compiler", "CUDA_VISIBLE_DEVICES": "", "OCL_ICD_VENDORS": "/absent"}
    status, rows = run(command, "doctor", **faulty(fault), **hidden)
    findings = {(row["subject"], row["check"]): (row["ok"], row["detail"]) for row in rows}
    assert (status, findings["faulty", "plugin"][0]) == (0, False)
    assert cause in findings["faulty", "plugin"][1]
    assert findings["sim:0", "sharing"][0]
    assert not findings["cpu", "kernels"][0]
    assert "no-such-compiler" in findings["cpu", "kernels"][1]


def test_a_half_copied_plugin_says_so_and_leaves_the_others(tmp_path):
    whole = next(plugin.path for plugin in tb.plugins() if plugin.name == "sim")
    (tmp_path / "cut.so").write_bytes(whole.read_bytes()[:5000])
    ask = """
        import tensorbus as tb
        print(tb.device("sim:0"), *(p.problem for p in tb.plugins() if p.name == "cut"))
    """
    said = run_python(ask, TENSORBUS_PLUGIN_PATH=f"{tmp_path}:{whole.parent}")
    assert said.startswith("sim:0 it does not load: it is cut short")


def test_the_pass_rewrites_cached_modules_too_and_keys_the_cache(faulty):
    program = """
        import os
        import tensorbus as tb
        device = tb.device("faulty:0")
        out = tb.empty((1,), "uint8", device=device)
        for bonus in "121":
            os.environ["BONUS"] = bonus
            module = device.compile("TB_KERNEL(put, TB_GLOBAL tb_u8* out) { *out = 40 + BONUS; }")
            module.kernel("put").launch(1, 1, (out,))
            print(out.copy_to("cpu").tobytes()[0], module.cached)
    """
    assert run_python(program, **faulty("none")).splitlines() == ["41 False", "42 False", "41 True"]


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    """The example, built elsewhere with nothing of ours in sight but the installed plugin.h."""
    prefix, folder = tmp_path_factory.mktemp("prefix"), tmp_path_factory.mktemp("vendor")
    install = ["cmake", "--install", ROOT / "build", "--prefix", prefix, "--component", "headers"]
    subprocess.run(install, check=True, capture_output=True)
    (folder / "tensorbus").mkdir()
    shutil.copy(prefix / "include/tensorbus/plugin.h", folder / "tensorbus")
    return build_plugin(Path(shutil.copy(ROOT / "examples/plugin/toy.c", folder)), folder, folder)


@FULL
def test_the_example_plugin_conforms(conform, toy):
    report = conform("toy:0", **toy)
    assert having(report, "failed", "not run") == {}
    assert {"kernels/maths", "tensors/snapshots"} <= set(having(report, "passed"))
    assert "sharing/mappings" in having(report, "not offered")


def test_a_snapshot_on_the_example_plugin_outlives_its_publisher(bus_dir, toy):
    publish = """
        import tensorbus as tb
        from support import on_device, random_bytes
        tb.Bus().publish("model", {"w": on_device(random_bytes(999), "toy:0")}, persist=True)
    """
    read = """
        import tensorbus as tb
        tensor = tb.Bus().open("model")["w"]
        print(tensor.device, tensor.copy_to("cpu").tobytes().hex())
    """
    run_python(publish, **toy)
    assert run_python(read, **toy) == f"toy:0 {random_bytes(999).tobytes().hex()}"
