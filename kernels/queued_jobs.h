// What the kernels of src/memory/queued.hpp take by value, in the kernel dialect. The host compiles
// this file too. Addresses are numbers here.

#define TB_MOST_OPERANDS 64
#define TB_QUEUED_THREADS 256
// A thread folds this many words of each source at a time.
#define TB_WORDS_IN_FLIGHT 2
// And it moves this many of 16 bytes. Its block's are a tile.
#define TB_MOVED_WORDS 4
#define TB_MOVED_TILE (1UL * TB_QUEUED_THREADS * TB_MOVED_WORDS)

// Some bytes, then words of 16 bytes that are aligned in the destination, then some bytes again.
struct tb_move {
  tb_u64 to, from, words;
  // The edges move in pieces of `unit` bytes.
  tb_u8 head, tail, unit, unused[5];
};

struct tb_moves {
  struct tb_move at[TB_MOST_OPERANDS];
};

TB_FUNCTION tb_u64 tb_tiles_in_move(tb_u64 words) {
  return words == 0 ? 1 : (words - 1) / TB_MOVED_TILE + 1;
}

// Words of one width, from the same offset in every operand.
struct tb_stretch {
  tb_u64 offset, words;
  tb_u32 width, unused;
};

// The codes of a float8 format, as in src/memory/vector_floats.hpp. All zero for other types.
struct tb_float8 {
  tb_u32 mantissa_bits, bias, overflow, nan;
};

struct tb_fold_job {
  tb_u64 to[TB_MOST_OPERANDS], from[TB_MOST_OPERANDS];
  struct tb_stretch stretches[3];
  tb_u32 destinations, sources;
  // As in a tb_fold. Complex numbers that are not multiplied count as twice as many floats.
  tb_u32 operation, type_code, bytes;
  // A compiler cannot know that this is zero.
  tb_u32 zero;
  struct tb_float8 float8;
};

// AtomicOp's numbers, and two more.
enum {
  TB_CHANGE_EXCHANGE,
  TB_CHANGE_ADD,
  TB_CHANGE_MIN,
  TB_CHANGE_MAX,
  TB_CHANGE_AND,
  TB_CHANGE_OR,
  TB_CHANGE_XOR,
  TB_CHANGE_NOTHING,
  TB_CHANGE_IF_EQUAL
};

struct tb_change {
  tb_u64 value, expected;
  tb_u32 operation, type_code, bytes, unused;
};
