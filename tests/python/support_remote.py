"""Servers and clients for the tests of other hosts."""

import contextlib
import os
import select
import subprocess

import pytest

import tensorbus as tb
from support_hosts import has_network

SECRET = "a secret of these tests"


@pytest.fixture
def secret(monkeypatch):
    if not has_network():
        pytest.skip("needs a build with UCX")
    monkeypatch.setenv("TENSORBUS_SECRET", SECRET)
    return SECRET


@pytest.fixture
def far(secret, tmp_path_factory):
    """Makes a bus that is offered on loopback, whose server is its `server`."""
    with contextlib.ExitStack() as stack:

        def make():
            directory = tmp_path_factory.mktemp("far")
            stack.callback(tb.stop, directory)
            bus = stack.enter_context(tb.Bus(directory))
            bus.server = stack.enter_context(tb.Server(bus, "127.0.0.1:0"))
            return bus

        yield make


def line_of(process):
    assert select.select([process.stdout], [], [], 20)[0], "it printed nothing"
    return process.stdout.readline().decode()


@contextlib.contextmanager
def running(host, *words):
    environment = {**os.environ, **host.environment}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*host.prefix, *words], env=environment, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def listening(command, host):
    """The process of `serve --listen`, with its `address`."""
    with running(host, command, "serve", "--listen", f"{host.address}:0") as server:
        server.address = line_of(server).split()[-1]
        yield server


def needs_namespaces(hosts):
    if hosts[0].holder is None:
        pytest.skip("needs the right to make network namespaces")
