// Context's atomic operations.
#include <atomic>
#include <cmath>

#include "group/device_words.hpp"
#include "group/remote.hpp"
#include "group/words.hpp"

namespace tensorbus {
namespace {

using namespace group;
using detail::Word;
using Kind = WordChange::Kind;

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
  return word.load();
}

Word change_word(Team& team, const Tensor& target, int rank, const WordChange& change,
                 const ReadOptions& options) {
  const View& view = View::of(target);
  const bool writes = change.kind != Kind::load;
  const Remote remote = find_word(team, view, change.value.dtype, rank, "target", writes);
  check_op(change.op, change.value.dtype);
  wait_for_earlier_work(view, options.stream);
  if (remote.is_far()) return change_far(remote.far(team, rank), view.data, change);
  const Word before = remote.backend().is_host() ? change_on_host(remote.address(), change)
                                                 : change_on_device(team.world(), remote.backend(),
                                                                    remote.address(), change);
  if (writes) remote.wake_owner();
  return before;
}

}  // namespace

void group::check_op(AtomicOp op, DType dtype) {
  if (op > AtomicOp::bitwise_xor)
    fail<InvalidArgument>("there is no atomic operation number {}", static_cast<int>(op));
  if (op >= AtomicOp::bitwise_and && (dtype == float32 || dtype == float64)) {
    fail<InvalidArgument>("{} has only exchange, add, min and max", dtype.name());
  }
}

Remote group::find_word(Team& team, const View& view, DType dtype, int rank, const char* role,
                        bool writes) {
  team.check();
  check_words(view, dtype, role);
  if (view.geometry.size() != 1) {
    fail<InvalidArgument>("the {} has shape {}; pass a view of one element", role,
                          show_list(view.geometry.shape));
  }
  if (writes && !view.storage->writable) fail<PermissionDenied>("the {} is read-only", role);
  Remote remote(team, view, rank, role);
  with_word_type(dtype, [&]<class T>(T) { as_word<T>(remote.address(), role); });
  return remote;
}

Word group::change_on_host(std::byte* word, const WordChange& change) {
  return with_word_type(change.value.dtype, [&]<class T>(T) {
    T* address = reinterpret_cast<T*>(word);
    if (change.kind == Kind::load) return Word::of(std::atomic_ref(*address).load());
    if (change.kind == Kind::update)
      return Word::of(apply(address, change.op, change.value.as<T>()));
    T seen = Word{change.value.dtype, change.expected}.as<T>();
    std::atomic_ref(*address).compare_exchange_strong(seen, change.value.as<T>());
    return Word::of(seen);
  });
}

Word Context::update(const Tensor& target, AtomicOp op, Word value, int rank,
                     const ReadOptions& options) const {
  return team_->act("atomic", [&] {
    return change_word(*team_, target, rank, {Kind::update, op, value}, options);
  });
}

Word Context::load(const Tensor& target, DType dtype, int rank, const ReadOptions& options) const {
  return team_->act("atomic_load",
                    [&] { return change_word(*team_, target, rank, {.value = {dtype}}, options); });
}

Word Context::swap_if(const Tensor& target, Word expected, Word desired, int rank,
                      const ReadOptions& options) const {
  return team_->act("compare_exchange", [&] {
    const WordChange change{
        .kind = Kind::compare_exchange, .value = desired, .expected = expected.bits};
    const Word before = change_word(*team_, target, rank, change, options);
    // A rank that spins on a lock must learn that its holder has died.
    if (before.bits != expected.bits) team_->check_everyone();
    return before;
  });
}

}  // namespace tensorbus
