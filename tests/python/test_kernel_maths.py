"""The dialect's maths, conversions and atomics, against NumPy and ml_dtypes."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from support_kernels import FLOATS, INTEGERS, module_of, run

# sim shares these functions with the host, and each device takes a while to compile them.
DEVICES = [
    "cpu",
    *(pytest.param(name, marks=pytest.mark.full) for name in ("sim:0", "sim:1", "opencl:0")),
    pytest.param("cuda:0", marks=pytest.mark.gpu),
]
pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("kernel_device", DEVICES, indirect=True),
]


def fused(a, b, c):
    result = a * b + c
    for at in np.flatnonzero(np.isfinite(result) & (abs(result) < 1e300))[:4096]:
        x, y, z = (Fraction(float(values[at])) for values in (a, b, c))
        result[at] = float(x * y + z)
    return result


def from_numpy(names):
    return {name: getattr(np, name) for name in names.split()}


EXACT = {
    **from_numpy("abs floor ceil trunc add fmod"),
    **{"neg": np.negative, "round": np.rint, "sub": np.subtract, "mul": np.multiply},
    **{"min": np.minimum, "max": np.maximum},
}
APPROXIMATE = {
    **from_numpy("sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh"),
    **{"asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "atan2": np.arctan2},
    **{"div": np.divide, "pow": np.power, "fma": fused},
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sigmoid": lambda a: 1 / (1 + np.exp(-a)),
    "erf": lambda a: np.array([math.erf(x) for x in a]),
}
FUNCTIONS = EXACT | APPROXIMATE
ARITY = {"fma": 3} | {name: f.nin for name, f in FUNCTIONS.items() if isinstance(f, np.ufunc)}
ATOMICS = {
    **{"add": np.add, "min": np.minimum, "max": np.maximum},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}


def maths_kernel(suffix):
    calls = "".join(
        f"  out[{row} * count + at] = tb_{name}_{suffix}"
        f"({', '.join(f'in[{k} * count + at]' for k in range(ARITY.get(name, 1)))});\n"
        for row, name in enumerate(FUNCTIONS)
    )
    return f"""
TB_KERNEL(maths_{suffix}, TB_GLOBAL tb_{suffix}* out, TB_GLOBAL tb_i32* classes,
          TB_GLOBAL const tb_{suffix}* in) {{
  const tb_u64 at = tb_global_index(0), count = tb_global_size(0);
  classes[at] = tb_is_nan_{suffix}(in[at]) + 2 * tb_is_inf_{suffix}(in[at]);
{calls}}}"""


def atomics_kernel(suffix):
    calls = "".join(
        f"  tb_atomic_{name}(cells + {cell}, x); tb_atomic_{name}(tile + {cell}, x);\n"
        for cell, name in enumerate(ATOMICS)
    )
    return f"""
TB_KERNEL(atomics_{suffix}, TB_GLOBAL tb_{suffix}* cells, TB_GLOBAL tb_{suffix}* tiles,
          TB_GLOBAL tb_{suffix}* old, TB_GLOBAL const tb_{suffix}* in) {{
  TB_SHARED tb_{suffix} tile[6];
  const tb_u64 at = tb_global_index(0), count = tb_global_size(0);
  const tb_u32 rank = tb_thread_rank();
  const tb_{suffix} x = in[at];
  if (rank < 6) tile[rank] = tiles[tb_block_index(0) * 6 + rank];
  tb_barrier();
{calls}
  old[at] = tb_atomic_exchange(cells + 6, x);
  old[count + at] = tb_atomic_compare_exchange(cells + 7, (tb_{suffix})0, x);
  old[2 * count + at] = tb_atomic_add(cells + 8, (tb_{suffix})1);
  tb_fence();
  tb_barrier();
  if (rank < 6) tiles[tb_block_index(0) * 6 + rank] = tile[rank];
}}"""


def float_atomics_kernel(suffix):
    return f"""
TB_KERNEL(atomics_{suffix}, TB_GLOBAL tb_{suffix}* total, TB_GLOBAL tb_{suffix}* old) {{
  TB_SHARED tb_{suffix} subtotal;
  if (tb_thread_rank() == 0) subtotal = 0;
  tb_barrier();
  old[tb_global_index(0)] = tb_shared_atomic_add_{suffix}(&subtotal, 0.5F);
  tb_barrier();
  tb_atomic_add_{suffix}(total, subtotal);
}}"""


def conversions_kernel(suffix):
    return f"""
TB_KERNEL(convert_{suffix}, TB_GLOBAL tb_f32* wide, TB_GLOBAL tb_{suffix}* narrow) {{
  const tb_u64 at = tb_global_index(0);
  const tb_f32 given = wide[at];
  wide[at] = tb_f32_from_{suffix}(narrow[at]);
  narrow[at] = tb_{suffix}_from_f32(given);
}}"""


SOURCE = "\n".join(
    [
        *map(maths_kernel, FLOATS),
        *map(atomics_kernel, INTEGERS),
        *map(float_atomics_kernel, ("f32", "f64")),
        *map(conversions_kernel, ("f16", "bf16")),
    ]
)


def every_pattern(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtype)


def assert_same(found, wanted):
    """Bit for bit, but that any NaN is as good as another."""
    bits = f"u{wanted.itemsize}"
    wrong = (found.view(bits) != wanted.view(bits)) & ~(np.isnan(found) & np.isnan(wanted))
    assert not wrong.any(), (np.flatnonzero(wrong)[:5], found[wrong][:5], wanted[wrong][:5])


def tolerance(name, wanted, dtype):
    """16 units in the last place is the most that OpenCL allows any function."""
    if name in EXACT:
        return 0
    limits = ml_dtypes.finfo(dtype)
    units = 1 if limits.bits == 16 or name == "fma" else 16
    floor = limits.tiny if name == "sigmoid" else units * limits.smallest_subnormal
    return np.maximum(units * float(limits.eps) * abs(wanted), float(floor))


def check_maths(device, suffix, inputs):
    dtype, count = inputs.dtype, inputs.shape[1]
    kernel = module_of(device, SOURCE).kernel(f"maths_{suffix}")
    out = np.zeros((len(FUNCTIONS), count), dtype)
    out, classes, _ = run(kernel, count // 64, 64, out, np.zeros(count, np.int32), inputs)
    wide = inputs.astype(np.float64)
    assert np.array_equal(classes, np.isnan(wide[0]) + 2 * np.isinf(wide[0]))
    for (name, function), found in zip(FUNCTIONS.items(), out.astype(np.float64), strict=True):
        given = wide[: ARITY.get(name, 1)]
        wanted = function(*given).astype(dtype).astype(np.float64)
        close = np.isfinite(wanted) & (abs(found - wanted) <= tolerance(name, wanted, dtype))
        wrong = ~(close | (found == wanted) | (np.isnan(found) & np.isnan(wanted)))
        assert not wrong.any(), (name, given[:, wrong][:, :3], found[wrong][:3], wanted[wrong][:3])


@pytest.mark.parametrize("suffix", FLOATS)
def test_every_function_agrees_with_numpy(kernel_device, suffix):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(3, 1024)) * 10.0 ** random.integers(-3, 3, (3, 1024))
    special = [0.0, -0.0, 1, -1, 0.5, 1.5, 2.5, -2.5, 2, 1e-7, 6e4, np.inf, -np.inf, np.nan]
    pairs = np.array(list(itertools.product(special, repeat=2))).T
    inputs[:2, : pairs.shape[1]] = pairs
    check_maths(kernel_device, suffix, inputs.astype(FLOATS[suffix]))


@pytest.mark.full
@pytest.mark.parametrize("suffix", ["f16", "bf16"])
def test_every_function_agrees_with_numpy_on_every_16_bit_pattern(kernel_device, suffix):
    values = every_pattern(FLOATS[suffix])
    inputs = [values, *(values[np.random.default_rng(k).permutation(2**16)] for k in (1, 2))]
    check_maths(kernel_device, suffix, np.stack(inputs))


@pytest.mark.parametrize("suffix", ["f16", "bf16"])
def test_every_16_bit_pattern_widens_and_every_tie_narrows_to_even(kernel_device, suffix):
    dtype = FLOATS[suffix]
    exact = every_pattern(dtype).astype(np.float32)
    ties = ((exact.astype(np.float64) + np.roll(exact, 1)) / 2).astype(np.float32)
    noise = np.random.default_rng(0).integers(0, 2**32, 2**16, np.uint32).view(np.float32)
    noise[:3] = 65520, np.nextafter(np.float32(65520), 0), np.finfo(np.float32).max
    beside = [np.nextafter(ties, np.float32(side)) for side in (np.inf, -np.inf)]
    wide, narrow = np.concatenate([exact, ties, *beside, noise]), np.tile(every_pattern(dtype), 5)
    kernel = module_of(kernel_device, SOURCE).kernel(f"convert_{suffix}")
    widened, narrowed = run(kernel, len(wide) // 256, 256, wide, narrow)
    assert_same(widened, narrow.astype(np.float32))
    assert_same(narrowed, wide.astype(dtype))


@pytest.mark.parametrize("suffix", INTEGERS)
def test_integer_atomics_lose_no_update_and_give_the_old_value(kernel_device, suffix):
    dtype, blocks, threads = INTEGERS[suffix], 300, 40
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    # Some bits are the same throughout, so that `and` and `or` have something to show.
    values = random.integers(limits.min, limits.max, blocks * threads, dtype) & ~dtype(6) | 9
    start = np.array([5, limits.max, limits.min, ~dtype(1), 2, 3, 7, 0, 0], dtype)
    kernel = module_of(kernel_device, SOURCE).kernel(f"atomics_{suffix}")
    buffers = start, np.tile(start[:6], (blocks, 1)), np.zeros((3, len(values)), dtype), values
    cells, tiles, (swapped, compared, tickets), _ = run(kernel, blocks, threads, *buffers)
    for cell, function in enumerate(ATOMICS.values()):
        by_block = function.reduce(values.reshape(blocks, threads), 1, dtype)
        assert cells[cell] == function(function.reduce(by_block, 0, dtype), start[cell])
        assert np.array_equal(tiles[:, cell], function(by_block, start[cell]))
    assert sorted([*swapped, cells[6]]) == sorted([*values, start[6]])
    (winner,) = np.flatnonzero(compared == 0)
    assert set(np.delete(compared, winner)) == {cells[7]} == {values[winner]}
    assert np.array_equal(np.sort(tickets), np.arange(len(values)))


@pytest.mark.parametrize("suffix", ["f32", "f64"])
def test_float_atomics_lose_no_update(kernel_device, suffix):
    kernel = module_of(kernel_device, SOURCE).kernel(f"atomics_{suffix}")
    dtype = FLOATS[suffix]
    total, old = run(kernel, 300, 40, np.ones(1, dtype), np.zeros((300, 40), dtype))
    assert total == 1 + 300 * 40 * 20
    assert (np.sort(old) == np.arange(40) / 2).all()
