"""The cache of compiled modules on disk."""

import contextlib
import os
import signal
import subprocess
import threading

import pytest

import tensorbus as tb
from support import PATIENCE, python_process, run_python
from support_kernels import STORE, stored_by

SEVEN = STORE.replace("VALUE", "7")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORBUS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def outcome(source=SEVEN, device="cpu", **options):
    module = tb.device(device).compile(source, **options)
    return module.cached, stored_by(module)


def program(device="cpu", before=""):
    return f"""
        import tensorbus as tb
        {before}
        module = tb.device({device!r}).compile({SEVEN!r})
        out = tb.empty(1, "int32", module.device)
        module.kernel("store").launch(1, 1, [out])
        print(module.cached, out.tobytes()[0])
    """


def install_compiler(monkeypatch, path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o700)
    monkeypatch.setenv("CXX", str(path))


def test_another_process_finds_the_module(kernel_device):
    # Neither is this process, in which a framework may have loaded another copy of the compiler.
    assert run_python(program(kernel_device)) == "False 7"
    assert run_python(program(kernel_device)) == "True 7"


def test_each_part_of_the_key_causes_a_miss(tmp_path, monkeypatch):
    assert outcome(STORE, options=["-DVALUE=1"]) == (False, 1)
    assert outcome(STORE, options=["-DVALUE=1"]) == (True, 1)
    assert outcome(STORE, options=["-DVALUE=2"]) == (False, 2)
    assert outcome(STORE.replace("VALUE", "-VALUE"), options=["-DVALUE=1"]) == (False, -1)
    for device, width in [("cpu", 1), ("sim:0", 32), ("sim:1", 64)]:
        assert outcome(STORE, device, options=["-DVALUE=TB_WARP_WIDTH"]) == (False, width)
    for name in ("a", "bc"):
        found = outcome(STORE, options=["-DVALUE=sizeof(__FILE__)"], name=name)
        assert found == (False, len(name) + 1)
    for value in (5, 66):
        install_compiler(monkeypatch, tmp_path / "compiler", f'exec c++ -DVALUE={value} "$@"')
        assert outcome(STORE) == (False, value)


def test_a_linked_file_is_linked_anew(tmp_path):
    source = 'extern "C" int linked();\n' + STORE.replace("VALUE", "linked()")
    for value in (1, 2):
        command = ["cc", "-xc", "-fPIC", "-c", "-o", tmp_path / "linked.o", "-"]
        subprocess.run(command, input=f"int linked() {{ return {value}; }}", text=True, check=True)
        assert outcome(source, options=[f"-Wl,{tmp_path}/linked.o"]) == (False, value)


def test_a_module_for_this_machines_processor_is_not_kept(folder):
    assert outcome(STORE, options=["-DVALUE=3", "-mtune=native"]) == (False, 3)
    assert not folder.exists()


def test_the_log_is_cached_with_the_module():
    first, second = (tb.device("cpu").compile("#warning look here") for _ in range(2))
    assert second.cached
    assert "look here" in first.log
    assert second.log == first.log


def test_the_cache_can_be_passed_over(folder):
    assert outcome(cache=False) == (False, 7)
    assert not folder.exists()


def test_a_damaged_entry_is_rebuilt(folder):
    outcome()
    (entry,) = folder.iterdir()
    good = entry.read_bytes()
    flipped = bytearray(good)
    flipped[-5000] ^= 1
    for damaged in (b"", good[:-1], flipped, good + b"\0"):
        entry.write_bytes(damaged)
        assert [outcome(), outcome()] == [(False, 7), (True, 7)]


def test_an_entry_under_anothers_name_is_not_used(folder):
    outcome()
    (seven,) = folder.iterdir()
    outcome(STORE, options=["-DVALUE=8"])
    (eight,) = set(folder.iterdir()) - {seven}
    eight.replace(seven)
    assert outcome() == (False, 7)


def test_racing_processes_all_get_the_module_and_leave_one_entry(folder):
    racer = program(before="print('ready', flush=True); input()")
    with contextlib.ExitStack() as stack:
        racers = [stack.enter_context(python_process(racer))[0] for _ in range(4)]
        for process in racers:
            print(file=process.stdin, flush=True)
        assert [process.stdout.read().split()[1] for process in racers] == ["7"] * 4
    assert len(list(folder.iterdir())) == 1
    assert outcome() == (True, 7)


def test_a_process_killed_while_it_compiles_holds_up_nobody(folder, tmp_path, monkeypatch):
    script = 'if [ -n "$FATAL" ]; then kill -9 $PPID; else exec c++ "$@"; fi'
    install_compiler(monkeypatch, tmp_path / "compiler", script)
    victim = program(before="print('ready', flush=True)")
    with python_process(victim, FATAL="1", TMPDIR=str(tmp_path)) as (process, _):
        assert process.wait(PATIENCE) == -signal.SIGKILL
    assert not list(folder.iterdir())
    assert [outcome(), outcome()] == [(False, 7), (True, 7)]


def test_other_threads_run_while_the_compiler_does(tmp_path, monkeypatch):
    os.mkfifo(gate := tmp_path / "gate")
    script = f'timeout 20 cat "{gate}" && exec c++ -DVALUE=3 "$@"'
    install_compiler(monkeypatch, tmp_path / "compiler", script)

    def answer():
        # The pipe holds less than this, and each write needs the GIL.
        with open(gate, "wb", buffering=0) as pipe:
            for _ in range(100):
                pipe.write(b" " * 1000)

    thread = threading.Thread(target=answer, daemon=True)
    thread.start()
    assert outcome(STORE) == (False, 3)
    thread.join()


@pytest.mark.parametrize("shared", ["folder", "entry"])
def test_what_another_user_could_have_written_is_not_run(folder, shared):
    outcome()
    (entry,) = folder.iterdir()
    path = folder if shared == "folder" else entry
    path.chmod(path.stat().st_mode | 0o020)
    assert outcome() == (False, 7)


def test_a_folder_that_cannot_be_made_only_costs_time(folder):
    folder.touch()
    assert [outcome(), outcome()] == [(False, 7)] * 2


def test_a_folder_that_cannot_be_written_only_costs_time(folder):
    folder.mkdir(0o500)
    if os.access(folder, os.W_OK):
        pytest.skip("this user can write any folder")
    assert outcome() == (False, 7)
    assert not list(folder.iterdir())


@pytest.mark.parametrize("how", ["#include", "# \\\n  include", "%:include", "option"])
def test_a_change_to_an_included_file_is_seen(tmp_path, how):
    header = tmp_path / "value.h"
    source = STORE if how == "option" else f'{how} "{header}"\n{STORE}'
    for value in (1, 2):
        header.write_text(f"#define VALUE {value}\n")
        options = ["-include", str(header)] if how == "option" else []
        assert outcome(source, options=options) == (False, value)
