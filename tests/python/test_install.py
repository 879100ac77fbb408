"""What a user gets from pip install and from cmake --install, with the build tree out of reach."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tensorbus as tb

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

ROOT = Path(__file__).resolve().parents[2]

CONSUMER_BUILD = """
cmake_minimum_required(VERSION 3.25)
project(consumer C CXX)
find_package(tensorbus REQUIRED)
add_executable(consumer consumer.cpp)
target_link_libraries(consumer PRIVATE tensorbus::tensorbus)
add_executable(ring ${RING})
target_link_libraries(ring PRIVATE tensorbus::shmem)
"""

CONSUMER = """
#include <tensorbus/tensorbus.hpp>
namespace tb = tensorbus;

int main() {
  const char bytes[] = "shared";
  tb::Bus().publish("from c++", {{"w", tb::from_blob(bytes, {6}, tb::uint8)}}, {.persist = true});
  try {
    static_cast<void>(tb::Bus().open("absent"));
  } catch (const tb::NotFound&) {
    return 0;
  }
  return 1;
}
"""


def run(*command, cwd):
    hidden = ("PYTHONPATH", "LD_LIBRARY_PATH", "TENSORBUS_PLUGIN_PATH")
    environment = {key: value for key, value in os.environ.items() if key not in hidden}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def check_command(command, cwd):
    findings = json.loads(run(command, "doctor", "--json", cwd=cwd))
    working = {(row["subject"], row["check"]) for row in findings if row["ok"]}
    assert {("cpu", "sharing"), ("sim:0", "sharing"), ("sim:0", "strided copy")} <= working
    run(command, "cc", ROOT / "examples" / "ring.c", "-o", "ring", cwd=cwd)
    assert run(command, "run", "-n", "2", "./ring", cwd=cwd).startswith("PE 0 got 1,")


def test_pip_installs_the_package_the_command_and_the_plugins(bus_dir, tmp_path):
    environment = tmp_path / "venv"
    python = environment / "bin" / "python"
    run(sys.executable, "-m", "venv", environment, cwd=tmp_path)
    run(python, "-m", "pip", "install", ROOT, cwd=tmp_path)
    check_command(environment / "bin" / "tensorbus", tmp_path)

    script = (
        "import tensorbus as tb;"
        "tb.Bus().publish('from python', {'w': b'shared'}, persist=True);"
        "print(*(plugin.path for plugin in tb.plugins() if plugin.name in ('cuda', 'sim')))"
    )
    plugins = [Path(path) for path in run(python, "-c", script, cwd=tmp_path).split()]
    assert [path.is_relative_to(environment) for path in plugins] == [True, True]
    headers = run(python, "-c", "import tensorbus as t; print(t.include_directory())", cwd=tmp_path)
    assert Path(headers.strip(), "tensorbus/device/group.cuh").is_file()
    with tb.Bus() as bus:
        assert bus.open("from python")["w"].tobytes() == b"shared"


def test_an_installed_tree_serves_find_package_after_it_has_moved(bus_dir, tmp_path):
    run("cmake", "--install", ROOT / "build", "--prefix", tmp_path / "staged", cwd=tmp_path)
    prefix = (tmp_path / "staged").rename(tmp_path / "moved")
    check_command(prefix / "bin" / "tensorbus", tmp_path)

    (tmp_path / "CMakeLists.txt").write_text(CONSUMER_BUILD)
    (tmp_path / "consumer.cpp").write_text(CONSUMER)
    options = f"-DCMAKE_PREFIX_PATH={prefix}", f"-DRING={ROOT}/examples/ring.c"
    run("cmake", "-B", "build", "-G", "Ninja", *options, cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    run(tmp_path / "build" / "consumer", cwd=tmp_path)
    with tb.Bus() as bus:
        assert bus.open("from c++")["w"].tobytes() == b"shared"
