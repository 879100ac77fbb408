// A channel's shared memory, and its writer's arithmetic, in the kernel dialect. The host compiles
// this file too.
//
// The memory is a header, a seat for each reader, the slots, and the area. Message n is announced
// in slot n % slots, so a reader watches one cache line, and no old payload can pass for an
// announcement. A short message lies in its slot, and any other in the area, unbroken.

#define TB_RING_FORMAT 1
#define TB_SLOT_PAYLOAD 80

// Why a channel has ended.
#define TB_RING_OPEN 0
#define TB_RING_CLOSED 1
#define TB_RING_ABORTED 2
#define TB_RING_STREAM_FAILED 3
#define TB_RING_STAYED_FULL 4
#define TB_RING_BAD_COUNT 5
#define TB_RING_BAD_TOKEN 6
#define TB_RING_BAD_STATE 7

#define TB_CONTENT_BYTES 0
#define TB_CONTENT_TENSORS 1
#define TB_CONTENT_STEP 2

struct tb_ring_shape {
  tb_u64 capacity;
  tb_u64 area_bytes;
  tb_u64 slots;  // a power of two
  tb_u64 slots_at;
  tb_u64 area_at;
  tb_u32 readers;
  tb_u32 drops;  // when full, in place of waiting
};

struct tb_ring_fault {
  tb_u64 sequence;
  tb_u64 where;  // a slot of the batch, or a reader
  tb_i64 value;
};

// Each group has 128 bytes to itself.
struct tb_ring_header {
  // Written by the writer, before it names the channel.
  tb_u32 format;
  tb_u32 has_steps;
  struct tb_ring_shape shape;
  tb_u8 gap_0[72];
  // Written by the writer, for listings and totals.
  tb_u64 written;
  tb_u64 dropped;
  tb_u8 gap_1[112];
  // Written by the writer. Release: "ending".
  tb_u32 ending;
  tb_u32 unannounced;  // a kernel sends, so sleepers must poll
  struct tb_ring_fault fault;
  tb_u8 gap_2[96];
  // Each is set by a sleeper and cleared by whoever wakes it.
  tb_u32 a_reader_sleeps;
  tb_u8 gap_3[124];
  tb_u32 writer_sleeps;
  tb_u8 gap_4[124];
};

// Written by its reader, except that the writer clears `sleeps`.
struct tb_ring_seat {
  tb_u64 consumed;  // Release: "consumed"
  tb_u32 sleeps;
  tb_u32 saw_end;
  tb_i32 pid;
  tb_u8 gap[108];
};

// Written by the writer.
struct tb_slot_header {
  tb_u64 ticket;  // n + 1 once message n is whole. Release: "ticket"
  tb_u64 sequence;
  tb_u64 dropped;   // just before it
  tb_u64 position;  // counts every byte of the area ever passed, so it only rises
  tb_u64 bytes;
  tb_u32 content;
  tb_u32 in_slot;
};

struct tb_ring_slot {
  struct tb_slot_header header;
  tb_u8 payload[TB_SLOT_PAYLOAD];
};

// The writer's own state. It is in no shared memory.
struct tb_ring_cursor {
  tb_u64 written;
  tb_u64 position;
  tb_u64 dropped;
  tb_u64 unreported;
  // The room that it last saw, so that it seldom reads the readers' seats.
  tb_u64 written_limit;
  tb_u64 position_limit;
};

TB_FUNCTION tb_u64 tb_ring_span(tb_u64 bytes) { return (bytes + 63) / 64 * 64; }

// Where the next message starts.
TB_FUNCTION tb_u64 tb_ring_start(const struct tb_ring_cursor* cursor,
                                 const struct tb_ring_shape* shape, tb_u64 bytes) {
  if (bytes <= TB_SLOT_PAYLOAD) return cursor->position;
  const tb_u64 tail = shape->area_bytes - cursor->position % shape->area_bytes;
  return bytes <= tail ? cursor->position : cursor->position + tail;
}

TB_FUNCTION bool tb_ring_fits(const struct tb_ring_cursor* cursor,
                              const struct tb_ring_shape* shape, tb_u64 bytes) {
  return cursor->written < cursor->written_limit &&
         (bytes <= TB_SLOT_PAYLOAD ||
          tb_ring_start(cursor, shape, bytes) + bytes <= cursor->position_limit);
}

// Takes note of the oldest message that some reader has not consumed, and of its position.
TB_FUNCTION void tb_ring_learn(struct tb_ring_cursor* cursor, const struct tb_ring_shape* shape,
                               tb_u64 bytes, tb_u64 oldest, tb_u64 oldest_position) {
  if (oldest == cursor->written) {
    oldest_position = cursor->position = tb_ring_start(cursor, shape, bytes);
  }
  cursor->written_limit = oldest + shape->slots;
  cursor->position_limit = oldest_position + shape->area_bytes;
}

// The offset, in the whole memory, of the next message's payload.
TB_FUNCTION tb_u64 tb_ring_payload_at(const struct tb_ring_cursor* cursor,
                                      const struct tb_ring_shape* shape, tb_u64 bytes) {
  if (bytes > TB_SLOT_PAYLOAD) {
    return shape->area_at + tb_ring_start(cursor, shape, bytes) % shape->area_bytes;
  }
  return shape->slots_at + (cursor->written & (shape->slots - 1)) * sizeof(struct tb_ring_slot) +
         sizeof(struct tb_slot_header);
}

// Passes a message that has used part of the bytes that it claimed, and gives its announcement.
TB_FUNCTION struct tb_slot_header tb_ring_advance(struct tb_ring_cursor* cursor,
                                                  const struct tb_ring_shape* shape, tb_u64 claimed,
                                                  tb_u64 used, tb_u32 content) {
  const struct tb_slot_header header = {cursor->written + 1,
                                        cursor->written + cursor->dropped,
                                        cursor->unreported,
                                        tb_ring_start(cursor, shape, claimed),
                                        used,
                                        content,
                                        claimed <= TB_SLOT_PAYLOAD};
  cursor->written += 1;
  cursor->position = header.position + (header.in_slot ? 0 : tb_ring_span(used));
  cursor->unreported = 0;
  return header;
}

TB_FUNCTION void tb_ring_drop(struct tb_ring_cursor* cursor) {
  cursor->dropped += 1;
  cursor->unreported += 1;
}

// In device memory, while kernels are the writer.
struct tb_device_cursor {
  tb_u32 lock;
  tb_u32 ending;
  struct tb_ring_cursor cursor;
};
