#include "group/pipes.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "group/device_words.hpp"
#include "group/tuning.hpp"

namespace tensorbus::group {
namespace {

/// Every record is a multiple of this, so an envelope never wraps.
constexpr std::int64_t grain = sizeof(Envelope);
/// The receiver starts on one piece while the sender writes the next.
constexpr std::int64_t piece_bytes = Pipe::capacity / 4;
/// A longer message in symmetric memory is copied from where it lies.
constexpr std::int64_t buffered_bytes = Pipe::capacity / 2;

int checked_peer(const Team& team, int rank) {
  team.check_rank(rank);
  return rank;
}

std::byte* place_in(Pipe& pipe, std::int64_t position) {
  return pipe.bytes.data() + static_cast<std::uint64_t>(position) / grain * grain % Pipe::capacity;
}

}  // namespace

Passage::Passage(Team& team, const Buffer& buffer, int peer, bool sends, const CallOptions& options)
    : team_(team),
      buffer_(buffer),
      peer_(checked_peer(team, peer)),
      turn_(team, sends ? team.link(peer).sending : team.link(peer).receiving,
            sends ? "sending to that rank" : "receiving from that rank"),
      pipe_(sends ? team.pipe(team.rank(), peer) : team.pipe(peer, team.rank())),
      signature_(Signature::of(Operation::send, buffer.dtype, buffer.count)),
      position_((sends ? pipe_.written : pipe_.read).load(std::memory_order_relaxed)) {
  if (!buffer.backend().is_host() && team.is_local(peer)) {
    queued_ = std::make_unique<QueuedMessage>(team, buffer_, peer, sends, options);
    signature_ = signature_.placed(queued_->venue());
    return;
  }
  if (!buffer.backend().is_host()) signature_ = signature_.placed(Venue::device);
  wait_for_earlier_work(*buffer.view, options.stream, options.timeout);
}

bool Passage::advance_queued() {
  const bool moved = queued_->advance();
  if (queued_->is_done()) stage_ = Stage::done;
  return moved;
}

template <class Move>
bool Passage::move_bytes(std::int64_t limit, Move move) {
  std::byte* place = place_in(pipe_, position_);
  const std::int64_t bytes = std::min(
      {limit / grain * grain, piece_bytes, buffer_.bytes - moved_, pipe_.bytes.end() - place});
  if (bytes > 0) {
    move(Stretch{place, bytes});
    position_ += round_up(bytes, grain);
    moved_ += bytes;
  }
  if (moved_ == buffer_.bytes) stage_ = Stage::done;
  return bytes > 0;
}

void Passage::publish(std::atomic<std::int64_t>& own, std::int64_t from) const noexcept {
  own.store(position_, std::memory_order_release);  // Release: "written" or "read"
  if (team_.is_local(peer_)) return team_.world().seat(team_.world_rank(peer_)).bell.ring();
  Stretch part{place_in(pipe_, from), position_ - from};
  if (const std::int64_t room = pipe_.bytes.end() - part.data; part.bytes > room) {
    team_.mirror(peer_, {part.data, room});
    part = {pipe_.bytes.data(), part.bytes - room};
  }
  team_.mirror(peer_, part, {reinterpret_cast<std::byte*>(&own), sizeof own});
}

Outgoing::Outgoing(Team& team, const Tensor& source, int to, const CallOptions& options)
    : Passage(team, Buffer::to_read(source), to, true, options) {
  if (queued_ || (buffer_.bytes > buffered_bytes && team.is_local(to)))
    found_ = team.world().regions().find(*buffer_.view);
  World& world = team.world();
  const int receiver = team.world_rank(to);
  if (world.life_of(receiver) == sync::Life::ended) world.raise(failure_of(Cause::died, receiver));
  if (team.has_left(to)) world.raise(failure_of(Cause::left, receiver, world.rank()));
}

bool Outgoing::advance() {
  const std::int64_t start = position_;
  bool moved = stage_ == Stage::envelope && write_envelope();
  if (stage_ == Stage::queued) moved |= advance_queued();
  if (stage_ == Stage::answer) moved |= read_answer();
  if (stage_ == Stage::bytes) moved |= write_bytes();
  if (!moved) return false;
  publish(pipe_.written, start);
  return true;
}

std::int64_t Outgoing::room(std::int64_t wanted) {
  std::int64_t& read = team_.link(peer_).known_read;
  if (position_ + wanted > read + Pipe::capacity) {
    read =
        std::clamp(pipe_.read.load(std::memory_order_acquire), read, position_);  // Acquire: "read"
  }
  return read + Pipe::capacity - position_;
}

// A short message starts only if all of it fits, so that a timeout leaves the pipe in order.
bool Outgoing::write_envelope() {
  const std::int64_t wanted =
      grain + (!queued_ && buffer_.bytes <= buffered_bytes ? round_up(buffer_.bytes, grain) : 0);
  if (room(wanted) < wanted) return false;
  const Envelope envelope{signature_, found_ ? found_->location_of(buffer_.data) : Location{}};
  std::memcpy(place_in(pipe_, position_), &envelope, sizeof envelope);
  position_ += grain;
  stage_ = found_ ? Stage::answer : Stage::bytes;
  if (queued_) stage_ = Stage::queued;
  return true;
}

bool Outgoing::read_answer() {
  if (pipe_.read.load(std::memory_order_acquire) < position_) return false;  // Acquire: "read"
  stage_ = pipe_.fetched.load(std::memory_order_relaxed) == position_ ? Stage::done : Stage::bytes;
  return true;
}

bool Outgoing::write_bytes() {
  const std::int64_t wanted = std::min(piece_bytes, round_up(buffer_.bytes - moved_, grain));
  return move_bytes(room(wanted), [&](Stretch ring) { read_out(buffer_, moved_, ring); });
}

Incoming::Incoming(Team& team, const Tensor& destination, int from, const CallOptions& options)
    : Passage(team, Buffer::to_write(destination), from, false, options) {}

bool Incoming::advance() {
  bool moved = stage_ == Stage::envelope && read_envelope();
  if (stage_ == Stage::queued) moved |= advance_queued();
  if (stage_ == Stage::bytes) {
    moved |= move_bytes(waiting(),
                        [&](Stretch ring) { write_in(buffer_, moved_, ring.data, ring.bytes); });
  }
  if (!moved) return false;
  publish(pipe_.read, position_);
  return true;
}

std::int64_t Incoming::waiting() const {
  const std::int64_t written = pipe_.written.load(std::memory_order_acquire);  // Acquire: "written"
  if (written < position_ || written > position_ + Pipe::capacity) {
    fail<Corrupt>("a pipe was read up to {}, and claims to be written up to {}", position_,
                  written);
  }
  return written - position_;
}

bool Incoming::read_envelope() {
  if (waiting() < grain) return false;
  Envelope envelope;
  std::memcpy(&envelope, place_in(pipe_, position_), sizeof envelope);
  if (envelope.signature != signature_) {
    World& world = team_.world();
    world.record(Cause::mismatched, world.rank(), team_.world_rank(peer_));
    fail<InvalidArgument>("rank {} sent {}{}, and the destination has {}{}; the group has failed",
                          peer_, envelope.signature.describe_elements(),
                          envelope.signature.describe_place(), signature_.describe_elements(),
                          signature_.describe_place());
  }
  position_ += grain;
  stage_ = queued_ ? Stage::queued : Stage::bytes;
  if (queued_) {
    queued_->accept(envelope.location);
  } else if (envelope.location.region != 0) {
    fetch(envelope.location);
  }
  return true;
}

// If this rank has no view of that region left, the bytes come through the pipe after all.
void Incoming::fetch(Location location) {
  const SharedRegion region = team_.world().regions().find(location.region);
  if (!region) return;
  const std::byte* source = region->reach(team_.world_rank(peer_), location.offset, buffer_.bytes);
  copy_bytes(buffer_.data, source, buffer_.bytes, tuning::stores_for(buffer_.bytes));
  // A sender that has given up may already be writing its tensor again.
  std::atomic_thread_fence(std::memory_order_acquire);
  team_.check();
  pipe_.fetched.store(position_, std::memory_order_relaxed);
  stage_ = Stage::done;
}

}  // namespace tensorbus::group
