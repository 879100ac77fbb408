"""Servers and clients for the tests of other hosts."""

import contextlib
import os
import select
import subprocess

import pytest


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
