// Folds runs of elements, to the bits that the host gives, in the kernel dialect. It follows
// folds.h, rare_folds.h and queued_moves.h. A thread reads all the sources of a word before it
// writes any destination, since they may be the same.

typedef TB_LOCAL const struct tb_fold_job* tb_shared_job;

// A thread's place in the stretch, and the one `turn` blocks' widths after. Beyond the end it is
// the first again, which is then read twice, because a branch would part a thread's loads.
TB_FUNCTION tb_u64 tb_offset_in(struct tb_stretch stretch, tb_u64 word, tb_u32 turn) {
  const tb_u64 ahead = word + turn * TB_QUEUED_THREADS;
  return stretch.offset + (ahead < stretch.words ? ahead : word) * stretch.width;
}

TB_FUNCTION tb_u128 tb_read_source(tb_shared_job job, tb_u32 source, tb_u64 offset, tb_u32 width) {
  return tb_load_word((TB_GLOBAL const tb_u8*)(job->from[source] + offset), width);
}

TB_FUNCTION void tb_write_all(tb_shared_job job, tb_u64 offset, tb_u32 width, tb_u128 word) {
  for (tb_u32 index = 0; index < job->destinations; ++index) {
    tb_store_word((TB_GLOBAL tb_u8*)(job->to[index] + offset), width, word);
  }
}

// Threads share out the copying. A parameter whose address is taken would go to each one's stack.
#define TB_FOLD_KERNEL(name, fold_stretch)                                       \
  TB_KERNEL(name, struct tb_fold_job given, TB_GLOBAL const tb_u32* stop) {      \
    TB_SHARED struct tb_fold_job job;                                            \
    TB_SHARED tb_u32 stopped;                                                    \
    const tb_u32 thread = tb_thread_index(0);                                    \
    if (thread < given.destinations) job.to[thread] = given.to[thread];          \
    if (thread < given.sources) job.from[thread] = given.from[thread];           \
    if (thread < 3) job.stretches[thread] = given.stretches[thread];             \
    if (thread == 0) {                                                           \
      job.destinations = given.destinations, job.sources = given.sources;        \
      job.operation = given.operation, job.type_code = given.type_code;          \
      job.bytes = given.bytes, job.zero = given.zero, job.float8 = given.float8; \
    }                                                                            \
    if (tb_must_stop(stop, &stopped)) return;                                    \
    for (int at = 0; at < 3; ++at) fold_stretch(&job, job.stretches[at]);        \
  }

// ---- Sums and means of float32, bfloat16 and float16, which is what models take ----

struct tb_sums {
  tb_f32 lane[8];
};

TB_FUNCTION tb_u32 tb_bytes_of_format(tb_u32 format) { return format == TB_FORMAT_FLOAT32 ? 4 : 2; }

TB_FUNCTION struct tb_sums tb_add_word(struct tb_sums sums, tb_u128 word, tb_u32 format) {
  const tb_u32 bytes = tb_bytes_of_format(format);
  for (tb_u32 lane = 0; lane < 16 / bytes; ++lane) {
    const tb_u32 bits = (tb_u32)tb_lane_of(word, lane, bytes);
    const tb_f16 half = {(tb_u16)bits};
    sums.lane[lane] += format == TB_FORMAT_FLOAT16 ? tb_f32_from_f16(half)
                                                   : tb_f32_from_bits(bits << (32 - 8 * bytes));
  }
  return sums;
}

TB_FUNCTION tb_u128 tb_finish_sums(tb_shared_job job, struct tb_sums sums, tb_u32 format) {
  const tb_u32 bytes = tb_bytes_of_format(format);
  if (job->operation == TB_AVG) {
    for (tb_u32 lane = 0; lane < 16 / bytes; ++lane) sums.lane[lane] /= (tb_f32)job->sources;
  }
  tb_u128 word = {0, 0};
  for (tb_u32 lane = 0; lane < 16 / bytes; ++lane) {
    const tb_u32 wide = tb_finish_f32(TB_SUM, tb_bits_from_f32(sums.lane[lane]), 1);
    word = tb_with_lane(word, lane, bytes, tb_convert_quickly(wide, TB_FORMAT_FLOAT32, format));
  }
  return word;
}

#define TB_FOR_EACH_TURN(turn) for (tb_u32 turn = 0; turn < TB_WORDS_IN_FLIGHT; ++turn)

// Sources are read in pairs, to have more in flight. Adding to -0 changes no number.
TB_FUNCTION void tb_sum_words(tb_shared_job job, struct tb_stretch stretch, tb_u32 format) {
  const struct tb_sums nothing = {{-0.0F, -0.0F, -0.0F, -0.0F, -0.0F, -0.0F, -0.0F, -0.0F}};
  const tb_u64 tile = TB_WORDS_IN_FLIGHT * TB_QUEUED_THREADS;
  for (tb_u64 word = tb_block_index(0) * tile + tb_thread_index(0); word < stretch.words;
       word += tb_block_count(0) * tile) {
    struct tb_sums sums[TB_WORDS_IN_FLIGHT];
    TB_FOR_EACH_TURN(turn) sums[turn] = nothing;
    for (tb_u32 source = 0; source < job->sources; source += 2) {
      const tb_u32 next = source + 1 < job->sources ? source + 1 : source;
      tb_u128 first[TB_WORDS_IN_FLIGHT], second[TB_WORDS_IN_FLIGHT];
      TB_FOR_EACH_TURN(turn) {
        first[turn] = tb_read_source(job, source, tb_offset_in(stretch, word, turn), stretch.width);
        second[turn] = tb_read_source(job, next, tb_offset_in(stretch, word, turn), stretch.width);
      }
      TB_FOR_EACH_TURN(turn) {
        sums[turn] = tb_add_word(sums[turn], first[turn], format);
        const struct tb_sums both = tb_add_word(sums[turn], second[turn], format);
        for (int lane = 0; lane < 8; ++lane) {
          sums[turn].lane[lane] = next != source ? both.lane[lane] : sums[turn].lane[lane];
        }
      }
    }
    TB_FOR_EACH_TURN(turn) {
      if (word + turn * TB_QUEUED_THREADS >= stretch.words) break;
      tb_write_all(job, tb_offset_in(stretch, word, turn), stretch.width,
                   tb_finish_sums(job, sums[turn], format));
    }
  }
}

// Whole words get a loop of their own, with nothing left to decide in it.
#define TB_SUM_KERNEL(name, format)                                               \
  TB_FUNCTION void name##_stretch(tb_shared_job job, struct tb_stretch stretch) { \
    const struct tb_stretch whole = {stretch.offset, stretch.words, 16, 0};       \
    if (stretch.width == 16) {                                                    \
      tb_sum_words(job, whole, format);                                           \
    } else {                                                                      \
      tb_sum_words(job, stretch, format);                                         \
    }                                                                             \
  }                                                                               \
  TB_FOLD_KERNEL(name, name##_stretch)

TB_SUM_KERNEL(tb_queued_float32_sum, TB_FORMAT_FLOAT32)
TB_SUM_KERNEL(tb_queued_float16_sum, TB_FORMAT_FLOAT16)
TB_SUM_KERNEL(tb_queued_bfloat16_sum, TB_FORMAT_BFLOAT16)

// ---- Everything else that folds.h has, and float8 ----

TB_FUNCTION void tb_fold_stretch(tb_shared_job job, struct tb_stretch stretch) {
  const struct tb_float8 float8 = job->float8;
  const bool small = float8.bias != 0;
  const tb_u32 bytes = job->bytes;
  const struct tb_fold fold = {job->operation, job->type_code, small ? 4 : bytes};
  for (tb_u64 word = tb_global_index(0); word < stretch.words; word += tb_global_size(0)) {
    const tb_u64 offset = tb_offset_in(stretch, word, 0);
    tb_u64 folded[TB_FOLDED_LANES] = {0};
    tb_u128 next = tb_read_source(job, 0, offset, stretch.width);
    for (tb_u32 source = 0; source < job->sources; ++source) {
      const tb_u128 held = next;
      if (source + 1 < job->sources) next = tb_read_source(job, source + 1, offset, stretch.width);
      for (tb_u32 lane = 0; lane < TB_FOLDED_LANES; ++lane) {
        const tb_u64 bits = tb_lane_of(held, lane, bytes);
        const tb_u64 value =
            tb_fold_read(fold, small ? tb_widen_float8(float8, (tb_u32)bits) : bits);
        folded[lane] = source == 0 ? value : tb_fold_combine(fold, folded[lane], value);
      }
    }
    tb_u128 result = {0, 0};
    for (tb_u32 lane = 0; lane < TB_FOLDED_LANES; ++lane) {
      const tb_u64 bits = tb_fold_finish(fold, folded[lane], job->sources);
      result =
          tb_with_lane(result, lane, bytes, small ? tb_narrow_float8(float8, (tb_u32)bits) : bits);
    }
    tb_write_all(job, offset, stretch.width, result);
  }
}

TB_FOLD_KERNEL(tb_queued_fold, tb_fold_stretch)

// ---- Means of integers, and products of complex numbers, an element at a time ----

TB_FUNCTION struct tb_pair tb_read_pair(tb_shared_job job, tb_u32 source, tb_u64 offset) {
  const struct tb_fold fold = {job->operation, job->type_code, job->bytes};
  const tb_u64 first = tb_read_source(job, source, offset, fold.bytes).low;
  if (fold.operation == TB_AVG) return tb_digits_of(fold, first);
  const struct tb_pair parts = {first,
                                tb_read_source(job, source, offset + fold.bytes, fold.bytes).low};
  return parts;
}

TB_FUNCTION void tb_fold_pairs(tb_shared_job job, struct tb_stretch stretch) {
  const struct tb_fold fold = {job->operation, job->type_code, job->bytes};
  for (tb_u64 word = tb_global_index(0); word < stretch.words; word += tb_global_size(0)) {
    const tb_u64 offset = tb_offset_in(stretch, word, 0);
    struct tb_pair folded = tb_read_pair(job, 0, offset);
    for (tb_u32 source = 1; source < job->sources; ++source) {
      folded = tb_combine_pairs(fold, folded, tb_read_pair(job, source, offset), job->zero);
    }
    const bool mean = fold.operation == TB_AVG;
    const tb_u128 first = {
        mean ? tb_mean_of(fold, folded, job->sources) : tb_fold_finish(fold, folded.first, 1), 0};
    const tb_u128 second = {tb_fold_finish(fold, folded.second, 1), 0};
    tb_write_all(job, offset, fold.bytes, first);
    if (!mean) tb_write_all(job, offset + fold.bytes, fold.bytes, second);
  }
}

TB_FOLD_KERNEL(tb_queued_pair_fold, tb_fold_pairs)
