"""What the tests of kernels share."""

import functools

import ml_dtypes
import numpy as np

import tensorbus as tb
from support import on_device, to_numpy

INTEGERS = {"i32": np.int32, "u32": np.uint32, "i64": np.int64, "u64": np.uint64}
FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}

STORE = "TB_KERNEL(store, TB_GLOBAL tb_i32* out) { out[0] = VALUE; }\n"


@functools.cache
def module_of(device, source, *options):
    return tb.device(device).compile(source, options)


def run(kernel, grid, block, *arguments, **options):
    """Launches on copies of the arrays, and gives the arrays as the kernel left them."""
    placed = [on_device(a, kernel.device) if isinstance(a, np.ndarray) else a for a in arguments]
    kernel.launch(grid, block, placed, **options)
    return [to_numpy(each) for each in placed if isinstance(each, tb.Tensor)]


def stored_by(module):
    return run(module.kernel("store"), 1, 1, np.zeros(1, np.int32))[0].item()
