// Many runs of bytes in one launch, in the kernel dialect. It follows queued_jobs.h and tiles.h.

// One thread asks for its block. The barrier also publishes what the block has written to shared
// memory.
TB_FUNCTION bool tb_must_stop(TB_GLOBAL const tb_u32* stop, TB_LOCAL tb_u32* shared) {
  if (tb_thread_index(0) == 0) *shared = stop ? *(TB_GLOBAL const volatile tb_u32*)stop : 0;
  tb_barrier();
  return *shared != 0;
}

TB_FUNCTION tb_u64 tb_funnel(tb_u64 low, tb_u64 high, tb_u32 bits) {
  return low >> bits | high << 1U << (63U - bits);
}

// The 16 bytes that start `shift` bytes into the first of two words.
TB_FUNCTION tb_u128 tb_straddle(tb_u128 first, tb_u128 second, tb_u32 shift) {
  const bool late = shift >= 8;
  const tb_u64 middle = late ? second.low : first.high;
  const tb_u128 word = {tb_funnel(late ? first.high : first.low, middle, shift % 8 * 8),
                        tb_funnel(middle, late ? second.high : second.low, shift % 8 * 8)};
  return word;
}

// Beyond the end a thread reads the last word again, because a branch would part its loads.
TB_FUNCTION void tb_move_words(TB_GLOBAL tb_u128* to, TB_GLOBAL const tb_u128* from, tb_u32 count,
                               tb_u32 shift) {
  tb_u128 held[TB_MOVED_WORDS];
  for (tb_u32 turn = 0; turn < TB_MOVED_WORDS; ++turn) {
    const tb_u32 word = turn * TB_QUEUED_THREADS + tb_thread_index(0);
    TB_GLOBAL const tb_u128* at = from + (word < count ? word : count - 1);
    held[turn] = shift == 0 ? at[0] : tb_straddle(at[0], at[1], shift);
  }
  for (tb_u32 turn = 0; turn < TB_MOVED_WORDS; ++turn) {
    const tb_u32 word = turn * TB_QUEUED_THREADS + tb_thread_index(0);
    if (word < count) to[word] = held[turn];
  }
}

TB_FUNCTION void tb_move_edges(struct tb_move move) {
  tb_u64 at = tb_thread_index(0) * move.unit;
  if (at >= (tb_u64)move.head + move.tail) return;
  if (at >= move.head) at += 16 * move.words;
  tb_store_word((TB_GLOBAL tb_u8*)(move.to + at), move.unit,
                tb_load_word((TB_GLOBAL const tb_u8*)(move.from + at), move.unit));
}

TB_FUNCTION void tb_move_tile(struct tb_move move, tb_u64 tile) {
  if (tile == 0) tb_move_edges(move);
  if (move.words == 0) return;
  const tb_u64 first = tile * TB_MOVED_TILE, rest = move.words - first;
  const tb_u32 count = rest < TB_MOVED_TILE ? (tb_u32)rest : TB_MOVED_TILE;
  const tb_u64 source = move.from + move.head + 16 * first;
  const tb_u32 shift = (tb_u32)source % 16;
  TB_GLOBAL tb_u128* to = (TB_GLOBAL tb_u128*)(move.to + move.head) + first;
  TB_GLOBAL const tb_u128* from = (TB_GLOBAL const tb_u128*)(source - shift);
  if (shift == 0) {
    tb_move_words(to, from, count, 0);
  } else {
    tb_move_words(to, from, count, shift);
  }
}

// The moves' tiles are numbered in one run, in which each move has at least one.
TB_KERNEL(tb_queued_moves, struct tb_moves moves, tb_u32 count, TB_GLOBAL const tb_u32* stop) {
  TB_SHARED struct tb_move shared[TB_MOST_OPERANDS];
  TB_SHARED tb_u32 stopped;
  if (tb_thread_index(0) < count) shared[tb_thread_index(0)] = moves.at[tb_thread_index(0)];
  if (tb_must_stop(stop, &stopped)) return;
  tb_u64 tile = tb_block_index(0);
  for (tb_u32 index = 0; index < count; ++index) {
    const tb_u64 tiles = tb_tiles_in_move(shared[index].words);
    for (; tile < tiles; tile += tb_block_count(0)) tb_move_tile(shared[index], tile);
    tile -= tiles;
  }
}
