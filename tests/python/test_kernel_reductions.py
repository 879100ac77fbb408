"""The dialect's indices, shuffles and reductions, against NumPy."""

import math

import numpy as np
import pytest

import tensorbus as tb
from support_kernels import FLOATS, INTEGERS, module_of, run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TYPES = INTEGERS | FLOATS
USUAL_TYPES = ["i64", "bf16"]
BLOCKS = 6
SHAPES = [(1,), (5,), (32,), (33,), (64,), (100,), (7, 9), (5, 3, 9), (256,)]

# With no barrier between them, and one scratch. Indices fall as ranks rise, and need 64 bits.
REDUCE = """
#define PASTE(a, b) a##b
#define WITH(a, b) PASTE(a, b)
#define TYPED(name) WITH(name, SUFFIX)

TB_KERNEL(TYPED_NAME, TB_GLOBAL TYPED(tb_)* out, TB_GLOBAL tb_i64* found,
          TB_GLOBAL const TYPED(tb_)* values, TB_GLOBAL const TYPED(tb_)* factors) {
  TB_SHARED tb_scratch scratch;
  const tb_u32 at = tb_block_index(0) * tb_block_threads() + tb_thread_rank();
  const TYPED(tb_) x = values[at];
  const tb_i64 index = ((tb_i64)1 << 40) - tb_thread_rank();
  out += at * 8;
  found += at * 4;
  out[0] = TYPED(tb_block_sum_)(&scratch, x);
  out[1] = TYPED(tb_block_prod_)(&scratch, factors[at]);
  found[0] = TYPED(tb_block_argmin_)(&scratch, x, index);
  out[2] = TYPED(tb_block_min_)(&scratch, x);
  found[1] = TYPED(tb_block_argmax_)(&scratch, x, index);
  out[3] = TYPED(tb_block_max_)(&scratch, x);
  out[4] = TYPED(tb_warp_sum_)(x);
  out[5] = TYPED(tb_warp_prod_)(factors[at]);
  out[6] = TYPED(tb_warp_min_)(x);
  out[7] = TYPED(tb_warp_max_)(x);
  found[2] = TYPED(tb_warp_argmin_)(x, index);
  found[3] = TYPED(tb_warp_argmax_)(x, index);
}
#undef SUFFIX
"""

OTHERS = """
TB_KERNEL(vote, TB_GLOBAL tb_i64* out, TB_GLOBAL const tb_u8* votes) {
  TB_SHARED tb_scratch scratch;
  const tb_u32 at = tb_block_index(0) * tb_block_threads() + tb_thread_rank();
  const tb_u32 mirror = tb_warp_lanes() - 1 - tb_lane();
  out += at * 7;
  out[0] = tb_block_any(&scratch, votes[at]);
  out[1] = tb_block_all(&scratch, votes[at]);
  out[2] = tb_warp_any(votes[at]);
  out[3] = tb_warp_all(votes[at]);
  out[4] = tb_warp_shuffle_i64(-((tb_i64)at << 30), mirror);
  out[5] = (tb_i64)tb_warp_shuffle_f64(at, mirror);
  out[6] = (tb_i64)tb_warp_shuffle_f32(at, mirror);
}

TB_KERNEL(locate, TB_GLOBAL tb_u64* out) {
  const tb_u64 row = tb_global_index(2) * tb_global_size(1) + tb_global_index(1);
  out += (row * tb_global_size(0) + tb_global_index(0)) * 4;
  for (int axis = 0; axis < 3; ++axis) {
    out[axis] = tb_block_count(axis) * 1000 + tb_block_size(axis) * 100 +
                tb_block_index(axis) * 10 + tb_thread_index(axis);
  }
  out[3] = tb_thread_rank();
}
"""


def kernel_of(device, name):
    """The usual types are compiled apart from the rest, which take longer."""
    rare = [suffix for suffix in TYPES if suffix not in USUAL_TYPES]
    is_rare = name.removeprefix("reduce_") in rare
    source = OTHERS + "".join(
        f"#define SUFFIX {suffix}" + REDUCE.replace("TYPED_NAME", f"reduce_{suffix}")
        for suffix in (rare if is_rare else USUAL_TYPES)
    )
    return module_of(device, source).kernel(name)


def inputs_of(dtype, threads):
    """Values whose sums and products are the same in any order. Rows differ in their hazard."""
    random, shape = np.random.default_rng(threads), (BLOCKS, threads)
    if np.issubdtype(dtype, np.integer):
        values = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
        factors = values | 1
        values[1] = random.choice(
            np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype), threads
        )
    else:
        values = random.integers(-50, 50, shape).astype(float)
        factors = random.choice([1.0, -1.0], shape)
        factors[:, random.integers(0, threads, 6)] = 2, 0.5, 3, 2, 2, -4
        values[1, random.integers(0, threads, 3)] = np.nan
        values[3, -1] = factors[3, -1] = np.nan
        values[4] = -np.inf
    values[2] = 7
    return values.astype(dtype), factors.astype(dtype)


def spread(function, values, width):
    """What each thread gets if each run of `width` threads is reduced."""
    runs = [values[:, at : at + width] for at in range(0, values.shape[1], width)]
    return np.hstack([np.repeat(function(r)[:, None], r.shape[1], axis=1) for r in runs])


def last_winner(search, values, width):
    threads = values.shape[1]
    ends = np.minimum((np.arange(threads) // width + 1) * width, threads) - 1
    return 2**40 - (ends - spread(lambda run: search(run[:, ::-1], axis=1), values, width))


def check_reductions(device, suffix, shape):
    kernel = kernel_of(device, f"reduce_{suffix}")
    dtype, threads = TYPES[suffix], math.prod(shape)
    values, factors = inputs_of(dtype, threads)
    out, found = np.zeros((BLOCKS, threads, 2, 4), dtype), np.zeros((BLOCKS, threads, 2, 2), "i8")
    out, found, *_ = run(kernel, BLOCKS, shape, out, found, values, factors)
    wide = dtype if suffix in INTEGERS else np.float64
    values, factors = values.astype(wide), factors.astype(wide)
    for scope, width in enumerate([threads, tb.device(device).properties.warp_width]):
        for column, function in enumerate([np.add, np.multiply, np.minimum, np.maximum]):
            given = factors if function is np.multiply else values
            wanted = spread(lambda run, f=function: f.reduce(run, 1, wide), given, width)
            np.testing.assert_array_equal(
                out[..., scope, column].astype(wide),
                wanted.astype(dtype).astype(wide),
                f"{function.__name__} over {width} of {shape}",
            )
        for column, search in enumerate([np.argmin, np.argmax]):
            wanted = last_winner(search, values, width)
            np.testing.assert_array_equal(found[..., scope, column], wanted, f"{width} of {shape}")


def usual_shapes(device):
    """OpenCL compiles a kernel again for each shape of block."""
    return [(5, 3, 9)] if device.startswith("opencl") else SHAPES


@pytest.mark.parametrize(
    "suffix", [pytest.param(s, marks=[] if s in USUAL_TYPES else pytest.mark.full) for s in TYPES]
)
def test_reductions_agree_with_numpy(kernel_device, suffix):
    for shape in usual_shapes(kernel_device):
        check_reductions(kernel_device, suffix, shape)


@pytest.mark.full
@pytest.mark.parametrize("suffix", TYPES)
def test_reductions_agree_with_numpy_in_the_largest_blocks(kernel_device, suffix):
    most = kernel_of(kernel_device, f"reduce_{suffix}").max_threads_per_block
    for shape in [(1,), (most - 1,), (most // 32, 32)]:
        check_reductions(kernel_device, suffix, shape)


def test_votes_and_shuffles_reach_the_right_threads(kernel_device):
    kernel = kernel_of(kernel_device, "vote")
    width = tb.device(kernel_device).properties.warp_width
    for shape in usual_shapes(kernel_device):
        threads = math.prod(shape)
        votes = np.repeat(np.array([[0], [0], [2], [2]], np.uint8), threads, axis=1)
        votes[1, -1], votes[3, -1] = 4, 0
        out, _ = run(kernel, 4, shape, np.zeros((4, threads, 7), np.int64), votes)
        for column, (span, vote) in enumerate(
            [(threads, np.any), (threads, np.all), (width, np.any), (width, np.all)]
        ):
            wanted = spread(lambda run, vote=vote: vote(run, axis=1), votes, span)
            assert np.array_equal(out[..., column], wanted), (shape, column)
        ranks = np.arange(4 * threads).reshape(4, threads)
        mirrored = np.hstack(
            [ranks[:, at : at + width][:, ::-1] for at in range(0, threads, width)]
        )
        assert np.array_equal(out[..., 4:], np.stack([-(mirrored << 30), mirrored, mirrored], -1))


def test_every_thread_knows_its_place(kernel_device):
    grid, block = (2, 4, 3), (5, 3, 2)
    kernel = kernel_of(kernel_device, "locate")
    (out,) = run(kernel, grid, block, np.zeros((6, 12, 10, 4), np.uint64))
    x, y, z = along = np.indices((6, 12, 10))[::-1]
    for axis, (count, size, at) in enumerate(zip(grid, block, along, strict=True)):
        assert (out[..., axis] == count * 1000 + size * 100 + at // size * 10 + at % size).all()
    assert (out[..., 3] == (z % 2 * 3 + y % 3) * 5 + x % 5).all()
