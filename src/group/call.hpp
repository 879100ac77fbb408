#pragma once

#include <cstring>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/codec.hpp"
#include "group/buffer.hpp"
#include "group/waiter.hpp"
#include "memory/queued.hpp"

namespace tensorbus::group {

/// One rank's part in one collective: a series of steps, in each of which every rank posts its slot
/// and waits for all the others'. Use it through run_collective().
///
/// An exception before open(), or between reopen() and the open() that follows, reaches every rank
/// as an error, and leaves the group in order. So does refuse(). Any other fails the group.
class Call : Immovable {
 public:
  Call(Team& team, Operation operation, Duration timeout);

  [[nodiscard]] Team& team() const noexcept { return team_; }
  [[nodiscard]] int rank() const noexcept { return team_.rank(); }
  [[nodiscard]] int size() const noexcept { return team_.size(); }
  [[nodiscard]] Operation operation() const noexcept { return operation_; }
  [[nodiscard]] Duration timeout() const noexcept { return timeout_; }

  /// Says, before the open(), where the call is to work. On the host it waits for the stream.
  void aim(Backend& backend, const std::optional<Stream>& stream = {}) {
    if (!backend.is_host() || stream) aim_at_stream(backend, stream);
  }
  /// The same for a call on those tensors.
  void aim(const Buffer& source, const Buffer& destination, const std::optional<Stream>& stream) {
    if (team_.spans_hosts()) return aim_across(source, destination, stream);
    aim(source.backend(), stream);
    source.order_before(queue_.stream);
    destination.order_before(queue_.stream);
  }
  [[nodiscard]] bool is_on_device() const noexcept { return queue_.backend != nullptr; }
  [[nodiscard]] const Queue& queue() const noexcept { return queue_; }

  /// What this rank will post next: Slot::bulk_bytes at either address, of which it uses one.
  [[nodiscard]] std::byte* note() const noexcept { return note_in(team_.slot(rank(), step_ + 1)); }
  [[nodiscard]] std::byte* bulk() const noexcept {
    return team_.slot(rank(), step_ + 1).bulk.data();
  }
  /// What a rank posted in the last step. It stays until this rank's next.
  [[nodiscard]] const std::byte* note_of(int rank) const noexcept {
    return note_in(team_.slot(rank, step_));
  }
  [[nodiscard]] const std::byte* bulk_of(int rank) const noexcept {
    return team_.slot(rank, step_).bulk.data();
  }

  /// Across hosts, a step carries the first 40 bytes of the note. Any more of the slot reaches only
  /// the hosts that it is shipped to.
  void ship(int host, Stretch part) noexcept;
  void ship_to_all(Stretch part) noexcept;

  /// A step that also checks that all ranks are making the same call. Every call starts with one.
  void open(const Signature& call);
  void step();
  /// The step that follows the use of other ranks' tensors. A rank that has given up may already be
  /// writing its own again, so this throws if one has.
  void release();
  /// Every rank promises that its next step is an open(), a gather() or an agree().
  void reopen() noexcept { phase_ = Phase::open_to_errors; }
  /// An open() with nothing to compare.
  void agree() { open({operation_}); }

  /// For what all ranks find wrong at the same step.
  template <class Kind = InvalidArgument, class... Arguments>
  [[noreturn]] void refuse(fmt::format_string<const Arguments&...> pattern,
                           const Arguments&... arguments) {
    phase_ = Phase::over;
    fail<Kind>(pattern, arguments...);
  }

  /// An open() that gives every rank's record, of any length.
  template <class T>
  [[nodiscard]] std::vector<T> gather(const T& own) {
    std::vector<T> records;
    for (const std::string& bytes : gather_bytes(encode(own))) records.push_back(decode<T>(bytes));
    return records;
  }
  [[nodiscard]] std::vector<std::string> gather_bytes(const std::string& own);

  /// Waits for something that the ranks do before their next step.
  void wait_until(const std::function<bool()>& ready);

  /// Tells the other ranks of an exception that is leaving this call.
  void give_up(ErrorKind kind, std::string_view reason) noexcept;

 private:
  enum class Phase : std::uint8_t { open_to_errors, committed, over };

  [[nodiscard]] static std::byte* note_in(Slot& slot) noexcept {
    return reinterpret_cast<std::byte*>(&slot) + offsetof(Slot, note);
  }
  [[nodiscard]] bool has_posted(int rank, std::uint64_t step) const noexcept {
    return team_.slot(rank, step).step.load(std::memory_order_acquire) >=
           step;  // Acquire: "posted"
  }
  void aim_at_stream(Backend& backend, const std::optional<Stream>& stream);
  void aim_across(const Buffer& source, const Buffer& destination,
                  const std::optional<Stream>& stream);
  void post() noexcept;
  void post_across() noexcept;
  void await_posts();
  template <class Ready>
  void await(std::uint64_t step, Ready ready);
  [[noreturn]] void explain_disagreement();

  Team& team_;
  Turn turn_;
  std::uint64_t& step_;
  Operation operation_;
  Duration timeout_;
  Waiter waiter_;
  Queue queue_;
  Venue venue_ = Venue::host;
  Phase phase_ = Phase::open_to_errors;
};

/// Calls body(call), and returns what it does.
template <class Body>
decltype(auto) run_collective(Team& team, Operation operation, Duration timeout, Body&& body) {
  return team.act(to_string(operation), [&]() -> decltype(auto) {
    team.check();
    Call call(team, operation, timeout);
    try {
      return body(call);
    } catch (const Error& error) {
      call.give_up(error.kind(), error.what());
      throw;
    } catch (...) {
      call.give_up(ErrorKind::other, "it was interrupted, or ran out of memory");
      throw;
    }
  });
}

}  // namespace tensorbus::group
