"""Runs one softmax kernel on every device here that has kernels, and compares it with NumPy."""

import argparse
import sys

import numpy as np
from numpy.typing import NDArray

import tensorbus as tb

# A block takes a row, and its threads take turns along it.
SOURCE = """
TB_KERNEL(softmax, TB_GLOBAL tb_bf16* out, TB_GLOBAL const tb_bf16* in, tb_u32 width) {
  TB_SHARED tb_scratch scratch;
  const tb_u32 first = tb_thread_index(0), step = tb_block_size(0);
  in += (tb_u64)tb_block_index(0) * width;
  out += (tb_u64)tb_block_index(0) * width;

  tb_f32 peak = -TB_INFINITY;
  for (tb_u32 at = first; at < width; at += step) {
    peak = tb_max_f32(peak, tb_f32_from_bf16(in[at]));
  }
  peak = tb_block_max_f32(&scratch, peak);

  tb_f32 sum = 0;
  for (tb_u32 at = first; at < width; at += step) {
    sum += tb_exp_f32(tb_f32_from_bf16(in[at]) - peak);
  }
  sum = tb_block_sum_f32(&scratch, sum);

  for (tb_u32 at = first; at < width; at += step) {
    out[at] = tb_bf16_from_f32(tb_exp_f32(tb_f32_from_bf16(in[at]) - peak) / sum);
  }
}
"""

#: Rounding to bfloat16 costs up to 2^-8, and the float32 arithmetic before it far less.
TOLERANCE = 1.01 * 2**-8

# NumPy has no bfloat16, which is the upper half of a float32.
Bfloat16Bits = NDArray[np.uint16]


def widen(bits: Bfloat16Bits) -> NDArray[np.float64]:
    return (bits.astype(np.uint32) << 16).view(np.float32).astype(np.float64)


def softmax(device: tb.Device, logits: Bfloat16Bits) -> Bfloat16Bits:
    height, width = logits.shape
    source = tb.as_tensor(logits).view("bfloat16").copy_to(device)
    result = tb.empty(logits.shape, "bfloat16", device)
    device.compile(SOURCE).kernel("softmax").launch(height, 128, (result, source, width))
    return np.asarray(result.copy_to("cpu").view("uint16"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="*", type=tb.device, metavar="device")
    devices = parser.parse_args().devices or [
        d for d in tb.devices() if "kernels" in d.capabilities
    ]

    # exp overflows on these unless each row's peak is taken off first.
    values = np.random.default_rng(0).normal(100, 4, (64, 1000)).astype(np.float32)
    logits = (values.view(np.uint32) >> 16).astype(np.uint16)
    expected = np.exp(widen(logits))
    expected /= expected.sum(axis=1, keepdims=True)

    matches = []
    for device in devices:
        error = np.max(np.abs(widen(softmax(device, logits)) / expected - 1))
        matches.append(error <= TOLERANCE)
        verdict = "matches NumPy" if matches[-1] else "DIFFERS from NumPy"
        print(f"{device.name:<10} {verdict}, within {error:.2%}  ({device.properties.model})")
    return 0 if all(matches) else 1


if __name__ == "__main__":
    sys.exit(main())
