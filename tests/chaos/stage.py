"""What all processes of a run know without asking tensorbus: the right bytes, and shared words."""

import ctypes
import hashlib
import mmap
import random

import numpy as np

import tensorbus as tb

POOL_BYTES = 8 << 20


class Violation(Exception):
    """A promise was broken."""


def require(condition, problem):
    if not condition:
        raise Violation(problem)


def words(*names, **tables):
    """Integers, and tables of them, that forks share and that outlast a killed writer."""
    fields = [(name, ctypes.c_int64) for name in names]
    fields += [(name, ctypes.c_int64 * length) for name, length in tables.items()]
    layout = type("Words", (ctypes.Structure,), {"_fields_": fields})
    return layout.from_buffer(mmap.mmap(-1, ctypes.sizeof(layout)))


class Stage:
    def __init__(self, options, directory):
        self.seed, self.device, self.careful = options.seed, options.device, options.careful
        self.directory = directory
        #: `upheavals` changes on both sides of whatever may take a persistent name that nobody
        #: holds.
        self.shared = words("upheavals")
        self._pool = np.frombuffer(random.Random(self.seed).randbytes(POOL_BYTES), np.int32)

    def number(self, *identity):
        digest = hashlib.blake2b(repr((self.seed, identity)).encode(), digest_size=4).digest()
        return int.from_bytes(digest, "little") >> 1

    def contents(self, count, *identity):
        """So many random int32, which depend on nothing but the seed and the identity."""
        start = self.number(*identity) % (len(self._pool) - count)
        return self._pool[start : start + count]


def compare(found, expected, what):
    """Returns how many bytes were right."""
    actual = found.tobytes() if isinstance(found, tb.Tensor | np.ndarray) else bytes(found)
    wanted = expected.tobytes()
    if actual == wanted:
        return len(actual)
    require(len(actual) == len(wanted), f"{what} has {len(actual)} bytes, not {len(wanted)}")
    wrong = np.flatnonzero(np.frombuffer(actual, np.uint8) != np.frombuffer(wanted, np.uint8))
    raise Violation(f"{what} has {len(wrong)} wrong bytes of {len(wanted)}, from {wrong[0]} on")
