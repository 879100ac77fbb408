"""Trains a small transformer with FSDP2 on 4 processes, and after every step updates a copy that is
tensor-parallel on 2 others: first through copies, then straight from the trainer's own memory.

The two sides share no process group. Each update is compared with what PyTorch itself gathers.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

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

    def gather(self) -> tuple[dict[str, bytes], Any]:
        """The whole parameters and the logits, by PyTorch's own collectives."""
        with torch.no_grad():
            whole = {
                name: (value.full_tensor() if isinstance(value, DTensor) else value)
                for name, value in self.model.state_dict().items()
            }
            logits = self.model(PROMPT)
        return {name: value.numpy().tobytes() for name, value in whole.items()}, logits.numpy()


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

    def train(self, step: int, copy: bool) -> float:
        tokens = (torch.randint(VOCABULARY, (8, 1)) + torch.arange(LENGTH + 1)) % VOCABULARY
        loss = nn.functional.cross_entropy(self.model(tokens[:, :-1]).mT, tokens[:, 1:])
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

        state = self.model.state_dict()
        self.bus.publish("policy", state, copy=copy, part=self.rank, parts=TRAINERS, step=step)
        if not copy:  # The next step overwrites what the engines read.
            self.bus.remove("policy", after_readers=ENGINES, timeout=120)
        return loss.item()


class Engine(Rank):
    def __init__(self, store: Path, rank: int) -> None:
        super().__init__(store, rank, ENGINES, seed=1)
        plan: dict[str, Any] = {name: ColwiseParallel() for name in ("q", "k", "v", "up")}
        plan |= {name: RowwiseParallel() for name in ("o", "down")}
        for block in self.model.blocks:
            parallelize_module(block, self.mesh, plan)
        self.parameters, self.version = tb.Destinations(self.model.state_dict()), 0

    def update(self) -> int | None:
        with self.bus.open("policy", newer_than=self.version, timeout=120) as snapshot:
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


def compare(trainers: Sequence[Remote], engines: Sequence[Remote]) -> str:
    start([*trainers, *engines], "gather")
    (expected, logits), *_ = [trainer.result() for trainer in trainers]
    errors = []
    for parameters, own_logits in [engine.result() for engine in engines]:
        if wrong := [name for name in expected if parameters[name] != expected[name]]:
            sys.exit(f"an engine's {', '.join(wrong)} differ from the trainer's")
        errors.append(abs(own_logits - logits).max())
    # The engines add their partial products in another order.
    if not max(errors) < 1e-4:
        sys.exit(f"an engine's logits differ from the trainer's by {max(errors)}")
    return f"{len(expected)} parameters are byte-equal, and the logits match to {max(errors):.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5, help="of each kind")
    steps = parser.parse_args().steps
    with temporary_bus() as folder:
        trainers = [Remote(Trainer, folder / "trainers", rank) for rank in range(TRAINERS)]
        engines = [Remote(Engine, folder / "engines", rank) for rank in range(ENGINES)]
        for step in range(2 * steps):
            copy = step < steps
            start(trainers, "train", step, copy)
            start(engines, "update")
            loss = sum(trainer.result() for trainer in trainers) / TRAINERS
            if (seen := [engine.result() for engine in engines]) != [step] * ENGINES:
                sys.exit(f"the engines read steps {seen} in place of {step}")
            print(
                f"step {step}, {copy=}: loss {loss:.3f}; {compare(trainers, engines)}", flush=True
            )
        for rank in (*trainers, *engines):
            rank.kill()


if __name__ == "__main__":
    main()
