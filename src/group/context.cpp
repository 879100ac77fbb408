// One-sided operations. Within a host they are loads and stores, which have ended on return.
#include <atomic>
#include <cmath>
#include <utility>

#include "group/buffer.hpp"
#include "group/tuning.hpp"
#include "group/words.hpp"

namespace tensorbus {
namespace {

using namespace group;
using detail::Word;

/// A view's first element in a rank's copy. A rank that has left still has its memory.
class Remote {
 public:
  Remote(Team& team, const View& view, int rank, const char* role)
      : found_(find_symmetric(team, view, rank, role)),
        seat_(team.world().seat(team.world_rank(rank))),
        address_(found_->copies.data()[team.world_rank(rank)] + (view.data - found_->own)) {
    if (seat_.life.state() == sync::Life::ended) team.check_everyone();
  }

  [[nodiscard]] std::byte* address() const noexcept { return address_; }
  void wake_owner() const noexcept { seat_.bell.ring(); }

 private:
  Found found_;
  Seat& seat_;
  std::byte* address_;
};

template <class T>
bool move_whole(std::byte* to, const std::byte* from, std::int64_t bytes) noexcept {
  const auto bits = reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from);
  if (bytes != sizeof(T) || bits % sizeof(T) != 0) return false;
  const T value = __atomic_load_n(reinterpret_cast<const T*>(from), __ATOMIC_ACQUIRE);
  __atomic_store_n(reinterpret_cast<T*>(to), value, __ATOMIC_RELEASE);
  return true;
}

/// One word moves in one access, because programs wait on flags that they put.
void move_bytes(std::byte* to, const std::byte* from, std::int64_t bytes) noexcept {
  if (move_whole<std::uint64_t>(to, from, bytes) || move_whole<std::uint32_t>(to, from, bytes))
    return;
  if (to < from + bytes && from < to + bytes) {
    std::memmove(to, from, static_cast<std::size_t>(bytes));
  } else {
    copy_bytes(to, from, bytes, tuning::stores_for(bytes));
  }
}

/// The bytes of a pair that one memmove serves, or else 0. The copy engine takes, or explains, the
/// rest.
std::int64_t plain_bytes(const View& destination, const View& source) noexcept {
  const auto is_plain = [](const View& view) {
    return view.storage->backend->is_host() && !view.storage->ready &&
           view.geometry.is_contiguous();
  };
  const Geometry& geometry = source.geometry;
  const std::int64_t bits = geometry.size() * geometry.dtype.element_bits();
  const bool plain = destination.storage->writable && is_plain(destination) && is_plain(source) &&
                     destination.geometry.dtype == geometry.dtype &&
                     destination.geometry.shape == geometry.shape && bits % 8 == 0;
  return plain ? bits / 8 : 0;
}

void transfer(Team& team, const Tensor& destination, const Tensor& source, int rank, bool puts) {
  const View& to = View::of(destination);
  const View& from = View::of(source);
  const View& symmetric = puts ? to : from;
  const char* role = puts ? "destination" : "source";
  if (symmetric.geometry.size() == 0) {
    team.check_rank(rank);
    return copy(destination, source);
  }
  const Remote remote(team, symmetric, rank, role);
  if (const std::int64_t bytes = plain_bytes(to, from)) {
    move_bytes(puts ? remote.address() : to.data, puts ? from.data : remote.address(), bytes);
  } else {
    const Tensor peer = peer_view(team, symmetric, rank, role);
    copy(puts ? peer : destination, puts ? source : peer);
  }
  if (puts) remote.wake_owner();
}

Remote find_word(Team& team, const View& view, DType dtype, int rank, const char* role,
                 bool writes) {
  team.check();
  check_words(view, dtype, role);
  if (view.geometry.size() != 1) {
    fail<InvalidArgument>("the {} has shape {}; pass a view of one element", role,
                          show_list(view.geometry.shape));
  }
  if (writes && !view.storage->writable) fail<PermissionDenied>("the {} is read-only", role);
  return {team, view, rank, role};
}

template <class T, class Change>
T update_by_swapping(std::atomic_ref<T> word, Change change) {
  T before = word.load();
  while (!word.compare_exchange_weak(before, change(before))) {
  }
  return before;
}

/// A NaN wins, as in a reduction.
template <class T>
T extreme(T before, T value, bool least) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return value;
  }
  return (least ? value < before : value > before) ? value : before;
}

template <class T>
T apply(T* address, AtomicOp op, T value) {
  const std::atomic_ref<T> word(*address);
  if (op == AtomicOp::add) return word.fetch_add(value);
  if (op == AtomicOp::exchange) return word.exchange(value);
  if (op == AtomicOp::min || op == AtomicOp::max) {
    return update_by_swapping(
        word, [&](T before) { return extreme(before, value, op == AtomicOp::min); });
  }
  if constexpr (std::is_integral_v<T>) {
    if (op == AtomicOp::bitwise_and) return word.fetch_and(value);
    if (op == AtomicOp::bitwise_or) return word.fetch_or(value);
    if (op == AtomicOp::bitwise_xor) return word.fetch_xor(value);
  }
  fail<InvalidArgument>("{} has only exchange, add, min and max", dtype_of<T>.name());
}

}  // namespace

void Context::put(const Tensor& destination, const Tensor& source, int rank,
                  const TransferOptions&) const {
  team_->act("put", [&] {
    team_->check();
    transfer(*team_, destination, source, rank, true);
  });
}

void Context::get(const Tensor& destination, const Tensor& source, int rank,
                  const TransferOptions&) const {
  team_->act("get", [&] {
    team_->check();
    transfer(*team_, destination, source, rank, false);
  });
}

void Context::put_signal(const Tensor& destination, const Tensor& source, const Tensor& signal,
                         std::int64_t value, int rank, const SignalOptions& options) const {
  team_->act("put_signal", [&] {
    const Remote remote = find_word(*team_, View::of(signal), signal.dtype(), rank, "signal", true);
    with_word_type(signal.dtype(), [&]<class T>(T) {
      if constexpr (std::is_integral_v<T>) {
        // All 64 bits of the value serve an unsigned signal.
        if (sizeof(T) < sizeof value && !std::in_range<T>(value)) {
          fail<InvalidArgument>("{} does not fit a signal of {}", value, dtype_of<T>.name());
        }
        T* word = as_word<T>(remote.address(), "signal");
        transfer(*team_, destination, source, rank, true);
        apply(word, options.add ? AtomicOp::add : AtomicOp::exchange, static_cast<T>(value));
      } else {
        fail<InvalidArgument>("the signal is {}, and must be an integer", dtype_of<T>.name());
      }
    });
    remote.wake_owner();
  });
}

Word Context::update(const Tensor& target, AtomicOp op, Word value, int rank,
                     const ReadOptions&) const {
  return team_->act("atomic", [&] {
    const Remote remote = find_word(*team_, View::of(target), value.dtype, rank, "target", true);
    const Word before = with_word_type(value.dtype, [&]<class T>(T) {
      return Word::of(apply(as_word<T>(remote.address(), "target"), op, value.as<T>()));
    });
    remote.wake_owner();
    return before;
  });
}

Word Context::load(const Tensor& target, DType dtype, int rank, const ReadOptions&) const {
  return team_->act("atomic_load", [&] {
    const Remote remote = find_word(*team_, View::of(target), dtype, rank, "target", false);
    return with_word_type(dtype, [&]<class T>(T) {
      return Word::of(std::atomic_ref(*as_word<T>(remote.address(), "target")).load());
    });
  });
}

Word Context::swap_if(const Tensor& target, Word expected, Word desired, int rank,
                      const ReadOptions&) const {
  return team_->act("compare_exchange", [&] {
    const Remote remote = find_word(*team_, View::of(target), desired.dtype, rank, "target", true);
    const Word before = with_word_type(desired.dtype, [&]<class T>(T) {
      T seen = expected.as<T>();
      std::atomic_ref(*as_word<T>(remote.address(), "target"))
          .compare_exchange_strong(seen, desired.as<T>());
      return Word::of(seen);
    });
    // A rank that spins on a lock must learn that its holder has died.
    before.bits == expected.bits ? remote.wake_owner() : team_->check_everyone();
    return before;
  });
}

void Context::fence() const {
  team_->act("fence", [&] { team_->check(); });
  std::atomic_thread_fence(std::memory_order_release);
}

void Context::quiet() const {
  team_->act("quiet", [&] { team_->check(); });
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

}  // namespace tensorbus
