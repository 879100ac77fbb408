// How a block finds its tile, and a thread its words, in the kernel dialect. It follows
// copy_plan.h. A tile has at most 2^15 words, so that a multiplication can stand for a division.

// The part of a piece that one block does. Its offsets count from the piece's first element.
struct tb_tile {
  tb_u64 first[TB_COPY_AXES];
  tb_u32 length[TB_TILE_AXES];
  tb_i64 destination;
  tb_i64 source;
};

TB_FUNCTION struct tb_tile tb_tile_of(struct tb_copy_piece piece, tb_u32 index) {
  struct tb_tile tile;
  tile.destination = tile.source = 0;
  for (int at = 0; at < TB_COPY_AXES; ++at) {
    const struct tb_copy_axis axis = piece.axes[at];
    tb_u64 first = 0;
    if (axis.tiles > 1) {
      first = (tb_u64)(index % axis.tiles) * axis.step;
      index /= axis.tiles;
    }
    tile.first[at] = first;
    tile.destination += (tb_i64)first * axis.destination;
    tile.source += (tb_i64)first * axis.source;
    const tb_u64 rest = axis.length - first;
    if (at < TB_TILE_AXES) tile.length[at] = rest < axis.step ? (tb_u32)rest : axis.step;
  }
  return tile;
}

// A tile's words, numbered along its rows, then down them, then through its planes.
struct tb_words {
  tb_u32 count, columns, rows, column_inverse, row_inverse;
};

struct tb_spot {
  tb_u32 column, row, plane;
};

TB_FUNCTION struct tb_words tb_words_of(struct tb_tile tile, tb_u32 units_in_word) {
  const tb_u32 columns = tile.length[0] / units_in_word, rows = tile.length[1];
  const struct tb_words words = {columns * rows * tile.length[2], columns, rows,
                                 0x7fffffffU / columns + 1, 0x7fffffffU / rows + 1};
  return words;
}

// Where the word `ahead` of another lies. Beyond the end it is that other, which is then read
// twice, because a branch would part a thread's loads.
TB_FUNCTION struct tb_spot tb_spot_of(struct tb_words words, tb_u32 word, tb_u32 ahead) {
  if (word + ahead < words.count) word += ahead;
  const tb_u32 line = (tb_u32)((tb_u64)word * words.column_inverse >> 31);
  const tb_u32 plane = (tb_u32)((tb_u64)line * words.row_inverse >> 31);
  const struct tb_spot at = {word - line * words.columns, line - plane * words.rows, plane};
  return at;
}

// A word's distance from the start of its tile, on the destination's side or the source's.
#define TB_OFFSET(piece, side, at, word_bytes)                                      \
  ((tb_i64)((at).column * (word_bytes)) + (tb_i64)(at).row * (piece).axes[1].side + \
   (tb_i64)(at).plane * (piece).axes[2].side)

TB_FUNCTION tb_u128 tb_load_word(TB_GLOBAL const tb_u8* from, tb_u32 bytes) {
  if (bytes == 16) return *(TB_GLOBAL const tb_u128*)from;
  const tb_u128 word = {bytes == 8   ? *(TB_GLOBAL const tb_u64*)from
                        : bytes == 4 ? *(TB_GLOBAL const tb_u32*)from
                        : bytes == 2 ? *(TB_GLOBAL const tb_u16*)from
                                     : *from,
                        0};
  return word;
}

TB_FUNCTION void tb_store_word(TB_GLOBAL tb_u8* to, tb_u32 bytes, tb_u128 word) {
  if (bytes == 16) *(TB_GLOBAL tb_u128*)to = word;
  if (bytes == 8) *(TB_GLOBAL tb_u64*)to = word.low;
  if (bytes == 4) *(TB_GLOBAL tb_u32*)to = (tb_u32)word.low;
  if (bytes == 2) *(TB_GLOBAL tb_u16*)to = (tb_u16)word.low;
  if (bytes == 1) *to = (tb_u8)word.low;
}

// Gives tb_convert's bits by the device's own instructions, which differ from it only for a NaN.
TB_FUNCTION tb_u32 tb_convert_quickly(tb_u32 value, tb_u32 from, tb_u32 to) {
  if (from == TB_FORMAT_BFLOAT16) value <<= 16U;
  if (from == TB_FORMAT_FLOAT16) {
    const tb_f16 narrow = {(tb_u16)value};
    const tb_u32 nan = (value & 0x8000U) << 16U | 0x7f800000U | (value & 0x3ffU) << 13U;
    value = (value & 0x7fffU) > 0x7c00U ? nan : tb_bits_from_f32(tb_f32_from_f16(narrow));
  }
  if (to != TB_FORMAT_FLOAT16) return tb_convert(value, TB_FORMAT_FLOAT32, to);
  const tb_u32 nan = (value >> 16U & 0x8000U) | 0x7e00U | (value >> 13U & 0x3ffU);
  return (value & 0x7fffffffU) > 0x7f800000U ? nan : tb_f16_from_f32(tb_f32_from_bits(value)).bits;
}

// Converts the four elements at the start of a word.
TB_FUNCTION tb_u128 tb_convert_word(tb_u128 word, tb_u32 from, tb_u32 to) {
  if (from == to) return word;
  const bool wide = from == TB_FORMAT_FLOAT32;
  const tb_u32 low = (tb_u32)word.low, next = (tb_u32)(word.low >> 32U);
  const tb_u64 a = tb_convert_quickly(wide ? low : low & 0xffffU, from, to);
  const tb_u64 b = tb_convert_quickly(wide ? next : low >> 16U, from, to);
  const tb_u64 c = tb_convert_quickly(wide ? (tb_u32)word.high : next & 0xffffU, from, to);
  const tb_u64 d = tb_convert_quickly(wide ? (tb_u32)(word.high >> 32U) : next >> 16U, from, to);
  word.low = to == TB_FORMAT_FLOAT32 ? a | b << 32U : a | b << 16U | c << 32U | d << 48U;
  word.high = c | d << 32U;
  return word;
}

// The piece that has the tile. The directory leaves a few to choose among.
TB_FUNCTION tb_u32 tb_find_piece(TB_GLOBAL const struct tb_copy_piece* pieces,
                                 TB_GLOBAL const tb_u32* directory, tb_u32 shift, tb_u32 tile) {
  tb_u32 low = directory[tile >> shift], high = directory[(tile >> shift) + 1];
  for (int halving = 0; halving < 32 && low < high; ++halving) {
    const tb_u32 middle = high - (high - low) / 2;
    if (pieces[middle].first_tile <= tile) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

#ifndef TB_NO_INDIRECT_ADDRESSES
TB_FUNCTION TB_GLOBAL tb_u8* tb_resolve(TB_GLOBAL const tb_u64* bases, TB_GLOBAL tb_u8* staging,
                                        tb_u32 base, tb_i64 offset) {
  if (base == TB_BASE_STAGING) return staging + offset;
  return (TB_GLOBAL tb_u8*)((base == TB_BASE_ABSOLUTE ? 0 : bases[base]) + (tb_u64)offset);
}
#endif
