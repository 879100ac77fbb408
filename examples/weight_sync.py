"""Trains a small transformer with FSDP2 on 4 processes, and after every step updates a copy that is
tensor-parallel on 2 others: first through copies, then straight from the trainer's own memory.

The two sides share no process group. Each update is compared with what PyTorch itself gathers.

To put them on two hosts, set TENSORBUS_SECRET on both, and run this with --listen HOST:PORT on the
trainer's and with --from HOST:PORT on the engine's.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import tensorbus as tb
from stage import Remote, temporary_bus

TRAINERS, ENGINES = 4, 2
VOCABULARY, WIDTH, HEAD, LENGTH = 256, 64, 16, 32
PROMPT = torch.arange(LENGTH)[None]


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.q, self.k, self.v, self.o = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> Any:
        normed = self.attention_norm(x)
        q, k, v = (
            layer(normed).unflatten(-1, (-1, HEAD)).transpose(1, 2)
            for layer in (self.q, self.k, self.v)
        )
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.o(attended.transpose(1, 2).flatten(2))
        return x + self.down(nn.functional.gelu(self.up(self.mlp_norm(x))))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.Sequential(Block(), Block())
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> Any:
        positions = self.positions(torch.arange(tokens.shape[1]))
        return self.head(self.blocks(self.tokens(tokens) + positions))


class Rank:
    """What a trainer's and an engine's ranks have in common."""

    def __init__(self, store: Path, rank: int, size: int, seed: int) -> None:
        # PyTorch's threads spin, which is very slow when several processes compete for the cores.
        torch.set_num_threads(1)
        distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
        self.mesh: DeviceMesh = init_device_mesh("cpu", (size,))
        torch.manual_seed(seed)
        self.model, self.rank, self.bus = Transformer(), rank, tb.Bus()

    def gather(self) -> dict[str, Any]:
        """The whole parameters and the logits, by PyTorch's own collectives."""
        with torch.no_grad():
            whole = {
                name: (value.full_tensor() if isinstance(value, DTensor) else value)
                for name, value in self.model.state_dict().items()
            }
            whole["logits"] = self.model(PROMPT)
        return {name: value.numpy() for name, value in whole.items()}


class Trainer(Rank):
    def __init__(self, store: Path, rank: int) -> None:
        super().__init__(store, rank, TRAINERS, seed=0)
        for module in (*self.model.blocks, self.model):
            fully_shard(module, mesh=self.mesh, reshard_after_forward=True)
        # Only copy=False needs this, and only on the host: GPU memory can be lent as it is.
        shareable = {name: lendable(value) for name, value in self.model.state_dict().items()}
        self.model.load_state_dict(shareable, assign=True)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=3e-3)
        torch.manual_seed(rank)

    def train(self, step: int, copy: bool, wait: bool) -> float:
        tokens = (torch.randint(VOCABULARY, (8, 1)) + torch.arange(LENGTH + 1)) % VOCABULARY
        loss = nn.functional.cross_entropy(self.model(tokens[:, :-1]).mT, tokens[:, 1:])
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

        state = self.model.state_dict()
        self.bus.publish("policy", state, copy=copy, part=self.rank, parts=TRAINERS, step=step)
        if wait:
            self.bus.remove("policy", after_readers=ENGINES, timeout=120)
        return loss.item()


class Engine(Rank):
    def __init__(self, store: Path, rank: int, address: str | None) -> None:
        super().__init__(store, rank, ENGINES, seed=1)
        self.source = tb.RemoteBus(address) if address else self.bus
        plan: dict[str, Any] = {name: ColwiseParallel() for name in ("q", "k", "v", "up")}
        plan |= {name: RowwiseParallel() for name in ("o", "down")}
        for block in self.model.blocks:
            parallelize_module(block, self.mesh, plan)
        self.parameters, self.version = tb.Destinations(self.model.state_dict()), 0

    def update(self) -> int | None:
        with self.source.open("policy", newer_than=self.version, timeout=120) as snapshot:
            snapshot.read_into(self.parameters)
            self.version = snapshot.version
            return snapshot.step


def lendable(shard: DTensor) -> DTensor:
    """A copy in memory that other processes can map."""
    local = shard.to_local()
    memory = torch.utils.dlpack.from_dlpack(tb.empty(local.shape, local.dtype)).copy_(local)
    return DTensor.from_local(memory, shard.device_mesh, shard.placements)


def start(ranks: Sequence[Remote], method: str, *arguments: object) -> None:
    for rank in ranks:
        rank.start(method, *arguments)


def gather(ranks: Sequence[Remote]) -> list[dict[str, Any]]:
    start(ranks, "gather")
    return [rank.result() for rank in ranks]


def train(trainers: Sequence[Remote], step: int, copy: bool, wait: bool) -> Callable[[], str]:
    """Starts a step. The result waits for its end."""
    start(trainers, "train", step, copy, wait)
    return lambda: f"step {step}, {copy=}: loss {np.mean([one.result() for one in trainers]):.3f}"


def update(engines: Sequence[Remote], step: int) -> None:
    start(engines, "update")
    if (seen := [engine.result() for engine in engines]) != [step] * ENGINES:
        sys.exit(f"the engines read steps {seen} in place of {step}")


def compare(expected: dict[str, Any], engines: Sequence[Remote]) -> str:
    logits, errors = expected.pop("logits"), []
    for own in gather(engines):
        if wrong := [name for name in expected if own[name].tobytes() != expected[name].tobytes()]:
            sys.exit(f"an engine's {', '.join(wrong)} differ from the trainer's")
        errors.append(abs(own["logits"] - logits).max())
    # The engines add their partial products in another order.
    if not max(errors) < 1e-4:
        sys.exit(f"an engine's logits differ from the trainer's by {max(errors)}")
    return f"{len(expected)} parameters are byte-equal, and the logits match to {max(errors):.0e}"


def run_both(trainers: Sequence[Remote], engines: Sequence[Remote], copies: list[bool]) -> None:
    for step, copy in enumerate(copies):
        # Without a copy, the next step overwrites what the engines read.
        finish = train(trainers, step, copy, wait=not copy)
        update(engines, step)
        print(f"{finish()}; {compare(gather(trainers)[0], engines)}", flush=True)


def run_trainers(trainers: Sequence[Remote], address: str, copies: list[bool]) -> None:
    with tb.Bus() as bus, tb.Server(bus, address) as server:
        print("listening on", server.address, flush=True)
        for step, copy in enumerate(copies):
            print(train(trainers, step, copy, wait=True)(), flush=True)
            bus.publish("expected", gather(trainers)[0])
            bus.remove("expected", after_readers=1, timeout=120)


def run_engines(engines: Sequence[Remote], address: str, steps: int) -> None:
    remote, version = tb.RemoteBus(address), 0
    for step in range(steps):
        update(engines, step)
        with remote.open("expected", newer_than=version, timeout=120) as snapshot:
            expected = {name: np.empty(*spec) for name, spec in snapshot.specs.items()}
            snapshot.read_into(expected)
            version = snapshot.version
        print(f"step {step}: {compare(expected, engines)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5, help="of each kind")
    side = parser.add_mutually_exclusive_group()
    side.add_argument("--listen", metavar="HOST:PORT", help="run only the trainer")
    side.add_argument("--from", metavar="HOST:PORT", dest="source", help="run only the engine")
    options = parser.parse_args()
    copies = [True] * options.steps + [False] * options.steps
    with temporary_bus() as folder:
        ranks = range(0 if options.source else TRAINERS)
        trainers = [Remote(Trainer, folder / "trainers", rank) for rank in ranks]
        ranks = range(0 if options.listen else ENGINES)
        engines = [Remote(Engine, folder / "engines", rank, options.source) for rank in ranks]
        if options.listen:
            run_trainers(trainers, options.listen, copies)
        elif options.source:
            run_engines(engines, options.source, len(copies))
        else:
            run_both(trainers, engines, copies)
        for rank in (*trainers, *engines):
            rank.kill()


if __name__ == "__main__":
    main()
