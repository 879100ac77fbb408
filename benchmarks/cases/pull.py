"""Pull 1 GiB into warm memory between two network namespaces, beside ucx_perftest's tagged sends.

ucx_perftest checks nothing, and its bytes stay in the cache: it never writes what it sends, so that
is one page of zeros at any size. The limit is a bare socket between two GiB of shared memory.
"""

import contextlib
import mmap
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import tensorbus as tb
from harness import Absent, Contender, Result, Settings, check, interleave, wait_until, within
from hosts import two_hosts
from tensorbus.__main__ import command_path

TOTAL_BYTES, MESSAGE_BYTES = 1 << 30, 4 << 20
PORT = 13337
#: What tensorbus asks of UCX.
SEGMENTS = {"UCX_TCP_TX_SEG_SIZE": "520K", "UCX_TCP_RX_SEG_SIZE": "520K"}


@contextlib.contextmanager
def running(host: Any, *words: object, **settings: str) -> Iterator[subprocess.Popen[str]]:
    command = [*host.prefix, *map(str, words)]
    environment = {**os.environ, **host.environment, **settings}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def by_perftest(hosts: list[Any], **settings: str) -> float:
    settings |= {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "wire"}
    sockets = Path(f"/proc/{hosts[1].holder}/net/tcp")
    test = "-t", "tag_bw", "-s", MESSAGE_BYTES, "-n", TOTAL_BYTES // MESSAGE_BYTES, "-w", 16, "-f"
    with running(hosts[1], "ucx_perftest", "-p", PORT, **settings):
        wait_until(lambda: f":{PORT:04X} 00000000:0000 0A" in sockets.read_text(), "ucx_perftest")
        words = "ucx_perftest", hosts[1].address, "-p", PORT, *test
        with running(hosts[0], *words, **settings) as sender:
            # The overall bandwidth, in MiB/s.
            return TOTAL_BYTES / 2**20 / float(sender.communicate(timeout=60)[0].split()[-3])


@contextlib.contextmanager
def bare_socket(hosts: list[Any], data: memoryview) -> Iterator[Contender]:
    """It moves this thread from host to host."""
    sent, received = (memoryview(mmap.mmap(-1, TOTAL_BYTES)) for _ in range(2))
    sent[:] = data
    hosts[0].enter()
    with socket.create_server((hosts[0].address, 0)) as listener:
        hosts[1].enter()
        receiver = socket.create_connection(listener.getsockname())
        sender, _ = listener.accept()

    def race() -> float:
        start = time.perf_counter()
        sending = pool.submit(sender.sendall, sent)
        receiver.recv_into(received, TOTAL_BYTES, socket.MSG_WAITALL)
        sending.result()
        return time.perf_counter() - start

    with ThreadPoolExecutor(1) as pool, sender, receiver:
        yield race
    check(np.array_equal(sent.cast("Q"), received.cast("Q")), "the socket")


def by_pull(remote: tb.RemoteBus, there: tb.Bus, here: tb.Bus, source: Any) -> float:
    # Memory that was left over from an earlier round must not pass the final check.
    source[::4099] += np.uint64(1)
    there.publish("model", {"weight": source})
    start = time.perf_counter()
    with remote.open("model") as snapshot:
        snapshot.pull(here)
    return time.perf_counter() - start


def run(settings: Settings) -> Iterator[Result | Absent]:
    source = np.random.default_rng().integers(2**64, size=TOTAL_BYTES // 8, dtype=np.uint64)
    with contextlib.ExitStack() as stack:
        hosts = stack.enter_context(two_hosts())
        listen = command_path(), "serve", "--listen", f"{hosts[0].address}:0"
        server = stack.enter_context(running(hosts[0], *listen))
        assert server.stdout
        address = server.stdout.readline().split()[-1]
        by_socket = stack.enter_context(bare_socket(hosts, source.data.cast("B")))
        hosts[1].enter()
        there, here = (stack.enter_context(tb.Bus(host.bus)) for host in hosts)
        remote = tb.RemoteBus(address)
        contenders: dict[str, Contender] = {
            "Pull 1 GiB into warm memory": lambda: by_pull(remote, there, here, source),
            "a bare TCP socket": by_socket,
        }
        if shutil.which("ucx_perftest"):
            contenders["ucx_perftest tag_bw"] = lambda: by_perftest(hosts)
            contenders["the same, with our segment size"] = lambda: by_perftest(hosts, **SEGMENTS)
        # A name alternates between two segments, and each is cold once.
        ours, limit, *peers = interleave(contenders, rounds=7, warmup=2)
        check(np.array_equal(np.asarray(here.open("model")["weight"]), source), "pull")
        check(hosts[0].bytes_sent() > 18 * TOTAL_BYTES, "the link")
    yield from (within(ours, peer, 1.25) for peer in peers)
    yield within(ours, limit, None)
    if not peers:
        yield Absent("ucx_perftest")
