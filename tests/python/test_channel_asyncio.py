"""Readers in an asyncio loop."""

import asyncio
import threading

import pytest

import tensorbus as tb
from support_channels import backlog, payload


@pytest.fixture
def ends(bus):
    with bus.writer("c", capacity=8192) as writer, bus.reader("c") as reader:
        yield writer, reader


async def waiting(coroutine):
    """A task that has got as far as its first wait."""
    task = asyncio.ensure_future(coroutine)
    await asyncio.sleep(0)
    assert not task.done()
    return task


async def collect(reader):
    return [(message.sequence, bytes(message)) async for message in reader]


def feed(writer, count):
    def send():
        with writer:
            for sequence in range(count):
                writer.send(payload(sequence, 500), timeout=30)

    threading.Thread(target=send).start()
    return [(sequence, payload(sequence, 500)) for sequence in range(count)]


def test_async_for_gets_every_message_and_ends(ends):
    expected = feed(ends[0], 300)
    assert asyncio.run(collect(ends[1])) == expected


def test_tasks_that_share_a_reader_get_each_message_once(ends):
    async def take():
        taken = []
        async for message in ends[1]:
            with message:
                taken.append((message.sequence, bytes(message)))
        return taken

    async def main():
        return await asyncio.gather(*(take() for _ in range(4)))

    expected = feed(ends[0], 300)
    assert sorted(item for share in asyncio.run(main()) for item in share) == expected


def test_cancelling_at_any_moment_loses_nothing(ends):
    writer, reader = ends

    async def main(turns):
        task = await waiting(reader.receive_async())
        writer.send(bytes([turns]))
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), bytes(reader.receive(0) if task.cancelled() else task.result())

    cancelled, received = zip(*(asyncio.run(main(turns)) for turns in range(6)), strict=True)
    assert set(cancelled) == {True, False}
    assert b"".join(received) == bytes(range(6))


def test_a_task_that_leaves_does_not_strand_the_others(ends):
    async def main():
        stays, cancelled = [await waiting(ends[1].receive_async()) for _ in range(2)]
        cancelled.cancel()
        with pytest.raises(tb.Timeout, match="no message"):
            await ends[1].receive_async(0.01)
        ends[0].send(b"for the last")
        return bytes(await asyncio.wait_for(stays, 30))

    assert asyncio.run(main()) == b"for the last"


def test_close_ends_a_waiting_task_even_if_a_successor_takes_the_descriptor(bus, ends):
    async def main():
        task = await waiting(ends[1].receive_async())
        ends[1].close()
        with bus.reader("c") as successor:
            successor.fileno()
            with pytest.raises(tb.Closed):
                await asyncio.wait_for(task, 30)

    asyncio.run(main())


def test_a_waiting_task_keeps_no_message(bus, ends):
    async def main():
        messages = aiter(ends[1])
        ends[0].send(b"first")
        await anext(messages)
        task = await waiting(anext(messages))
        assert backlog(bus, "c") == 0
        task.cancel()

    asyncio.run(main())


def test_a_backlog_does_not_starve_other_tasks(ends):
    async def main():
        task = await waiting(collect(reader))
        assert len(await task) == 60

    writer, reader = ends
    with writer:
        for _ in range(60):
            writer.send(b"")
    asyncio.run(main())
