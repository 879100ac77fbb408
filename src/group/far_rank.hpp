#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "group/exposures.hpp"
#include "group/roster.hpp"
#include "group/wire.hpp"

namespace tensorbus::group {

struct Reply {
  /// Set last. Release: "answered".
  std::atomic<bool> has_come{false};
  /// If present, the body is the reason.
  std::optional<ErrorKind> refusal{};
  std::string body{};
};

/// Answers a question that is not empty. An Error that it throws goes back to the asker.
using Service = std::function<std::string(std::string_view question)>;

/// What one rank's dealings with all ranks on other hosts have in common.
struct Dealings {
  Roster roster;
  std::shared_ptr<Exposures> exposures;
  Service service;
  /// The first refusal, until it has been reported.
  std::shared_ptr<const Reply> unheard{};
};

/// A rank on another host. Its seat on this host, and its slots and pipes, are kept up to date by
/// what it sends. One thread at a time may use it.
class FarRank final : Wire::Reader, Immovable {
 public:
  FarRank(Dealings& dealings, int rank, std::unique_ptr<Wire> wire) noexcept
      : dealings_(dealings), rank_(rank), wire_(std::move(wire)) {}

  /// It has left, died or been cut off, and what is sent to it is dropped.
  [[nodiscard]] bool is_gone() const noexcept { return wire_ == nullptr; }
  [[nodiscard]] int control_socket() const noexcept { return wire_->link().control().socket(); }

  void send(const Head& head, std::span<const std::byte> payload,
            std::shared_ptr<const void> owner);
  /// The answer to an empty question shows that all sent before it has been dealt with.
  std::shared_ptr<const Reply> ask(std::string question);
  /// Null if every question has been answered.
  [[nodiscard]] std::shared_ptr<const Reply> last_awaited() const;
  [[nodiscard]] std::size_t count_awaited() const noexcept { return awaited_.size(); }

  /// False if nothing had come.
  bool advance();
  /// Reads the control connection, which tells of a failure, a leaving or a death.
  void listen();
  void tell_of(Failure failure);
  void say_goodbye(bool is_lost);

 private:
  [[nodiscard]] Memory place_for(const Head& head) override;
  void arrive(const Head& head, std::span<const std::byte> payload) override;
  void seal(const Head& head);
  void reply_to(std::string_view question);
  void take_answer(const Head& head, std::string_view body);
  void tell(keeper::Frame frame);
  void lose(Cause cause);
  /// Runs a body that uses the wire, unless that has failed.
  template <class Body>
  void use_wire(Body body);

  Dealings& dealings_;
  int rank_;
  std::unique_ptr<Wire> wire_;
  /// Set once UCX has failed. That is also how a clean leaving may first show, so the control
  /// connection has this long to explain it.
  std::optional<Deadline> explained_by_;
  std::deque<std::shared_ptr<Reply>> awaited_;
};

}  // namespace tensorbus::group
