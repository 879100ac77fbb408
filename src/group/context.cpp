// Puts, gets and their order. In the host's memory they have ended on return, and within a device
// they are queued. A rank on another host deals with them in order.
#include <atomic>
#include <utility>

#include "base/word.hpp"
#include "group/attachment.hpp"
#include "group/device_words.hpp"
#include "group/remote.hpp"
#include "group/tuning.hpp"
#include "group/words.hpp"

namespace tensorbus {
namespace {

using namespace group;
using detail::Word;

void move_bytes(std::byte* to, const std::byte* from, std::int64_t bytes) noexcept {
  if (move_word(to, from, static_cast<std::size_t>(bytes))) return;
  if (to < from + bytes && from < to + bytes) {
    std::memmove(to, from, static_cast<std::size_t>(bytes));
  } else {
    copy_bytes(to, from, bytes, tuning::stores_for(bytes));
  }
}

/// The bytes of a pair that one move serves, or else 0. The copy engine takes, or explains, the
/// rest.
std::int64_t plain_bytes(const View& destination, const View& source) noexcept {
  const auto is_plain = [&](const View& view) {
    return view.storage->backend == source.storage->backend && view.geometry.is_contiguous();
  };
  const Geometry& geometry = source.geometry;
  const std::int64_t bits = geometry.size() * geometry.dtype.element_bits();
  const bool plain = destination.storage->writable && is_plain(destination) && is_plain(source) &&
                     destination.geometry.dtype == geometry.dtype &&
                     destination.geometry.shape == geometry.shape && bits % 8 == 0;
  return plain ? bits / 8 : 0;
}

struct Access {
  const Tensor& destination;
  const Tensor& source;
  int rank;
  bool puts;
  const std::optional<Stream>& stream;
  bool waits;
};

/// False if it cannot be queued, because its two ends overlap.
bool queue_move(Team& team, const Access& access, const Move& move) {
  if (move.to < move.from + move.bytes && move.from < move.to + move.bytes) return false;
  const Storage& source = *View::of(access.source).storage;
  Attachment& attachment = team.world().attach(*source.backend);
  const Queue queue = attachment.queue_on(access.stream);
  source.order_before(queue.stream);
  View::of(access.destination).storage->order_before(queue.stream);
  queue_moves(queue, {&move, 1});
  attachment.mark(queue);
  return true;
}

bool move_plainly(Team& team, const Access& access, std::byte* remote) {
  const View& to = View::of(access.destination);
  const View& from = View::of(access.source);
  const Move move{access.puts ? remote : to.data, access.puts ? from.data : remote,
                  plain_bytes(to, from)};
  if (move.bytes == 0) return false;
  if (!from.storage->backend->is_host()) return queue_move(team, access, move);
  if (access.stream || to.storage->ready || from.storage->ready) return false;
  move_bytes(move.to, move.from, move.bytes);
  return true;
}

void carry_out(Team& team, const Access& access) {
  const auto& [destination, source, rank, puts, stream, waits] = access;
  const View& symmetric = View::of(puts ? destination : source);
  const char* role = puts ? "destination" : "source";
  if (symmetric.geometry.size() == 0) {
    team.check_rank(rank);
    return copy(destination, source);
  }
  const Remote remote(team, symmetric, rank, role);
  if (remote.is_far()) {
    wait_for_earlier_work(View::of(source), stream);
    wait_for_earlier_work(View::of(destination), stream);
    const FarCopy far = remote.far(team, rank);
    return puts ? put_far(far, destination, source, waits) : get_far(far, destination, source);
  }
  if (!move_plainly(team, access, remote.address())) {
    wait_for_earlier_work(symmetric, stream);
    const Tensor peer = peer_view(team, symmetric, rank, role);
    copy(puts ? peer : destination, puts ? source : peer, {.stream = stream});
  }
  if (puts) remote.wake_owner();
}

WordChange signal_change(DType dtype, std::int64_t value, bool adds) {
  const Word word = with_word_type(dtype, [&]<class T>(T) -> Word {
    if constexpr (std::is_integral_v<T>) {
      // All 64 bits of the value serve an unsigned signal.
      if (sizeof(T) == sizeof value || std::in_range<T>(value))
        return Word::of(static_cast<T>(value));
      fail<InvalidArgument>("{} does not fit a signal of {}", value, dtype.name());
    }
    fail<InvalidArgument>("the signal is {}, and must be an integer", dtype.name());
  });
  return {WordChange::Kind::update, adds ? AtomicOp::add : AtomicOp::exchange, word};
}

}  // namespace

void Context::put(const Tensor& destination, const Tensor& source, int rank,
                  const TransferOptions& options) const {
  team_->act("put", [&] {
    team_->check();
    carry_out(*team_, {destination, source, rank, true, options.stream, options.blocking});
  });
}

void Context::get(const Tensor& destination, const Tensor& source, int rank,
                  const TransferOptions& options) const {
  team_->act("get", [&] {
    team_->check();
    carry_out(*team_, {destination, source, rank, false, options.stream, true});
  });
}

void Context::put_signal(const Tensor& destination, const Tensor& source, const Tensor& signal,
                         std::int64_t value, int rank, const SignalOptions& options) const {
  team_->act("put_signal", [&] {
    const Remote remote = find_word(*team_, View::of(signal), signal.dtype(), rank, "signal", true);
    const WordChange change = signal_change(signal.dtype(), value, options.add);
    if (signal.device() != destination.device()) {
      fail<InvalidArgument>("the destination is on {} and the signal is on {}",
                            destination.device().name(), signal.device().name());
    }
    carry_out(*team_, {destination, source, rank, true, options.stream, false});
    if (remote.is_far()) {
      signal_far(remote.far(*team_, rank), View::of(signal).data, change, options.blocking);
    } else if (remote.backend().is_host()) {
      change_on_host(remote.address(), change);
    } else {
      Attachment& attachment = team_->world().attach(remote.backend());
      const Queue queue = attachment.queue_on(options.stream);
      queue_change(queue, remote.address(), change, nullptr);
      attachment.mark(queue);
    }
    remote.wake_owner();
  });
}

void Context::fence() const {
  team_->act("fence", [&] { team_->finish_queued(); });
  std::atomic_thread_fence(std::memory_order_release);
}

void Context::quiet() const {
  team_->act("quiet", [&] { team_->finish_queued(); });
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

}  // namespace tensorbus
