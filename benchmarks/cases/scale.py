"""What each tensor, client and name costs, among ten times as many. The peer is the smaller run."""

import contextlib
import resource
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import tensorbus as tb
from harness import Result, Settings, Timing, check, in_microseconds, within

#: Times what it encloses, under that name.
Clock = Callable[[str], contextlib.AbstractContextManager[None]]


def random_rows(count: int) -> np.typing.NDArray[np.uint8]:
    return np.random.default_rng().integers(0, 256, (count, 64), dtype=np.uint8)


def with_tensors(bus: tb.Bus, count: int, timed: Clock) -> None:
    rows, copy = random_rows(count), np.zeros((count, 64), np.uint8)
    keys = [f"layers.{index}.weight" for index in range(count)]
    sources, destinations = (dict(zip(keys, each, strict=True)) for each in (rows, copy))
    with timed("publish"):
        bus.publish("model", sources)
    with timed("open, and take each"):
        snapshot = bus.open("model")
        tensors = list(snapshot.values())
    with timed("save and load"):
        snapshot.save(bus.directory / "model.safetensors")
        bus.load("loaded", bus.directory / "model.safetensors")
    with timed("read_into"):
        bus.open("loaded").read_into(destinations)
    check(len(tensors) == count and np.array_equal(copy, rows), "read_into")


def with_clients(bus: tb.Bus, count: int, timed: Clock) -> None:
    row = random_rows(1)
    opened: list[tb.Snapshot] = []
    with timed("connect"):
        clients = [tb.Bus(bus.directory) for _ in range(count)]

    def wait(client: tb.Bus) -> None:
        opened.append(client.open("model", timeout=60))

    with timed("wait for a name, and open it"):
        threads = [threading.Thread(target=wait, args=(client,)) for client in clients]
        for thread in threads:
            thread.start()
        bus.publish("model", {"w": row})
        for thread in threads:
            thread.join()
    check([each["w"].tobytes() for each in opened] == [row.tobytes()] * count, "open")
    with timed("close"):
        opened.clear()
        for client in clients:
            client.close()
        bus.list()


def with_names(bus: tb.Bus, count: int, timed: Clock) -> None:
    rows = {f"prefix/{index}": row for index, row in enumerate(random_rows(count))}
    with timed("publish"):
        for name, row in rows.items():
            bus.publish(name, {"w": row})
    with timed("list"):
        listed = bus.list()
    with timed("open"):
        found = [bus.open(name)["w"].tobytes() for name in rows]
    check(len(listed) == count and found == [row.tobytes() for row in rows.values()], "open")
    with timed("remove"):
        for name in rows:
            bus.remove(name)


def compare(work: Callable[[tb.Bus, int, Clock], None], noun: str, many: int) -> Iterator[Result]:
    each: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for count in [many // 10, many] * 3:

        @contextlib.contextmanager
        def timed(name: str, count: int = count) -> Iterator[None]:
            start = time.perf_counter()
            yield
            each[name][count].append((time.perf_counter() - start) * 1e3 / count)

        with tempfile.TemporaryDirectory(prefix="tensorbus-") as folder:
            try:
                with tb.Bus(Path(folder)) as bus:
                    work(bus, count, timed)
            finally:
                tb.stop(folder)
    for name, times in each.items():
        ours = Timing(f"{many:,} {noun}: {name}", times[many])
        yield in_microseconds(within(ours, Timing(f"each of {many // 10:,}", times[many // 10]), 2))


def run(settings: Settings) -> Iterator[Result]:
    _, limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    yield from compare(with_tensors, "tensors", 100_000)
    # A low limit on descriptors shows in the rows' names.
    yield from compare(with_clients, "clients", min(1_000, limit // 160 * 10))
    yield from compare(with_names, "names", min(10_000, limit // 2500 * 1000) or 100)
