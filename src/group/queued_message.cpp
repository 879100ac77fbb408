#include "group/queued_message.hpp"

#include "base/codec.hpp"
#include "os/socket.hpp"

namespace tensorbus::group {
namespace {

constexpr std::int64_t staging_bytes = 32 * mebibyte;

}  // namespace

QueuedMessage::QueuedMessage(Team& team, const Buffer& buffer, int peer, bool sends,
                             const CallOptions& options)
    : team_(team),
      buffer_(buffer),
      peer_(peer),
      sends_(sends),
      timeout_(options.timeout),
      side_(team.device_side(buffer.backend())),
      end_((sends ? side_.sending : side_.receiving).data()[peer]),
      queue_(side_.attachment.queue_on(options.stream)),
      pipe_(sends ? team.pipe(team.rank(), peer) : team.pipe(peer, team.rank())),
      own_steps_(sends ? pipe_.senders_steps : pipe_.receivers_steps),
      others_steps_(sends ? pipe_.receivers_steps : pipe_.senders_steps) {
  buffer.view->storage->order_before(queue_.stream);
  if (end_.last) end_.last->make_wait(queue_.stream);
}

// If this rank has no view of that region left, the bytes are staged after all.
void QueuedMessage::accept(Location location) {
  if (location.region != 0) region_ = team_.world().regions().find(location.region);
  if (region_) source_ = region_->reach(team_.world_rank(peer_), location.offset, buffer_.bytes);
}

bool QueuedMessage::advance() {
  bool moved = false;
  // Acquire: "stepped"
  while (!is_done() && others_steps_.load(std::memory_order_acquire) >= own_steps_ && act()) {
    moved = true;
  }
  return moved;
}

bool QueuedMessage::act() {
  switch (phase_) {
    case Phase::answer: answer(); break;
    case Phase::lend: return lend();
    case Phase::borrow: borrow(); break;
    case Phase::stage: stage(); break;
    case Phase::pull: pull(); break;
    default: finish_piece();
  }
  return true;
}

void QueuedMessage::step_to(Phase next) noexcept {
  phase_ = next;
  own_steps_.fetch_add(1, std::memory_order_release);  // Release: "stepped"
}

void QueuedMessage::answer() {
  if (!sends_) {
    const Answer staged = end_.staging ? Answer::staged : Answer::lend_staging;
    pipe_.answer = region_ || buffer_.bytes == 0 ? Answer::direct : staged;
  }
  step_to(Phase::lend);
}

bool QueuedMessage::lend() {
  answer_ = pipe_.answer;
  if (answer_ == Answer::lend_staging && sends_) {
    if (!team_.try_lock_socket()) return false;
    Backend& backend = *queue_.backend;
    const Loan loan =
        Loan::on_device(backend, allocate_memory(backend, staging_bytes), staging_bytes);
    end_.staging = lasting(backend, loan.memory);
    const std::string offer = encode(loan.offer);
    if (os::send_some(team_.kit().outbox->get(), offer, loan.files) != offer.size()) {
      fail<Corrupt>("the team's socket is full, and should be empty");
    }
  }
  answer_ == Answer::lend_staging ? step_to(Phase::borrow) : void(phase_ = Phase::stage);
  return true;
}

void QueuedMessage::borrow() {
  phase_ = Phase::stage;
  if (sends_) return;
  std::array<char, 512> bytes{};
  std::deque<os::SharedDescriptor> received;
  const std::size_t length = os::receive_some(team_.kit().inbox->get(), bytes, received);
  team_.unlock_socket();
  const os::Descriptors files(received.begin(), received.end());
  check_received(files);
  const auto offer = decode<Offer>({bytes.data(), length});
  if (offer.window.bytes != staging_bytes) fail<Corrupt>("rank {} stages in other pieces", peer_);
  Backend& backend = *queue_.backend;
  reach_peer(backend, offer.uuid, peer_);
  end_.staging = lasting(backend, offer.borrow(backend, files));
}

std::int64_t QueuedMessage::piece_bytes() const noexcept {
  return answer_ == Answer::direct ? buffer_.bytes
                                   : std::min(staging_bytes, buffer_.bytes - moved_);
}

void QueuedMessage::stage() {
  if (sends_ && answer_ != Answer::direct) {
    queue_moves(queue_, {{{end_.staging.get(), buffer_.data + moved_, piece_bytes()}}});
  }
  signal(false);
  step_to(Phase::pull);
}

void QueuedMessage::pull() {
  await(false);
  if (!sends_ && buffer_.bytes > 0) {
    const std::byte* from = answer_ == Answer::direct ? source_ : end_.staging.get();
    queue_moves(queue_, {{{buffer_.data + moved_, from, piece_bytes()}}});
  }
  signal(true);
  step_to(Phase::finish_piece);
}

void QueuedMessage::finish_piece() {
  await(true);
  moved_ += piece_bytes();
  phase_ = moved_ < buffer_.bytes ? Phase::stage : Phase::done;
  if (!is_done()) return;
  if (Mark mark = side_.attachment.mark(queue_, timeout_)) end_.last = std::move(mark);
}

void QueuedMessage::signal(bool parity) const {
  side_.semaphores->signal(sends_ ? Track::senders : Track::receivers, parity, {&peer_, 1},
                           queue_.stream);
}

void QueuedMessage::await(bool parity) const {
  side_.semaphores->await(sends_ ? Track::receivers : Track::senders, parity, {&peer_, 1},
                          queue_.stream);
}

}  // namespace tensorbus::group
