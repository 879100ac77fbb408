"""What a user gets from each way to install, in a clean environment outside the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(3600)

ROOT = Path(__file__).resolve().parents[2]
HIDDEN = ("PYTHONPATH", "LD_LIBRARY_PATH", "TENSORBUS_PLUGIN_PATH", "VIRTUAL_ENV")
#: With the options and the relative paths of ./build, a build is served from that one's cache.
CACHED = {
    "CMAKE_ARGS": "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DTENSORBUS_WERROR=ON",
    "SKBUILD_BUILD_DIR": "build",
    "CCACHE_BASEDIR": tempfile.gettempdir(),
}


def run(*command, status=0, **settings):
    environment = {key: value for key, value in os.environ.items() if key not in HIDDEN}
    environment |= (CACHED if shutil.which("ccache") else {}) | settings
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENSORBUS_CACHE_DIR", str(tmp_path / "modules"))
    monkeypatch.setenv("TENSORBUS_DIR", str(tmp_path / "bus"))
    yield
    # A keeper ends when its socket goes.
    shutil.rmtree(tmp_path / "bus", ignore_errors=True)


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--sdist", "--outdir", folder, ROOT)
    (archive,) = folder.glob("*.tar.gz")
    return archive


@pytest.fixture(scope="module")
def wheel(sdist):
    run(sys.executable, "-m", "pip", "wheel", "--no-cache-dir", "-w", sdist.parent, sdist)
    (built,) = sdist.parent.glob("tensorbus-*.whl")
    return built


def install(requirement):
    environment = Path("venv").resolve()
    run(sys.executable, "-m", "venv", environment)
    run(environment / "bin/python", "-m", "pip", "install", requirement, "numpy")
    return environment


def check_main_job(environment):
    """The two programs with which the README opens."""
    python = environment / "bin/python"
    publisher, reader, *_ = re.findall(
        "```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S
    )
    run(python, "-c", publisher)
    shown = run(python, "-c", reader + "print(w.tolist(), tb.__file__)").splitlines()[-1]
    assert shown.startswith(f"[[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]] {environment}")
    assert run(environment / "bin/tensorbus", "ls").splitlines()[1].startswith("model ")


def check_command(command):
    findings = json.loads(run(command, "doctor", "--json"))
    working = {(row["subject"], row["check"]) for row in findings if row["ok"]}
    assert {("cpu", "sharing"), ("sim:0", "sharing"), ("sim:0", "strided copy")} <= working
    run(command, "cc", ROOT / "examples/ring.c", "-o", "ring")
    check_ring(command, "./ring")


def check_ring(command, program):
    assert "PE 0 got 1," in run(command, "run", "-n", "2", program)


def check_consumers(prefix):
    """The examples in C++ and in C, built with CMake and then with pkg-config."""
    shutil.copytree(ROOT / "tests/install/consumer", "consumer")
    for example in "share.cpp", "ring.c":
        shutil.copy(ROOT / "examples" / example, "consumer")
    run("cmake", "-S", "consumer", "-B", "by-cmake", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "by-cmake")

    def flags(package):
        (found,) = prefix.glob("lib*/**/pkgconfig")
        words = run("pkg-config", "--cflags", "--libs", package, PKG_CONFIG_PATH=str(found))
        return [*shlex.split(words), f"-Wl,-rpath,{found.parent}"]

    os.mkdir("by-flags")
    run("c++", "-std=c++20", "consumer/share.cpp", "-o", "by-flags/share", *flags("tensorbus"))
    run("cc", "consumer/ring.c", "-o", "by-flags/ring", *flags("tensorbus-shmem"))
    for folder in "by-cmake", "by-flags":
        assert run(f"{folder}/share").endswith(": the sum of w is 21\n")
        check_ring(prefix / "bin/tensorbus", f"{folder}/ring")


def test_from_an_sdist(sdist):
    check_main_job(install(sdist))


def test_from_a_git_url():
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    check_main_job(install(f"git+{ROOT.as_uri()}"))


def test_from_a_wheel(wheel):
    environment = install(wheel)
    check_main_job(environment)
    check_command(environment / "bin/tensorbus")
    script = "import tensorbus as tb; print(*(p.path for p in tb.plugins() if p.name == 'cuda'))"
    assert Path(run(environment / "bin/python", "-c", script).strip()).is_relative_to(environment)
    (package,) = environment.glob("lib/python*/site-packages/tensorbus")
    assert (package / "include/tensorbus/device/group.cuh").is_file()
    check_consumers(package)

    Path("typed.py").write_text(
        "import tensorbus as tb\n"
        "version: str = tb.Bus().publish('model', {})\n"
        "tb.Bus().reader('events').receive(timeout='soon')\n"
    )
    options = "--strict", "--python-executable", environment / "bin/python"
    report = run(sys.executable, "-m", "mypy", *options, "typed.py", status=1)
    assert re.findall(r"typed.py:(\d): error: .*\[(.*)\]", report) == [
        ("2", "assignment"),
        ("3", "arg-type"),
    ]


def test_from_cmake_after_the_tree_has_moved():
    run("cmake", "--install", ROOT / "build", "--prefix", "staged")
    prefix = Path("staged").rename("moved").resolve()
    check_command(prefix / "bin/tensorbus")
    check_consumers(prefix)
