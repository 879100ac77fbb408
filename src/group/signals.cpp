// Group's waits on its own symmetric memory.
#include <atomic>

#include "group/attachment.hpp"
#include "group/device_words.hpp"
#include "group/waiter.hpp"
#include "group/words.hpp"

namespace tensorbus {
namespace {

using namespace group;
using detail::Word;

std::string_view symbol_of(Compare compare) {
  constexpr std::array<std::string_view, 6> symbols{"==", "!=", "<", "<=", ">", ">="};
  const auto index = static_cast<std::size_t>(compare);
  if (index >= symbols.size()) fail<InvalidArgument>("there is no comparison number {}", index);
  return symbols[index];
}

template <class T>
bool holds(T left, Compare compare, T right) noexcept {
  switch (compare) {
    case Compare::equal: return left == right;
    case Compare::not_equal: return left != right;
    case Compare::less: return left < right;
    case Compare::less_equal: return left <= right;
    case Compare::greater: return left > right;
    default: return left >= right;
  }
}

/// A comparison of each of some signals with one value.
class Condition {
 public:
  Condition(Team& team, const Tensor& signals, Compare compare, Word value,
            const WaitOptions& options)
      : buffer_(Buffer::to_read(signals, "signal")), compare_(compare), value_(value) {
    team.check();
    static_cast<void>(symbol_of(compare));
    check_words(*buffer_.view, value.dtype, "signal");
    if (buffer_.count > 0) found_ = find_symmetric(team, *buffer_.view, team.rank(), "signal");
    wait_for_earlier_work(*buffer_.view, options.stream, options.timeout);
  }

  [[nodiscard]] std::int64_t count() const noexcept { return buffer_.count; }

  /// Null if there are no signals.
  [[nodiscard]] const group::Region* region() const noexcept { return found_.region; }
  [[nodiscard]] bool is_on_device() const noexcept { return !buffer_.backend().is_host(); }

  /// The first index, from that one on, for which the comparison gives `wanted`, or else count().
  [[nodiscard]] std::int64_t find(bool wanted, std::int64_t index = 0) {
    if (is_on_device()) {
      downloaded_.resize(static_cast<std::size_t>(buffer_.bytes));
      read_out(buffer_, 0, {downloaded_.data(), buffer_.bytes});
    }
    return with_word_type(value_.dtype, [&]<class T>(T) {
      while (index < count() && holds(at<T>(index), compare_, value_.as<T>()) != wanted) ++index;
      return index;
    });
  }

  [[noreturn]] void fail_late(std::int64_t index) {
    throw Timeout(with_word_type(value_.dtype, [&]<class T>(T) {
      return text("the time ran out with signal {} at {}, and awaited to be {} {}", index,
                  at<T>(index), symbol_of(compare_), value_.as<T>());
    }));
  }

 private:
  template <class T>
  [[nodiscard]] T at(std::int64_t index) {
    return std::atomic_ref(
               as_word<T>(is_on_device() ? downloaded_.data() : buffer_.data, "signal")[index])
        .load();
  }

  Buffer buffer_;
  Compare compare_;
  Word value_;
  Found found_;
  std::vector<std::byte> downloaded_;
};

/// A rank that has left may have had nothing more to do. So unless the caller names its source,
/// that ends the wait only once all the other ranks have left or are waiting too. On a device,
/// one that waits may still have work queued, so all must have left.
template <class Ready>
bool await_signals(Team& team, const WaitOptions& options, const group::Region* region,
                   Ready ready) {
  Deadline::check(options.timeout);
  if (options.source) team.check_rank(*options.source, "source");
  const bool on_device = region != nullptr && !region->backend->is_host();
  Standstill standstill(team.world(), region);
  const auto deserter = [&]() -> std::optional<int> {
    if (options.source) return team.has_left(*options.source) ? options.source : std::nullopt;
    std::optional<int> first;
    int count = 0;
    for (int rank = team.size() - 1; rank >= 0; --rank) {
      if (!team.has_left(rank)) continue;
      first = rank;
      ++count;
    }
    return first && (on_device ? count == team.size() - 1 : standstill.is_certain()) ? first
                                                                                     : std::nullopt;
  };
  sync::Bell& bell = team.world().seat(team.world().rank()).bell;
  return Waiter(team, options.timeout).wait(bell, ready, deserter);
}

}  // namespace

void Group::await_all(const Tensor& signals, Compare compare, Word value,
                      const WaitOptions& options) const {
  team_->act("wait_until", [&] {
    Condition condition(*team_, signals, compare, value, options);
    std::int64_t index = 0;
    const auto ready = [&] { return (index = condition.find(false, index)) == condition.count(); };
    if (!await_signals(*team_, options, condition.region(), ready)) condition.fail_late(index);
  });
}

void Group::wait_until(const std::function<bool()>& ready, const WaitOptions& options) const {
  team_->act("wait_until", [&] {
    team_->check();
    if (options.stream) wait_on_host(*options.stream, options.timeout);
    if (!await_signals(*team_, options, nullptr, std::cref(ready)))
      fail<Timeout>("the time ran out");
  });
}

std::int64_t Group::await_any(const Tensor& signals, Compare compare, Word value,
                              const WaitOptions& options) const {
  return team_->act("wait_any", [&] {
    Condition condition(*team_, signals, compare, value, options);
    if (condition.count() == 0) fail<InvalidArgument>("there are no signals to wait for");
    std::int64_t index = 0;
    const auto ready = [&] { return (index = condition.find(true)) < condition.count(); };
    if (!await_signals(*team_, options, condition.region(), ready)) condition.fail_late(0);
    return index;
  });
}

bool Group::test_all(const Tensor& signals, Compare compare, Word value,
                     const ReadOptions& options) const {
  return team_->act("test", [&] {
    Condition condition(*team_, signals, compare, value, {.stream = options.stream});
    const Failure failure = team_->world().find_failure();
    if (condition.find(false) == condition.count()) return true;
    if (failure.cause != Cause::none) team_->world().raise(failure);
    return false;
  });
}

}  // namespace tensorbus
