"""Fixtures for all the Python tests. Each test has a bus of its own."""

import contextlib
import functools
import os
import re
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import gpu_turns
import tensorbus as tb
from probes import eventually
from support_hosts import has_network, two_hosts
from support_sim import Sim
from tensorbus.__main__ import command_path

CUDA = pytest.param("cuda:0", marks=pytest.mark.gpu)


@functools.cache
def _why_absent(name):
    for plugin in tb.plugins():
        if plugin.name == name:
            return None if plugin.devices else plugin.problem or "no device"
    return f"there is no {name} plugin"


# It comes first, so that waiting for a turn does not count towards the test's timeout.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    marker = item.get_closest_marker("gpu")
    with gpu_turns.turn(marker.kwargs.get("alone")) if marker else contextlib.nullcontext():
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := _why_absent("cuda")):
        pytest.skip(f"needs a CUDA device: {problem}")


@pytest.fixture(scope="session", autouse=True)
def _private_module_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSORBUS_CACHE_DIR", str(tmp_path_factory.mktemp("modules")))
        patch.setenv("POCL_CACHE_DIR", str(tmp_path_factory.mktemp("pocl")))
        # PoCL would compile each kernel again for each size of block.
        patch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")
        yield


@pytest.fixture
def bus_dir(monkeypatch):
    # Not under tmp_path, which can be longer than the path of a socket may be.
    directory = Path(tempfile.mkdtemp(prefix="tensorbus-test-"))
    monkeypatch.setenv("TENSORBUS_DIR", str(directory))
    yield directory

    # A keeper that a client was starting as the test ended may come after the first stop.
    def is_gone():
        if directory.exists():
            tb.stop(directory)
            shutil.rmtree(directory, ignore_errors=True)
        return not directory.exists()

    eventually(is_gone)


@pytest.fixture
def bus(bus_dir):
    with tb.Bus(bus_dir) as connected:
        yield connected


@pytest.fixture
def hosts():
    if not has_network():
        pytest.skip("needs a build with UCX")
    with two_hosts() as both:
        yield both


@pytest.fixture
def secret(monkeypatch):
    if not has_network():
        pytest.skip("needs a build with UCX")
    monkeypatch.setenv("TENSORBUS_SECRET", shared := secrets.token_hex(16))
    return shared


@pytest.fixture
def far(secret):
    """Makes a bus that is offered on loopback, whose server is its `server`."""
    with contextlib.ExitStack() as stack:

        def make():
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="tensorbus-test-"))
            stack.callback(tb.stop, directory)
            bus = stack.enter_context(tb.Bus(directory))
            bus.server = stack.enter_context(tb.Server(bus, "127.0.0.1:0"))
            return bus

        yield make


@pytest.fixture(params=["cpu", "sim:0", CUDA])
def device(request):
    return request.param


@pytest.fixture(params=["sim:0", CUDA])
def accelerator(request):
    return request.param


@pytest.fixture(params=["cpu", "sim:0", "sim:1", "opencl:0", CUDA])
def kernel_device(request):
    """Their warps have 1, 32 and 64 lanes."""
    if problem := _why_absent(request.param.partition(":")[0]):
        pytest.skip(f"needs {request.param}: {problem}")
    return request.param


@pytest.fixture(scope="session")
def command():
    return command_path()


@pytest.fixture
def run(command, bus_dir):
    """Runs the command, which must print an error, in one line, only if it fails."""

    def run(*arguments, status=0, **environment):
        result = subprocess.run(
            [command, *arguments], capture_output=True, env=os.environ | environment, timeout=150
        )
        # Decoding is strict, and keeps carriage returns.
        result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
        assert result.returncode == status, result.stdout + result.stderr
        assert re.fullmatch("tensorbus: .+\n" if status else "", result.stderr)
        return result

    return run


@pytest.fixture(scope="session")
def sim():
    return Sim()
