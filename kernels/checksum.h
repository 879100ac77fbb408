// Adds a range's words to its checksum, in the kernel dialect. It follows mix.h.

TB_FUNCTION tb_u64 tb_gather_word(TB_GLOBAL const tb_u8* start, tb_u64 bytes, tb_u64 index) {
  tb_u64 word = 0;
  for (tb_u32 at = 0; at < 8 && index * 8 + at < bytes; ++at) {
    word |= (tb_u64)start[index * 8 + at] << at * 8;
  }
  return word;
}

// The total is two halves, because a device may have no 64-bit atomics.
TB_KERNEL(tb_checksum, TB_GLOBAL const tb_u8* start, tb_u64 bytes, TB_GLOBAL tb_u32* total) {
  TB_SHARED tb_scratch scratch;
  const tb_u64 pairs = (tb_u64)start % 16 == 0 ? bytes / 16 : 0;
  const tb_u64 thread = tb_global_index(0), threads = tb_global_size(0);
  tb_u64 sum = 0;
  for (tb_u64 pair = thread; pair < pairs; pair += threads) {
    const tb_u128 words = ((TB_GLOBAL const tb_u128*)start)[pair];
    sum += tb_mix(words.low, 2 * pair) + tb_mix(words.high, 2 * pair + 1);
  }
  for (tb_u64 index = 2 * pairs + thread; index * 8 < bytes; index += threads) {
    sum += tb_mix(tb_gather_word(start, bytes, index), index);
  }
  sum = tb_block_sum_u64(&scratch, sum);
  if (tb_thread_index(0) == 0) {
    const tb_u32 low = (tb_u32)sum;
    const tb_u32 carry = (tb_u32)(tb_atomic_add(total, low) + low) < low;
    tb_atomic_add(total + 1, (tb_u32)(sum >> 32U) + carry);
  }
}
