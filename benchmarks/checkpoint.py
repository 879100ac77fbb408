"""Writes bfloat16 GPU tensors as a sharded safetensors checkpoint, a thread for each shard."""

import json
import struct
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

STAGING_BYTES = 64 << 20


def header(tensors: Mapping[str, torch.Tensor]) -> bytes:
    entries, offset = {}, 0
    for name, tensor in tensors.items():
        span = [offset, offset + tensor.nbytes]
        entries[name] = {"dtype": "BF16", "shape": list(tensor.shape), "data_offsets": span}
        offset += tensor.nbytes
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text


def write_shard(path: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    staging = torch.empty(STAGING_BYTES, dtype=torch.uint8, pin_memory=True)
    with path.open("wb") as file:
        file.write(header(tensors))
        for tensor in tensors.values():
            data = tensor.flatten().view(torch.uint8)
            for start in range(0, len(data), STAGING_BYTES):
                piece = data[start : start + STAGING_BYTES]
                file.write(staging[: len(piece)].copy_(piece).numpy().data)


def write(folder: Path, tensors: Mapping[str, torch.Tensor], count: int = 4) -> list[Path]:
    """Returns the shards. There are four by default, as in the published model."""
    total = sum(tensor.nbytes for tensor in tensors.values())
    paths = [folder / f"model-{index + 1:05}-of-{count:05}.safetensors" for index in range(count)]
    shards: dict[Path, dict[str, torch.Tensor]] = {path: {} for path in paths}
    offset = 0
    for name, tensor in tensors.items():
        shards[paths[offset * count // total]][name] = tensor
        offset += tensor.nbytes
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(write_shard, shards, shards.values()))
    weight_map = {name: path.name for path, shard in shards.items() for name in shard}
    index = {"metadata": {"total_size": total}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return paths
