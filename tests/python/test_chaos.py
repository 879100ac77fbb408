"""Runs of tests/chaos, and proof that its checks can fail."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from probes import is_running

full = pytest.mark.full


def chaos(words, sabotage=""):
    """The sabotage runs first, so every process of the run inherits it."""
    here = Path(__file__).parent
    source = f"""
import os, sys, time
sys.path += [{str(here)!r}, {str(here.parent)!r}]
import tensorbus as tb
from chaos.__main__ import main

def wrap(owner, name):
    real = getattr(owner, name)
    return lambda fake: setattr(owner, name, lambda *a, **k: fake(real, *a, **k))

{textwrap.dedent(sabotage)}
main()
"""
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    arguments = [sys.executable, "-c", source, *words.split()]
    return subprocess.run(arguments, env=environment, capture_output=True, text=True, timeout=170)


@pytest.mark.parametrize(
    ("kills", "options"),
    [
        (80, "--seed 1"),
        pytest.param(100, "--seed 3 --device sim:0", marks=full),
        pytest.param(50, "--seed 4 --device sim:0 --careful", marks=full),
        pytest.param(20, "--seed 5 --device cuda:0", marks=[full, pytest.mark.gpu(alone=True)]),
    ],
)
def test_nothing_is_lost_torn_stuck_or_leaked(kills, options):
    ended = chaos(f"--kills {kills} {options}")
    assert ended.returncode == 0, ended.stderr
    assert f"kills: {kills} (" in ended.stdout


SABOTAGES = {
    "a wrong byte": (
        """
        @wrap(tb.Bus, "publish")
        def _(real, bus, name, tensors, **options):
            if name == "sealed":
                tensors["b"] = tensors["b"].copy()
                tensors["b"].view("uint8")[1, 7] ^= 1
            return real(bus, name, tensors, **options)
        """,
        "of sealed has 1 wrong bytes",
    ),
    "a version that falls": (
        """
        @wrap(tb.Bus, "publish")
        def _(real, bus, name, *rest, **options):
            version = real(bus, name, *rest, **options)
            return min(version, 1) if name == "contested" else version
        """,
        "contested (got version 1 after|had two versions 1)",
    ),
    "a lost name": (
        """
        @wrap(tb.Bus, "publish")
        def _(real, bus, name, *rest, **options):
            return real(bus, name, *rest, **options | {"persist": name == "sealed"})
        """,
        "kept was lost",
    ),
    "a lost message": (
        """
        @wrap(tb.Reader, "receive")
        def _(real, reader, **options):
            message = real(reader, **options)
            return real(reader, **options) if message.sequence == 5 else message
        """,
        "message 6 of edition .* in place of 5",
    ),
    "a wrong sum": (
        """
        @wrap(tb.Group, "all_reduce")
        def _(real, group, tensor):
            real(group, tensor, "max")
        """,
        "all_reduce in call .* wrong bytes",
    ),
    "a hang": (
        """
        @wrap(tb.Group, "close")
        def _(real, group):
            while group.size == 3 and group.rank == 0 and group.lost_ranks() == [1]:
                time.sleep(1)
            real(group)
        """,
        "the rank 0.* made no progress",
    ),
    "a leak": (
        """
        hoard = []

        @wrap(tb.Bus, "reader")
        def _(real, *arguments, **options):
            hoard.append(tb.empty((1,), "uint8"))
            return real(*arguments, **options)
        """,
        r"reader 0 of events went from \d+ to \d+ bytes of open memfds",
    ),
}


@pytest.mark.parametrize(
    "fault", [pytest.param(each, marks=[full] * (n > 0)) for n, each in enumerate(SABOTAGES)]
)
def test_the_harness_objects_to(fault):
    sabotage, complaint = SABOTAGES[fault]
    patience = 4 if fault in ("a hang", "a leak") else 30
    ended = chaos(
        f"--seed 7 --kills {40 if fault == 'a leak' else 1000} --patience {patience}", sabotage
    )
    assert ended.returncode == 1
    assert re.search(f"(?s)FAILED with --seed 7.*{complaint}", ended.stderr), ended.stderr


def test_a_failed_run_ends_a_process_that_it_has_not_heard_of():
    sabotage = """
        @wrap(tb.Bus, "publish")
        def _(*_, **__):
            quiet = [(os.POSIX_SPAWN_CLOSE, 1), (os.POSIX_SPAWN_CLOSE, 2)]
            stray = os.posix_spawnp("sleep", ["sleep", "20"], os.environ, file_actions=quiet)
            os.write(1, b"%d\\n" % stray)
            raise RuntimeError("no publishing")
        """
    ended = chaos("--kills 1", sabotage)
    assert "no publishing" in ended.stderr
    strays = ended.stdout.split()
    assert strays
    assert not any(map(is_running, strays))
