// Folds strided boxes into one, to the bits that the host gives, in the kernel dialect. It follows
// tiles.h and folds.h.

#if !defined(TB_NO_INDIRECT_ADDRESSES) && !defined(TB_NO_F64)

#define TB_FOLDED_WORDS 2

// A tile of a reduction, and where its sources are.
struct tb_terms {
  TB_GLOBAL const struct tb_copy_piece* pieces;
  TB_GLOBAL const tb_u64* bases;
  struct tb_tile tile;
};

TB_FUNCTION TB_GLOBAL const tb_u8* tb_start_of_term(struct tb_terms terms, tb_u32 term) {
  TB_GLOBAL const struct tb_copy_piece* piece = terms.pieces + term;
  tb_i64 offset = piece->source_offset;
  for (int at = 0; at < TB_COPY_AXES; ++at) {
    offset += (tb_i64)terms.tile.first[at] * piece->axes[at].source;
  }
  return tb_resolve(terms.bases, 0, piece->source_base, offset);
}

// How many elements a word may have, for the way that every side of the tile is aligned.
TB_FUNCTION tb_u32 tb_lanes_in_word(tb_u64 to, tb_u32 to_bytes, struct tb_terms terms) {
  TB_GLOBAL const struct tb_copy_piece* first = terms.pieces;
  tb_u64 from = terms.tile.length[0] * first->axes[0].source | 16;
  for (tb_u32 term = 0; term < first->sources; ++term) {
    from |= (tb_u64)tb_start_of_term(terms, term) | first[term].axes[1].source |
            first[term].axes[2].source;
  }
  to |= first->axes[1].destination | first->axes[2].destination;
  const tb_u32 bits = (tb_u32)to / to_bytes | (tb_u32)from / first->element_bytes | TB_FOLDED_LANES;
  return bits & (0 - bits);
}

TB_FUNCTION tb_u128 tb_finish_word(struct tb_fold fold, const tb_u64* folded, tb_u32 sources) {
  tb_u128 word = {0, 0};
  for (tb_u32 lane = 0; lane < TB_FOLDED_LANES; ++lane) {
    word = tb_with_lane(word, lane, fold.bytes, tb_fold_finish(fold, folded[lane], sources));
  }
  return word;
}

TB_FUNCTION void tb_fold_words(TB_GLOBAL tb_u8* to, tb_u32 to_bytes, struct tb_terms terms,
                               struct tb_fold fold, tb_u32 lanes) {
  const struct tb_copy_piece first = *terms.pieces;
  const tb_u32 word_bytes = lanes * fold.bytes, threads = tb_block_size(0);
  const struct tb_words words = tb_words_of(terms.tile, word_bytes / (tb_u32)first.axes[0].source);
  for (tb_u32 word = tb_thread_index(0); word < words.count; word += threads * TB_FOLDED_WORDS) {
    tb_u64 folded[TB_FOLDED_WORDS][TB_FOLDED_LANES] = {{0}};
    for (tb_u32 term = 0; term < first.sources; ++term) {
      TB_GLOBAL const tb_u8* from = tb_start_of_term(terms, term);
      for (tb_u32 turn = 0; turn < TB_FOLDED_WORDS; ++turn) {
        const struct tb_spot at = tb_spot_of(words, word, turn * threads);
        const tb_u128 held =
            tb_load_word(from + TB_OFFSET(terms.pieces[term], source, at, word_bytes), word_bytes);
        for (tb_u32 lane = 0; lane < TB_FOLDED_LANES; ++lane) {
          const tb_u64 value = tb_fold_read(fold, tb_lane_of(held, lane, fold.bytes));
          folded[turn][lane] = term == 0 ? value : tb_fold_combine(fold, folded[turn][lane], value);
        }
      }
    }
    for (tb_u32 turn = 0; turn < TB_FOLDED_WORDS; ++turn) {
      const struct tb_spot at = tb_spot_of(words, word, turn * threads);
      const tb_u128 result = tb_convert_word(tb_finish_word(fold, folded[turn], first.sources),
                                             first.source_format, first.destination_format);
      TB_GLOBAL tb_u8* place = to + TB_OFFSET(first, destination, at, lanes * to_bytes);
      if (word + turn * threads < words.count) tb_store_word(place, lanes * to_bytes, result);
    }
  }
}

TB_FUNCTION void tb_reduce_tile(struct tb_terms terms) {
  const struct tb_copy_piece first = *terms.pieces;
  TB_GLOBAL tb_u8* to = tb_resolve(terms.bases, 0, first.destination_base,
                                   first.destination_offset + terms.tile.destination);
  const tb_u32 to_bytes = first.source_format == first.destination_format
                              ? first.element_bytes
                              : (tb_u32)first.axes[0].destination;
  const tb_u32 lanes = tb_lanes_in_word((tb_u64)to, to_bytes, terms);
  const struct tb_fold fold = {first.operation, first.type_code, first.element_bytes};
  // The sums that models take get loops of their own, with nothing left to decide in them.
  const struct tb_fold float32_sum = {TB_SUM, TB_CODE_FLOAT, 4};
  const struct tb_fold bfloat16_sum = {TB_SUM, TB_CODE_BFLOAT, 2};
  const bool sums = lanes == TB_FOLDED_LANES && fold.operation == TB_SUM;
  if (sums && fold.type_code == TB_CODE_FLOAT && fold.bytes == 4) {
    tb_fold_words(to, to_bytes, terms, float32_sum, TB_FOLDED_LANES);
  } else if (sums && fold.type_code == TB_CODE_BFLOAT) {
    tb_fold_words(to, to_bytes, terms, bfloat16_sum, TB_FOLDED_LANES);
  } else {
    tb_fold_words(to, to_bytes, terms, fold, lanes);
  }
}

// No reduction passes through staging, but every table's kernel is launched alike.
TB_KERNEL(tb_reduce_table, TB_GLOBAL const struct tb_copy_piece* pieces,
          TB_GLOBAL const tb_u32* directory, TB_GLOBAL const tb_u64* bases,
          TB_GLOBAL tb_u8* staging, struct tb_tile_range range) {
  for (tb_u32 count = tb_block_index(0); count < range.count; count += tb_block_count(0)) {
    const tb_u32 tile = range.first + count;
    TB_GLOBAL const struct tb_copy_piece* first =
        pieces + tb_find_piece(pieces, directory, range.shift, tile);
    const struct tb_terms terms = {first, bases, tb_tile_of(*first, tile - first->first_tile)};
    tb_reduce_tile(terms);
  }
}

#endif
