"""One Python process's end of a two-way link. Each receive compares all with what it expects."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

import tensorbus as tb

Arrays = dict[str, Any]


def same(found: Any, expected: Any) -> bool:
    return bool(np.array_equal(found, expected))


class Ours:
    def __init__(self, directory: Path, side: int) -> None:
        bus = tb.Bus(directory)
        self._notes_out = bus.writer(f"notes{side}")
        self._steps_out = bus.token_writer(f"steps{side}")
        self._batches_out = bus.writer(f"batches{side}", capacity=32 << 20)
        self._notes_in = bus.reader(f"notes{1 - side}", timeout=60)
        self._steps_in = bus.token_reader(f"steps{1 - side}")
        self._batches_in = bus.reader(f"batches{1 - side}")

    def send_bytes(self, data: bytes) -> None:
        self._notes_out.send(data)

    def receive_bytes(self, expected: bytes) -> bool:
        return bytes(self._notes_in.receive()) == expected

    def send_step(self, step: Arrays) -> None:
        self._steps_out.send(step["tokens"], step["counts"])

    def receive_step(self, expected: Arrays) -> bool:
        step = self._steps_in.receive()
        tokens = expected["tokens"].ravel()
        return same(step.counts, expected["counts"]) and same(step.tokens(), tokens)

    def send_batch(self, batch: Arrays) -> None:
        self._batches_out.send(batch)

    def receive_batch(self, expected: Arrays) -> bool:
        batch = self._batches_in.receive()
        return all(same(np.from_dlpack(batch[name]), array) for name, array in expected.items())


class Pickled:
    def __init__(self, outgoing: Any, incoming: Any) -> None:
        self._outgoing, self._incoming = outgoing, incoming

    def send_bytes(self, data: bytes) -> None:
        self._outgoing.put(data)

    def receive_bytes(self, expected: bytes) -> bool:
        return bool(self._incoming.get() == expected)

    def send_step(self, step: Arrays) -> None:
        self.send_bytes(pack(step))

    def receive_step(self, expected: Arrays) -> bool:
        return is_packed(self._incoming.get(), expected)

    def send_batch(self, batch: Arrays) -> None:
        self._outgoing.put(batch)

    def receive_batch(self, expected: Arrays) -> bool:
        batch = self._incoming.get()
        return all(same(np.asarray(batch[name]), array) for name, array in expected.items())


class SharedByTorch(Pickled):
    """As from a DataLoader's worker, each batch travels in new shared memory."""

    def send_batch(self, batch: Arrays) -> None:
        self._outgoing.put({name: torch.from_numpy(array) for name, array in batch.items()})


class ZeroMq:
    """Arrays travel as bare bytes, because the receiver knows their shapes."""

    def __init__(self, folder: Path, side: int) -> None:
        import zmq

        self._socket: Any = zmq.Context.instance().socket(zmq.PAIR)
        self._socket.setsockopt(zmq.LINGER, 0)
        (self._socket.connect if side else self._socket.bind)(f"ipc://{folder}/zeromq")

    def send_bytes(self, data: bytes) -> None:
        self._socket.send(data)

    def receive_bytes(self, expected: bytes) -> bool:
        return bool(self._socket.recv() == expected)

    def send_step(self, step: Arrays) -> None:
        self._socket.send(pack(step))

    def receive_step(self, expected: Arrays) -> bool:
        return is_packed(self._socket.recv(), expected)

    def send_batch(self, batch: Arrays) -> None:
        self._socket.send_multipart(list(batch.values()), copy=False)

    def receive_batch(self, expected: Arrays) -> bool:
        pairs = zip(self._socket.recv_multipart(copy=False), expected.values(), strict=True)
        return all(same(np.frombuffer(part, array.dtype), array.ravel()) for part, array in pairs)


Link = Ours | Pickled | ZeroMq


def pack(step: Arrays) -> bytes:
    return bytes(step["counts"].tobytes() + step["tokens"].astype(np.int32).tobytes())


def is_packed(data: bytes, expected: Arrays) -> bool:
    words, batch = np.frombuffer(data, np.int32), len(expected["counts"])
    tokens = expected["tokens"].ravel()
    return same(words[:batch], expected["counts"]) and same(words[batch:], tokens)
