// A step of a token stream, and what it is made from, in the kernel dialect. It follows ring.h. The
// host compiles this file too.

#define TB_STEP_STOP 1U
#define TB_STEP_HAS_IDS 2U
#define TB_STEP_HAS_STATES 4U
#define TB_LAST_SLOT_STATE 3

struct tb_step_header {
  tb_u32 batch;
  tb_u32 tokens;
  tb_u32 top_k;
  tb_u32 flags;
};

// Offsets in the message. Ids have 8 bytes, states 1, and the rest 4.
struct tb_step_layout {
  tb_u64 ids, counts, states, tokens, top_tokens, top_logprobs, bytes;
};

TB_FUNCTION struct tb_step_layout tb_lay_out_step(struct tb_step_header step) {
  const tb_u64 batch = step.batch;
  const tb_u64 top_bytes = (tb_u64)step.tokens * step.top_k * 4;
  struct tb_step_layout at;
  at.ids = sizeof step;
  at.counts = at.ids + (step.flags & TB_STEP_HAS_IDS ? batch * 8 : 0);
  at.states = at.counts + batch * 4;
  at.tokens = at.states + (step.flags & TB_STEP_HAS_STATES ? (batch + 3) / 4 * 4 : 0);
  at.top_tokens = at.tokens + (tb_u64)step.tokens * 4;
  at.top_logprobs = at.top_tokens + top_bytes;
  at.bytes = at.top_logprobs + top_bytes;
  return at;
}

// A strided tensor of integers, indexed by slot, place and rank. Strides count bytes.
struct tb_column {
  tb_u64 address;  // 0 if it is absent
  tb_i64 stride[3];
  tb_u32 bytes;
  tb_u32 is_signed;
};

#define TB_LOAD_AS(type) (tb_i64)(*(TB_GLOBAL const type*)address)

TB_FUNCTION tb_i64 tb_column_at(const struct tb_column* column, tb_u32 slot, tb_u32 place,
                                tb_u32 rank) {
  const tb_u64 address =
      column->address +
      (tb_u64)(slot * column->stride[0] + place * column->stride[1] + rank * column->stride[2]);
  if (column->bytes == 8) return TB_LOAD_AS(tb_i64);
  if (column->bytes == 4) return column->is_signed ? TB_LOAD_AS(tb_i32) : TB_LOAD_AS(tb_u32);
  if (column->bytes == 2) return column->is_signed ? TB_LOAD_AS(tb_i16) : TB_LOAD_AS(tb_u16);
  return column->is_signed ? TB_LOAD_AS(tb_i8) : TB_LOAD_AS(tb_u8);
}

TB_FUNCTION bool tb_is_token(tb_i64 value) { return value == (tb_i32)value; }

struct tb_step_source {
  struct tb_step_header most;  // as if every token were accepted
  tb_u32 width;
  tb_u32 reserved;
  // The log-probabilities are read as the integers that have their bits.
  struct tb_column tokens, counts, ids, states, top_tokens, top_logprobs, stop;
};

// The argument of the kernel that sends a step.
struct tb_step_request {
  struct tb_step_source source;
  struct tb_ring_shape shape;
  tb_u64 patience;  // in nanoseconds
  tb_u64 staged;    // the address of a word to clear once the columns have been read, or 0
};
