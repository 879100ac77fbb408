"""Tensors whose bytes tell which version they belong to, on any device."""

import numpy as np

import tensorbus as tb

#: Not a whole number of pages, so that the tensors of a version share pages and straddle them.
LENGTH = 70_001


def on(device, array):
    """A copy of the array in memory from tensorbus."""
    return tb.as_tensor(array).copy_to(device)


def read(tensor):
    return np.frombuffer(tensor.tobytes(), tensor.dtype).reshape(tensor.shape)


def fill(tensor, value):
    tb.copy(tensor, np.full(tensor.shape, value, tensor.dtype))


def filled(value, device="cpu", length=LENGTH):
    return {name: on(device, np.full(length, value, np.uint8)) for name in ("a", "b", "c")}


def values(tensors):
    """Every distinct byte in a mapping of tensors."""
    counts = sum(np.bincount(read(tensor).ravel(), minlength=256) for tensor in tensors.values())
    return set(np.flatnonzero(counts).tolist())


def noise(shape, dtype="float32", seed=0):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(bytearray(np.random.default_rng(seed).bytes(size)), dtype).reshape(shape)
