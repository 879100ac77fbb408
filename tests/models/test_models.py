"""Spin searches every state of each model, and catches each bug that is seeded in it.

To see how one fails, run `spin -t -p` in the test's folder with the model and the same -D options.
"""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent
HANG = "invalid end state"

RING = dict(READERS=1, MESSAGES=3, LONGEST=0, DROPS=0, HOLDS=0, REWINDS=0, SLEEPS=0, KILLS=0)
STEP = dict(RANKS=2, CALLS=2, STRAYS=1, SLEEPS=1, MISHAPS=0)
SEMAPHORES = dict(RANKS=2, BARRIERS=4, PARITIES=0b0110, MISHAPS=1)
COMMIT = dict(PUBLISHERS=1, COMMITS=2, OPENS=1, KILLS=1, PERSISTS=1, GIVES_UP=0, REMOVES=0)

#: A search's first word names its model. Each has up to about two million states.
SEARCHES = {
    "ring that wraps": RING | dict(MESSAGES=4, LONGEST=3, HOLDS=1, REWINDS=1),
    "ring that drops": RING | dict(MESSAGES=4, LONGEST=2, DROPS=1, KILLS=1),
    "ring with kills": RING | dict(MESSAGES=4, HOLDS=1, SLEEPS=1, KILLS=1),
    "ring with one sleeper": RING | dict(MESSAGES=5, HOLDS=1, SLEEPS=1),
    "ring with two sleepers": RING | dict(READERS=2, MESSAGES=2, SLEEPS=1),
    "ring with two readers": RING | dict(READERS=2, LONGEST=2),
    "ring with two readers and kills": RING | dict(READERS=2, KILLS=1),
    "step of two ranks": STEP | dict(CALLS=4),
    "step with mishaps": STEP | dict(MISHAPS=1),
    "step of three ranks": STEP | dict(RANKS=3, CALLS=1, SLEEPS=0),
    "semaphores with mishaps": SEMAPHORES,
    "semaphores of three ranks": SEMAPHORES | dict(RANKS=3, MISHAPS=0),
    "semaphores of three with mishaps": SEMAPHORES | dict(RANKS=3, BARRIERS=2, PARITIES=0),
    "commit that reuses memory": COMMIT | dict(COMMITS=3, REMOVES=1),
    "commit that is given up": COMMIT | dict(PERSISTS=0, GIVES_UP=1),
    "commit through two kills": COMMIT | dict(KILLS=2),
    "commit of two publishers": COMMIT | dict(PUBLISHERS=2, COMMITS=1, OPENS=2),
}

#: The search that meets each bug, and what Spin must then report.
BUGS = {
    "SKIPPED_TAIL_IS_FREE": ("ring that wraps", "is_whole"),
    "LOAD_FOR_EXCHANGE": ("ring with one sleeper", HANG),
    "FLAGS_IN_THE_OTHER_ORDER": ("ring with one sleeper", HANG),
    "END_ASKED_LAST": ("ring with kills", "next==announced"),
    "NO_SENTINEL": ("ring with kills", HANG),
    "UNBOUNDED_SLEEP": ("ring with kills", HANG),
    "ONE_SLOT": ("step of two ranks", ".note==step"),
    "DECLINER_RUNS_ON": ("step of two ranks", ".note==step"),
    "RELEASE_WITHOUT_CHECK": ("step with mishaps", "read_right"),
    "ANY_LEAVER_IS_BLAMED": ("step of three ranks", "blamed"),
    "BELL_IS_TRUSTED": ("step of two ranks", HANG),
    "SET_BEFORE_CLEAR": ("semaphores of three ranks", "has_room"),
    "NOBODY_LOOKS_FOR_LEAVERS": ("semaphores with mishaps", "has_room"),
    "RELEASE_BEFORE_RECORD": ("semaphores with mishaps", "worked"),
    "LEDGER_BEFORE_JOURNAL": ("commit of two publishers", "journal.version>="),
    "REPEATS_ARE_NEW": ("commit through two kills", "assertion violated"),
    "ANY_OFFER_IS_TAKEN": ("commit that reuses memory", "gone["),
    "REMOVAL_NOT_RECORDED": ("commit that reuses memory", "installed!=journal.id"),
    "READER_PINS_FOR_ITSELF": ("commit that reuses memory", "memory["),
    "PIN_ASKED_FIRST": ("commit that reuses memory", "memory["),
}

pytestmark = pytest.mark.skipif(not shutil.which("spin"), reason="Spin is not installed")


def search(folder, name, *options):
    """Gives the verifier's report."""

    def run(*command):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    model = shutil.copy(FOLDER / f"{name.split()[0]}.pml", folder)
    settings = [f"-D{key}={value}" for key, value in SEARCHES[name].items()]
    run("spin", *settings, *options, "-a", model)
    run("cc", "-w", "-DSAFETY", "-DMEMLIM=2048", "-o", "pan", "pan.c")
    return run("./pan", "-n", "-b", "-m10000", "-w22")


@pytest.mark.parametrize("name", SEARCHES)
def test_no_state_breaks_a_promise(tmp_path, name):
    report = search(tmp_path, name)
    print(report)
    assert "errors: 0" in report
    assert not re.search("not completed|depth too small|out of memory|MEMLIM", report)


@pytest.mark.parametrize("bug", BUGS)
def test_a_seeded_bug_is_caught(tmp_path, bug):
    name, symptom = BUGS[bug]
    first_error = re.search(r"^pan:1: .*", search(tmp_path, name, f"-DBUG_{bug}"), re.MULTILINE)
    assert first_error and symptom in first_error[0]


def test_every_seeded_bug_is_tried():
    models = "".join(model.read_text() for model in FOLDER.glob("*.pml"))
    assert set(re.findall(r"BUG_(\w+)", models)) == set(BUGS)
