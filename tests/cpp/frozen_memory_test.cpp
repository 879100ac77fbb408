// What processes of different releases may map together.
#include <tensorbus/device/team.hpp>

#include "channel/format.hpp"
#include "frozen.hpp"
#include "group/tuning.hpp"
#include "group/wire.hpp"
#include "keeper/protocol.hpp"
#include "memory/queued.hpp"
#include "net/gate.hpp"
#include "reshard/offer.hpp"

namespace tensorbus {
namespace {

TEST(FrozenMemory, TheLivenessPage) {
  COVERED_BY(keeper::protocol_version, 2);
  COVERED_BY(group::format_version, 1);
  FROZEN(sync::LivenessPage, 128, AT(closed, 0), AT(held, 64), AT(held.__data.__lock, 64));
}

TEST(FrozenMemory, ARing) {
  using namespace kernels;
  COVERED_BY(TB_RING_FORMAT, 1);
  COVERED_BY(net::protocol_version, 1);  // a slot's header and its payload cross between hosts
  FROZEN(tb_ring_header, 640, AT(format, 0), AT(has_steps, 4), AT(shape, 8), AT(written, 128),
         AT(dropped, 136), AT(ending, 256), AT(unannounced, 260), AT(fault, 264),
         AT(a_reader_sleeps, 384), AT(writer_sleeps, 512));
  FROZEN(tb_ring_shape, 48, AT(capacity, 0), AT(area_bytes, 8), AT(slots, 16), AT(slots_at, 24),
         AT(area_at, 32), AT(readers, 40), AT(drops, 44));
  FROZEN(tb_ring_fault, 24, AT(sequence, 0), AT(where, 8), AT(value, 16));
  FROZEN(tb_ring_seat, 128, AT(consumed, 0), AT(sleeps, 8), AT(saw_end, 12), AT(pid, 16));
  FROZEN(tb_ring_slot, 128, AT(header, 0), AT(payload, 48));
  FROZEN(tb_slot_header, 48, AT(ticket, 0), AT(sequence, 8), AT(dropped, 16), AT(position, 24),
         AT(bytes, 32), AT(content, 40), AT(in_slot, 44));
  NUMBERS(IS(TB_RING_OPEN, 0), IS(TB_RING_CLOSED, 1), IS(TB_RING_ABORTED, 2),
          IS(TB_RING_STREAM_FAILED, 3), IS(TB_RING_STAYED_FULL, 4), IS(TB_RING_BAD_COUNT, 5),
          IS(TB_RING_BAD_TOKEN, 6), IS(TB_RING_BAD_STATE, 7));
  NUMBERS(IS(TB_CONTENT_BYTES, 0), IS(TB_CONTENT_TENSORS, 1), IS(TB_CONTENT_STEP, 2));
  NUMBERS(IS(TB_SLOT_PAYLOAD, 80), IS(tb_ring_span(65), 128), IS(limits::channel_messages, 65536));
}

TEST(FrozenMemory, AStepOfTokens) {
  using namespace kernels;
  COVERED_BY(TB_RING_FORMAT, 1);
  COVERED_BY(net::protocol_version, 1);
  FROZEN(tb_step_header, 16, AT(batch, 0), AT(tokens, 4), AT(top_k, 8), AT(flags, 12));
  NUMBERS(IS(TB_STEP_STOP, 1), IS(TB_STEP_HAS_IDS, 2), IS(TB_STEP_HAS_STATES, 4));
  const tb_step_layout all = tb_lay_out_step({.batch = 3, .tokens = 5, .top_k = 2, .flags = 6});
  NUMBERS(IS(all.ids, 16), IS(all.counts, 40), IS(all.states, 52), IS(all.tokens, 56),
          IS(all.top_tokens, 76), IS(all.top_logprobs, 116), IS(all.bytes, 156));
  const tb_step_layout bare = tb_lay_out_step({.batch = 3, .tokens = 5});
  NUMBERS(IS(bare.counts, 16), IS(bare.tokens, 28), IS(bare.bytes, 48));
}

TEST(FrozenMemory, AGroup) {
  using namespace group;
  COVERED_BY(group::format_version, 1);
  FROZEN(WorldHeader, 128, AT(failure, 0));
  FROZEN(Failure, 8, AT(cause, 0), AT(rank, 2), AT(detail, 4));
  FROZEN(Seat, 640, AT(life, 0), AT(taken, 128), AT(core, 132), AT(cores, 136), AT(bell, 384),
         AT(stall, 512), AT(fault, 520), AT(seen, 528), AT(awaited, 536), AT(lost, 544));
  FROZEN(TeamHeader, 1280, AT(bell, 0), AT(left, 128), AT(socket_taken, 1152));
  FROZEN(Slot, 262'528, AT(step, 0), AT(signature, 8), AT(note, 24), AT(bulk, 64));
  FROZEN(Signature, 16, AT(operation, 0), AT(op, 1), AT(code, 2), AT(bits, 3), AT(lanes, 4),
         AT(root, 6), AT(count, 8));
  FROZEN(Tray, 131'072, AT(bytes, 0));
  FROZEN(group::Location, 16, AT(region, 0), AT(offset, 8));
  FROZEN(Envelope, 32, AT(signature, 0), AT(location, 16));
  FROZEN(Pipe, 131'328, AT(written, 0), AT(senders_steps, 8), AT(read, 128), AT(fetched, 136),
         AT(receivers_steps, 144), AT(answer, 152), AT(bytes, 256));
  FROZEN(Flag, 8, AT(value, 0), AT(released, 4));
  FROZEN(Semaphore, 16, AT(room, 0), AT(full, 8));
  NUMBERS(IS(world_bytes(3), 2048), IS(semaphores_offset(3), 3'211'264),
          IS(team_bytes(3), 3'276'800));
}

TEST(FrozenMemory, TheNumbersThatRanksCompare) {
  using namespace group;
  COVERED_BY(group::format_version, 1);
  NUMBERS(IS(Operation::decline, 0), IS(Operation::barrier, 1), IS(Operation::broadcast, 2),
          IS(Operation::all_reduce, 3), IS(Operation::reduce, 4), IS(Operation::reduce_scatter, 5),
          IS(Operation::all_gather, 6), IS(Operation::uneven_all_gather, 7),
          IS(Operation::all_to_all, 8), IS(Operation::uneven_all_to_all, 9),
          IS(Operation::send, 10), IS(Operation::empty, 11), IS(Operation::free, 12),
          IS(Operation::register_buffer, 13), IS(Operation::unregister_buffer, 14),
          IS(Operation::split, 15), IS(Operation::split_strided, 16), IS(Operation::split_2d, 17),
          IS(Operation::reshard, 18), IS(Operation::kernel_handle, 19));
  NUMBERS(IS(Cause::none, 0), IS(Cause::died, 1), IS(Cause::left, 2), IS(Cause::aborted, 3),
          IS(Cause::timed_out, 4), IS(Cause::gave_up, 5), IS(Cause::mismatched, 6),
          IS(Cause::kernel, 7), IS(Cause::cut_off, 8), IS(Cause::damaged, 9));
  NUMBERS(IS(Venue::host, 0), IS(Venue::device, 1), IS(Venue::graph, 2));
  NUMBERS(IS(Answer::direct, 0), IS(Answer::staged, 1), IS(Answer::lend_staging, 2));
  NUMBERS(IS(Track::collectives, 0), IS(Track::senders, 1), IS(Track::receivers, 2));
  NUMBERS(IS(WordChange::Kind::load, 0), IS(WordChange::Kind::update, 1),
          IS(WordChange::Kind::compare_exchange, 2));
  NUMBERS(IS(resharding::Access::staged, 0), IS(resharding::Access::symmetric, 1),
          IS(resharding::Access::lent, 2));
  NUMBERS(IS(semaphore_sets, 6), IS(Signature::padded_bit, 0x80), IS(Signature::venue_shift, 14),
          IS(Slot::bulk_bytes, 262'144));
  NUMBERS(IS(tuning::eager_bytes, 512), IS(tuning::eager_broadcast_bytes, 8192),
          IS(tuning::staged_bytes, 131'072), IS(tuning::lane_bytes(3), 43'648));
}

TEST(FrozenMemory, TheHeadOfAMessageBetweenHosts) {
  using namespace group;
  COVERED_BY(group::format_version, 1);
  FROZEN(Head, 128, AT(checksum, 0), AT(kind, 8), AT(payload_checksum, 16), AT(payload_bytes, 24),
         AT(object, 32), AT(offset, 40), AT(seal, 48));
  FROZEN(Seal, 80, AT(offset, 0), AT(bytes, 8), AT(contents, 16));
  NUMBERS(IS(Head::Kind::mirror, 0), IS(Head::Kind::question, 1), IS(Head::Kind::answer, 2),
          IS(Head::Kind::refusal, 3));
}

TEST(FrozenMemory, TheHandleThatKernelsAreCompiledAgainst) {
  using namespace gpu::detail;
  COVERED_BY(gpu::detail::format_version, 1);
  FROZEN(gpu::Team, 48, AT(format, 0), AT(rank, 4), AT(size, 8), AT(one_device, 12),
         AT(timeout_nanoseconds, 16), AT(directory, 24), AT(control, 32), AT(sync, 40));
  FROZEN(Range, 16, AT(begin, 0), AT(bytes, 8));
  FROZEN(Directory, 1'634'320, AT(count, 0), AT(failed, 4), AT(ranges, 16), AT(tags, 49'168),
         AT(copies, 61'456));
  FROZEN(Control, 256, AT(stop, 0), AT(gone, 8), AT(fault, 128), AT(rank, 132), AT(seen, 136),
         AT(awaited, 144));
  FROZEN(Sync, 1792, AT(step, 0), AT(arrivals, 128), AT(peers, 1152), AT(members, 1664));
  NUMBERS(IS(Fault::none, 0), IS(Fault::timed_out, 1), IS(Fault::left, 2), IS(Fault::disagreed, 3),
          IS(Fault::bad_address, 4), IS(Fault::bad_rank, 5), IS(Fault::concurrent_collectives, 6));
}

}  // namespace
}  // namespace tensorbus
