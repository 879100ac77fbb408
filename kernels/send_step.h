// Writes one step into a ring in the host's memory, in the kernel dialect. It follows step.h, and
// runs as one block of whole warps.
//
// A read of the host's memory takes a microsecond, so the usual path has none, and one fence.

#define TB_HEADER(ring) ((TB_GLOBAL volatile struct tb_ring_header*)(ring))
#define TB_NO_PAYLOAD 0

// In shared memory. Thread 0 writes it, but any thread may report a fault.
struct tb_sending {
  tb_u64 payload_at;
  struct tb_ring_fault fault;
  tb_u32 ending;
  tb_u32 warp_totals[TB_MAX_THREADS_PER_BLOCK / TB_WARP_WIDTH];
};

TB_FUNCTION void tb_report(TB_LOCAL struct tb_sending* sending, tb_u32 ending, tb_u64 where,
                           tb_i64 value) {
  if (tb_atomic_compare_exchange(&sending->ending, 0U, ending) != TB_RING_OPEN) return;
  sending->fault.where = where;
  sending->fault.value = value;
}

TB_FUNCTION TB_GLOBAL volatile struct tb_slot_header* tb_slot_of(TB_GLOBAL tb_u8* ring,
                                                                 const struct tb_ring_shape* shape,
                                                                 tb_u64 message) {
  const tb_u64 at = shape->slots_at + (message & (shape->slots - 1)) * sizeof(struct tb_ring_slot);
  return (TB_GLOBAL volatile struct tb_slot_header*)(ring + at);
}

// Gives the slowest reader.
TB_FUNCTION tb_u32 tb_look_for_room(TB_GLOBAL tb_u8* ring, const struct tb_ring_shape* shape,
                                    struct tb_ring_cursor* cursor, tb_u64 bytes) {
  TB_GLOBAL volatile struct tb_ring_seat* seats =
      (TB_GLOBAL volatile struct tb_ring_seat*)(ring + sizeof(struct tb_ring_header));
  tb_u64 oldest = cursor->written;
  tb_u32 slowest = 0;
  for (tb_u32 reader = 0; reader < shape->readers; ++reader) {
    const tb_u64 consumed = seats[reader].consumed;
    if (consumed < oldest) slowest = reader;
    if (consumed < oldest) oldest = consumed;
  }
  tb_fence_system();  // Acquire: "consumed"
  tb_ring_learn(cursor, shape, bytes, oldest, tb_slot_of(ring, shape, oldest)->position);
  return slowest;
}

// Kernels on different streams take turns. False if the patience runs out first.
TB_FUNCTION bool tb_lock(TB_GLOBAL struct tb_device_cursor* state, tb_u64 patience) {
  if (tb_atomic_compare_exchange(&state->lock, 0U, 1U) != 0) {
    const tb_u64 start = tb_nanoseconds();
    while (tb_atomic_compare_exchange(&state->lock, 0U, 1U) != 0) {
      if (tb_nanoseconds() - start > patience + 1000000000U) return false;
    }
  }
  tb_fence();
  return true;
}

// Gives the payload's offset, or TB_NO_PAYLOAD.
TB_FUNCTION tb_u64 tb_claim(TB_GLOBAL tb_u8* ring, const struct tb_step_request* request,
                            struct tb_ring_cursor* cursor, TB_LOCAL struct tb_sending* sending) {
  const struct tb_ring_shape* shape = &request->shape;
  const tb_u64 bytes = tb_lay_out_step(request->source.most).bytes;
  if (tb_ring_fits(cursor, shape, bytes)) return tb_ring_payload_at(cursor, shape, bytes);
  for (const tb_u64 start = tb_nanoseconds();;) {
    const tb_u32 slowest = tb_look_for_room(ring, shape, cursor, bytes);
    if (tb_ring_fits(cursor, shape, bytes)) return tb_ring_payload_at(cursor, shape, bytes);
    if (shape->drops || TB_HEADER(ring)->ending != TB_RING_OPEN) return TB_NO_PAYLOAD;
    if (tb_nanoseconds() - start >= request->patience) {
      tb_report(sending, TB_RING_STAYED_FULL, slowest, (tb_i64)request->patience);
      return TB_NO_PAYLOAD;
    }
  }
}

// Leaves each slot's first token's index in `starts`, and then the total.
TB_FUNCTION void tb_scan_counts(const struct tb_step_source* source, TB_LOCAL tb_u32* starts,
                                TB_LOCAL struct tb_sending* sending) {
  const tb_u32 batch = source->most.batch, thread = tb_thread_index(0);
  const tb_u32 share = (batch + tb_block_size(0) - 1) / tb_block_size(0);
  const tb_u32 first = thread * share, last = first + share < batch ? first + share : batch;
  tb_u32 own = 0;
  for (tb_u32 slot = first; slot < last; ++slot) {
    const tb_i64 count =
        source->counts.address ? tb_column_at(&source->counts, slot, 0, 0) : source->width;
    const bool good = count >= 0 && count <= source->width;
    if (!good) tb_report(sending, TB_RING_BAD_COUNT, slot, count);
    own += good ? (tb_u32)count : 0;
    starts[slot + 1] = own;
  }
  tb_u32 through = own;
  for (tb_u32 distance = 1; distance < TB_WARP_WIDTH; distance *= 2) {
    const tb_u32 before = tb_warp_shuffle_u32(through, (tb_lane() - distance) % TB_WARP_WIDTH);
    if (tb_lane() >= distance) through += before;
  }
  if (tb_lane() == TB_WARP_WIDTH - 1) sending->warp_totals[thread / TB_WARP_WIDTH] = through;
  tb_barrier();
  if (first < last) {
    for (tb_u32 warp = 0; warp < thread / TB_WARP_WIDTH; ++warp) {
      through += sending->warp_totals[warp];
    }
  }
  for (tb_u32 slot = first; slot < last; ++slot) starts[slot + 1] += through - own;
}

// Neighbouring threads write neighbouring words, so the link carries few, full packets.
TB_FUNCTION void tb_write_accepted(TB_GLOBAL tb_u8* to, const struct tb_step_source* source,
                                   const struct tb_column* column, tb_u32 depth,
                                   TB_LOCAL const tb_u32* starts,
                                   TB_LOCAL struct tb_sending* sending) {
  for (tb_u32 at = tb_thread_index(0); at < source->most.tokens * depth; at += tb_block_size(0)) {
    const tb_u32 rank = at % depth, place = at / depth % source->width;
    const tb_u32 slot = at / depth / source->width;
    if (starts[slot] + place >= starts[slot + 1]) continue;
    const tb_i64 value = tb_column_at(column, slot, place, rank);
    if (!tb_is_token(value)) tb_report(sending, TB_RING_BAD_TOKEN, slot, value);
    if (to) ((TB_GLOBAL tb_i32*)to)[(starts[slot] + place) * depth + rank] = (tb_i32)value;
  }
}

// With a null payload it only checks the values.
TB_FUNCTION void tb_write_step(TB_GLOBAL tb_u8* payload, const struct tb_step_source* source,
                               struct tb_step_header step, TB_LOCAL const tb_u32* starts,
                               TB_LOCAL struct tb_sending* sending) {
  const struct tb_step_layout at = tb_lay_out_step(step);
#define TB_PART(offset) (payload ? payload + offset : payload)
  tb_write_accepted(TB_PART(at.tokens), source, &source->tokens, 1, starts, sending);
  tb_write_accepted(TB_PART(at.top_tokens), source, &source->top_tokens, step.top_k, starts,
                    sending);
  tb_write_accepted(TB_PART(at.top_logprobs), source, &source->top_logprobs, step.top_k, starts,
                    sending);
  // From the last thread down, which have had the fewest tokens.
  const tb_u32 last_first = tb_block_size(0) - 1 - tb_thread_index(0);
  for (tb_u32 slot = last_first; slot < step.batch; slot += tb_block_size(0)) {
    const tb_i64 id = source->ids.address ? tb_column_at(&source->ids, slot, 0, 0) : 0;
    const tb_i64 state = source->states.address ? tb_column_at(&source->states, slot, 0, 0) : 0;
    if (state < 0 || state > TB_LAST_SLOT_STATE) tb_report(sending, TB_RING_BAD_STATE, slot, state);
    if (!payload) continue;
    ((TB_GLOBAL tb_u32*)(payload + at.counts))[slot] = starts[slot + 1] - starts[slot];
    if (source->ids.address) ((TB_GLOBAL tb_i64*)(payload + at.ids))[slot] = id;
    if (source->states.address) payload[at.states + slot] = (tb_u8)state;
  }
  if (last_first == 0 && payload) {
    if (source->stop.address && tb_column_at(&source->stop, 0, 0, 0)) step.flags |= TB_STEP_STOP;
    *(TB_GLOBAL struct tb_step_header*)payload = step;
  }
}

TB_FUNCTION void tb_end_ring(TB_GLOBAL tb_u8* ring, TB_GLOBAL struct tb_device_cursor* state,
                             tb_u64 sequence, TB_LOCAL const struct tb_sending* sending) {
  state->ending = sending->ending;
  if (TB_HEADER(ring)->ending != TB_RING_OPEN) return;
  TB_HEADER(ring)->fault.sequence = sequence;
  TB_HEADER(ring)->fault.where = sending->fault.where;
  TB_HEADER(ring)->fault.value = sending->fault.value;
  tb_fence_system();
  TB_HEADER(ring)->ending = sending->ending;  // Release: "ending"
}

// The barrier before this makes its one fence cover the whole block's writes.
TB_FUNCTION void tb_announce(TB_GLOBAL tb_u8* ring, TB_GLOBAL struct tb_device_cursor* state,
                             const struct tb_step_request* request, struct tb_ring_cursor* cursor,
                             struct tb_step_header step) {
  TB_GLOBAL volatile struct tb_slot_header* slot =
      tb_slot_of(ring, &request->shape, cursor->written);
  const struct tb_slot_header header =
      tb_ring_advance(cursor, &request->shape, tb_lay_out_step(request->source.most).bytes,
                      tb_lay_out_step(step).bytes, TB_CONTENT_STEP);
  slot->sequence = header.sequence;
  slot->dropped = header.dropped;
  slot->position = header.position;
  slot->bytes = header.bytes;
  slot->content = header.content;
  slot->in_slot = header.in_slot;
  TB_HEADER(ring)->written = cursor->written;
  state->cursor = *cursor;
  tb_fence_system();
  slot->ticket = header.ticket;  // Release: "ticket"
}

TB_KERNEL(tb_send_step, TB_GLOBAL tb_u8* ring, TB_GLOBAL struct tb_device_cursor* state,
          const struct tb_step_request request) {
  TB_SHARED struct tb_sending sending;
  TB_DYNAMIC_SHARED(tb_u32, starts);
  // The last thread leads, because it is the least likely to have counts to read meanwhile.
  const bool leads = tb_thread_index(0) == tb_block_size(0) - 1;
  struct tb_ring_cursor cursor = {0, 0, 0, 0, 0, 0};
  bool locked = false, open = false;
  if (leads) {
    starts[0] = sending.ending = TB_RING_OPEN;
    sending.payload_at = TB_NO_PAYLOAD;
  }
  tb_barrier();
  if (leads) {
    locked = tb_lock(state, request.patience);
    cursor = state->cursor;
    open = state->ending == TB_RING_OPEN;
    if (!locked) tb_report(&sending, TB_RING_STAYED_FULL, 0, (tb_i64)request.patience);
    if (locked && open) sending.payload_at = tb_claim(ring, &request, &cursor, &sending);
  }
  tb_scan_counts(&request.source, starts, &sending);
  tb_barrier();

  struct tb_step_header step = request.source.most;
  step.tokens = starts[step.batch];
  TB_GLOBAL tb_u8* payload = sending.payload_at != TB_NO_PAYLOAD ? ring + sending.payload_at : 0;
  tb_write_step(payload, &request.source, step, starts, &sending);
  tb_barrier();
  if (!leads) return;

  if (open && sending.ending != TB_RING_OPEN) {
    tb_end_ring(ring, state, cursor.written + cursor.dropped, &sending);
    tb_fence_system();
  } else if (open && payload) {
    tb_announce(ring, state, &request, &cursor, step);
  } else {
    if (open) tb_ring_drop(&cursor);
    if (open) state->cursor = cursor;
    if (open) TB_HEADER(ring)->dropped = cursor.dropped;
    tb_fence_system();
  }
  if (request.staged) *(TB_GLOBAL volatile tb_u32*)request.staged = 0;
  if (locked) *(TB_GLOBAL volatile tb_u32*)&state->lock = 0;
}
