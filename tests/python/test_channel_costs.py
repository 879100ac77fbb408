"""What channels take of the system: descriptors, memory, system calls and wake-ups."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from probes import GLANCE, descriptors, eventually, keeper_pid, names, segment_count, status_bytes
from support_channels import backlog

pytest_plugins = ["spawning"]


def use_channels(me, count):
    import asyncio

    async def once():
        with me.bus.token_writer("t") as engine, me.bus.writer("c") as writer:
            front, reader = me.bus.token_reader("t"), me.bus.reader("c")
            task = asyncio.ensure_future(front.receive_async())
            await asyncio.sleep(0)
            for _ in range(20):
                engine.send([[7] * 6] * 256)
                writer.send({"x": bytes(10_000)})
        assert len([await task, *front]) == len([message["x"] for message in reader]) == 20

    for _ in range(count):
        asyncio.run(once())


def test_descriptors_mappings_and_memory_stay_flat(bus, bus_dir, spawn):
    def settled():
        eventually(lambda: not names(bus) and segment_count(child.pid) + segment_count(keeper) == 0)
        return len(descriptors(child.pid)), len(descriptors(keeper))

    child, keeper = spawn(), keeper_pid(bus_dir)
    child.run(use_channels, 10)
    before, memory = settled(), status_bytes("RssAnon", child.pid)
    child.run(use_channels, 60)
    eventually(lambda: all(now <= then for now, then in zip(settled(), before, strict=True)))
    # The steps alone came to 8 MiB.
    assert status_bytes("RssAnon", child.pid) - memory < 2 << 20


def test_busy_ends_make_no_system_call(spawn, tmp_path):
    def exchange(me):
        writer, reader = me.bus.writer("c"), me.bus.reader("c")
        engine, front = me.bus.token_writer("t"), me.bus.token_reader("t")
        for _ in range(2):
            os.getppid()
            for _ in range(3000):
                writer.send(bytes(1000))
                engine.send([1, 2, 3])
                assert len(reader.receive().data) + len(front.receive().counts) == 1003
        os.getppid()

    if not shutil.which("strace") or subprocess.run(["strace", "-o/dev/null", "true"]).returncode:
        pytest.skip("needs strace, and leave to trace")
    child = spawn(["strace", "-o", tmp_path / "calls"])
    child.run(exchange)
    child.exit()
    calls = [line.partition("(")[0] for line in (tmp_path / "calls").read_text().splitlines()]
    *_, start, end = [index for index, call in enumerate(calls) if call == "getppid"]
    assert calls[start + 1 : end] == []


def switches(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/status")
    lines = [line for task in tasks for line in task.read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if "ctxt_switches" in line)


def test_an_idle_asyncio_reader_is_never_woken(bus, spawn):
    def wait(me):
        import asyncio

        async def main():
            reader = me.bus.token_reader("t")
            return [step.tokens().tolist() async for step in reader]

        return asyncio.run(main())

    def sleeps_through():
        before = switches(child.pid)
        assert not child.answered(3 * GLANCE)
        return switches(child.pid) == before

    child = spawn()
    with bus.token_writer("t") as engine:
        engine.send([1])
        child.start(wait)
        eventually(lambda: backlog(bus, "t") == 0)
        if not switches(child.pid):
            pytest.skip("this kernel does not count context switches")
        eventually(sleeps_through, timeout=5)
    assert child.result() == [[1]]
