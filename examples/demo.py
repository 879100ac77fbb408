"""Shares a checkpoint with no copy and streams tokens between processes, and kills some of them."""

import argparse
import ctypes
import json
import os
import signal
import struct
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import tensorbus as tb
from stage import Remote, private_bytes, run_command, temporary_bus

Checksums = dict[str, int]
Accepted = list[list[int]]


class Reader:
    def __init__(self) -> None:
        bus = tb.Bus()
        self.private_before = private_bytes()
        start = time.perf_counter()
        self.snapshot = bus.open("model", timeout=10)
        self.milliseconds = 1e3 * (time.perf_counter() - start)

    def read(self) -> tuple[Checksums, str]:
        sums = {name: checksum(tensor) for name, tensor in self.snapshot.items()}
        total = sum(tensor.nbytes for tensor in self.snapshot.values()) / 1e6
        added = max(0, private_bytes() - self.private_before) / 1e6
        opened = f"opened in {self.milliseconds:.1f} ms"
        return sums, f"{opened}, read {total:.1f} MB with {added:.1f} MB of its own"


class Engine:
    """Stands in for a model: it accepts random tokens for three requests."""

    def __init__(self) -> None:
        self.writer = tb.Bus().token_writer("engine")
        self.random = np.random.default_rng(0)

    def step(self) -> Accepted:
        tokens, counts = self.random.integers(50_000, size=(3, 4)), self.random.integers(1, 5, 3)
        self.writer.send(tokens, counts, request_ids=np.array([101, 102, 103]))
        return [row[:count].tolist() for row, count in zip(tokens, counts, strict=True)]


def checksum(tensor: tb.Tensor) -> int:
    """Reads the bytes where they lie. NumPy would do for its own dtypes, but lacks bfloat16."""
    return zlib.crc32((ctypes.c_char * tensor.nbytes).from_address(tensor.address))


def make_checkpoint(folder: Path) -> Path:
    random = np.random.default_rng(0)
    shapes = {"embedding": (8192, 1024), **{f"layers.{n}.weight": (1024, 1024) for n in range(8)}}
    path = folder / "model.safetensors"
    save_file({name: random.random(shape, np.float32) for name, shape in shapes.items()}, path)
    return path


def checkpoint_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if (path / "model.safetensors").exists():
        return [path / "model.safetensors"]
    for index in path.glob("*.safetensors.index.json"):
        return [path / file for file in set(json.loads(index.read_text())["weight_map"].values())]
    return list(path.glob("*.safetensors"))


def file_checksums(path: Path) -> Checksums:
    """What the readers must find, taken from the file without tensorbus."""
    data = np.memmap(path, np.uint8, "r").data
    (length,) = struct.unpack("<Q", data[:8])
    header = json.loads(bytes(data[8 : 8 + length]))
    header.pop("__metadata__", None)
    body = data[8 + length :]
    return {name: zlib.crc32(body[slice(*entry["data_offsets"])]) for name, entry in header.items()}


def verify(label: str, reader: Remote, expected: Checksums) -> None:
    sums, summary = reader.call("read")
    if sums != expected:
        wrong = sorted({name for name, _ in sums.items() ^ expected.items()})
        sys.exit(f"reader {label} differs from the checkpoint in {', '.join(wrong)}")
    print(f"  reader {label}: {len(sums)} tensors match the checkpoint; {summary}", flush=True)


def demonstrate(checkpoint: Path, bus_directory: Path) -> None:
    print("1. Load the checkpoint into shared memory. The command exits; the tensors stay.")
    run_command("load", checkpoint, "model")
    expected: Checksums = {}
    for file in checkpoint_files(checkpoint):
        expected |= file_checksums(file)

    print("\n2. Two processes read it in place.")
    first, second = Remote(Reader), Remote(Reader)
    verify("A", first, expected)
    verify("B", second, expected)

    print(f"\n3. kill -9 {first.pid}, which is reader A. B does not notice.")
    first.kill()
    verify("B", second, expected)

    keeper = int((bus_directory / "keeper.pid").read_text())
    print(f"\n4. kill -9 {keeper}, the keeper of the names. B restores them for a newcomer.")
    os.kill(keeper, signal.SIGKILL)
    third = Remote(Reader)
    verify("C", third, expected)
    verify("B", second, expected)
    run_command("ls")
    second.kill()
    third.kill()
    print("\nLoaded once, never copied, and still there after both kills.")


def receive(reader: tb.TokenReader, expected: Accepted) -> None:
    step = reader.receive(timeout=10)
    accepted = [step.tokens(slot).tolist() for slot in range(len(step.counts))]
    if accepted != expected:
        sys.exit(f"the front end got {accepted}, but the engine sent {expected}")
    print(f"  step {step.sequence} arrived as sent:", *accepted, flush=True)


def stream() -> None:
    print("\n5. An engine streams the tokens of three requests to a front end.")
    engine = Remote(Engine)
    with tb.Bus().token_reader("engine", timeout=60) as reader:
        for _ in range(3):
            receive(reader, engine.call("step"))

        print(f"\n6. Two more steps, and kill -9 {engine.pid}, the engine. Neither is lost.")
        unread = [engine.call("step") for _ in range(2)]
        engine.kill()
        run_command("show", "engine")
        print("The backlog includes step 2, until its reader asks for the next.\n")
        for expected in unread:
            receive(reader, expected)
        try:
            reader.receive(timeout=10)
        except tb.PeerDied as error:
            print(f"  and then PeerDied: {error}")
        else:
            sys.exit("a dead engine sent a step")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, help="a safetensors file, or a folder")
    path = parser.parse_args().path
    with tempfile.TemporaryDirectory() as scratch, temporary_bus() as bus_directory:
        demonstrate(path or make_checkpoint(Path(scratch)), bus_directory)
        stream()


if __name__ == "__main__":
    main()
