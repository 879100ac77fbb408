// Copies and converts strided boxes, in the kernel dialect. It follows tiles.h.

// Each thread loads this many words before it stores any.
#define TB_WORDS_IN_FLIGHT 4

// What a thread moves at once. Nothing is converted if the formats are equal.
struct tb_word_shape {
  tb_u32 units, destination_bytes, source_bytes, destination_format, source_format;
};

TB_FUNCTION void tb_move_words(TB_GLOBAL tb_u8* to, TB_GLOBAL const tb_u8* from,
                               struct tb_copy_piece piece, struct tb_tile tile,
                               struct tb_word_shape shape) {
  const struct tb_words words = tb_words_of(tile, shape.units);
  const tb_u32 threads = tb_block_size(0);
  for (tb_u32 word = tb_thread_index(0); word < words.count; word += threads * TB_WORDS_IN_FLIGHT) {
    tb_u128 held[TB_WORDS_IN_FLIGHT];
    for (tb_u32 turn = 0; turn < TB_WORDS_IN_FLIGHT; ++turn) {
      const struct tb_spot at = tb_spot_of(words, word, turn * threads);
      held[turn] =
          tb_load_word(from + TB_OFFSET(piece, source, at, shape.source_bytes), shape.source_bytes);
    }
    for (tb_u32 turn = 0; turn < TB_WORDS_IN_FLIGHT; ++turn) {
      const struct tb_spot at = tb_spot_of(words, word, turn * threads);
      held[turn] = tb_convert_word(held[turn], shape.source_format, shape.destination_format);
      TB_GLOBAL tb_u8* place = to + TB_OFFSET(piece, destination, at, shape.destination_bytes);
      if (word + turn * threads < words.count)
        tb_store_word(place, shape.destination_bytes, held[turn]);
    }
  }
}

// The widest word that a tile is aligned for: up to 16 bytes, or four converted elements.
TB_FUNCTION struct tb_word_shape tb_widest_word(tb_u64 to, tb_u64 from, struct tb_copy_piece piece,
                                                tb_u32 run) {
  const tb_u32 to_unit = (tb_u32)piece.axes[0].destination;
  const tb_u32 from_unit = (tb_u32)piece.axes[0].source;
  const tb_u32 to_bits = (tb_u32)(to | piece.axes[1].destination | piece.axes[2].destination);
  const tb_u32 from_bits = (tb_u32)(from | piece.axes[1].source | piece.axes[2].source);
  // A unit has 1, 2 or 4 bytes, so half of it is its logarithm.
  const tb_u32 bits = to_bits >> to_unit / 2 | from_bits >> from_unit / 2 | run |
                      (piece.source_format == piece.destination_format ? 16 : 4);
  const tb_u32 units = bits & (0 - bits);
  const struct tb_word_shape shape = {units, units * to_unit, units * from_unit,
                                      piece.destination_format, piece.source_format};
  return shape;
}

TB_FUNCTION void tb_copy_tile(TB_GLOBAL tb_u8* to, TB_GLOBAL const tb_u8* from,
                              struct tb_copy_piece piece, tb_u32 index) {
  const struct tb_tile tile = tb_tile_of(piece, index);
  to += tile.destination;
  from += tile.source;
  const struct tb_word_shape shape =
      tb_widest_word((tb_u64)to, (tb_u64)from, piece, tile.length[0]);
  // The shapes that models take get loops of their own, with nothing left to decide in them.
  const struct tb_word_shape whole = {16, 16, 16, 0, 0};
  const struct tb_word_shape to_bfloat16 = {4, 8, 16, TB_FORMAT_BFLOAT16, TB_FORMAT_FLOAT32};
  const struct tb_word_shape to_float16 = {4, 8, 16, TB_FORMAT_FLOAT16, TB_FORMAT_FLOAT32};
  if (shape.units == 16) {
    tb_move_words(to, from, piece, tile, whole);
  } else if (shape.source_bytes == 16 && shape.destination_format == TB_FORMAT_BFLOAT16) {
    tb_move_words(to, from, piece, tile, to_bfloat16);
  } else if (shape.source_bytes == 16) {
    tb_move_words(to, from, piece, tile, to_float16);
  } else {
    tb_move_words(to, from, piece, tile, shape);
  }
}

// One piece, which needs no table.
TB_KERNEL(tb_copy_one, TB_GLOBAL tb_u8* destination, TB_GLOBAL const tb_u8* source,
          struct tb_copy_piece piece, tb_u32 tiles) {
  for (tb_u32 tile = tb_block_index(0); tile < tiles; tile += tb_block_count(0)) {
    tb_copy_tile(destination, source, piece, tile);
  }
}

#ifndef TB_NO_INDIRECT_ADDRESSES
TB_KERNEL(tb_copy_table, TB_GLOBAL const struct tb_copy_piece* pieces,
          TB_GLOBAL const tb_u32* directory, TB_GLOBAL const tb_u64* bases,
          TB_GLOBAL tb_u8* staging, struct tb_tile_range range) {
  for (tb_u32 count = tb_block_index(0); count < range.count; count += tb_block_count(0)) {
    const tb_u32 tile = range.first + count;
    const struct tb_copy_piece piece = pieces[tb_find_piece(pieces, directory, range.shift, tile)];
    tb_copy_tile(tb_resolve(bases, staging, piece.destination_base, piece.destination_offset),
                 tb_resolve(bases, staging, piece.source_base, piece.source_offset), piece,
                 tile - piece.first_tile);
  }
}
#endif
