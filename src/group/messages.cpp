// Group's send and receive.
#include <algorithm>

#include "group/pipes.hpp"
#include "group/waiter.hpp"

namespace tensorbus {
namespace {

using namespace group;

/// Either end may be null.
class Conversation {
 public:
  Conversation(Team& team, Outgoing* outgoing, Incoming* incoming) noexcept
      : team_(team), outgoing_(outgoing), incoming_(incoming) {}

  void run(Duration timeout) {
    Deadline::check(timeout);
    World& world = team_.world();
    try {
      if (finish(timeout)) return;
    } catch (...) {
      if (has_begun()) world.record(Cause::gave_up, world.rank());
      throw;
    }
    const int late = is_pending(incoming_) ? incoming_->peer() : outgoing_->peer();
    if (!has_begun()) fail<Timeout>("rank {} was not ready in time, and nothing was moved", late);
    world.raise(failure_of(Cause::timed_out, world.rank(), team_.world_rank(late)));
  }

 private:
  [[nodiscard]] static bool is_pending(const Passage* end) {
    return end != nullptr && !end->is_done();
  }

  [[nodiscard]] bool has_begun() const {
    return (outgoing_ != nullptr && outgoing_->has_begun()) ||
           (incoming_ != nullptr && incoming_->has_begun());
  }

  bool finish(Duration timeout) {
    const auto advance = [this] {
      const bool sent = is_pending(outgoing_) && outgoing_->advance();
      const bool received = is_pending(incoming_) && incoming_->advance();
      return sent || received;
    };
    const auto deserter = [this]() -> std::optional<int> {
      for (const Passage* end : std::array<const Passage*, 2>{outgoing_, incoming_}) {
        if (is_pending(end) && team_.has_left(end->peer())) return end->peer();
      }
      return std::nullopt;
    };
    Waiter waiter(team_, timeout);
    sync::Bell& bell = team_.world().seat(team_.world().rank()).bell;
    while (is_pending(outgoing_) || is_pending(incoming_)) {
      if (!waiter.wait(bell, advance, deserter)) return false;
    }
    return true;
  }

  Team& team_;
  Outgoing* outgoing_;
  Incoming* incoming_;
};

}  // namespace

void Group::send(const Tensor& source, int rank, const CallOptions& options) const {
  team_->act("send", [&] {
    team_->check();
    Outgoing outgoing(*team_, source, rank, options);
    Conversation(*team_, &outgoing, nullptr).run(options.timeout);
  });
}

void Group::receive(const Tensor& destination, int rank, const CallOptions& options) const {
  team_->act("receive", [&] {
    team_->check();
    Incoming incoming(*team_, destination, rank, options);
    Conversation(*team_, nullptr, &incoming).run(options.timeout);
  });
}

void Group::send_receive(const Tensor& source, int to, const Tensor& destination, int from,
                         const CallOptions& options) const {
  team_->act("send_receive", [&] {
    team_->check();
    Buffer::to_write(destination).check_apart(Buffer::to_read(source), std::nullopt);
    Outgoing outgoing(*team_, source, to, options);
    Incoming incoming(*team_, destination, from, options);
    Conversation(*team_, &outgoing, &incoming).run(options.timeout);
  });
}

}  // namespace tensorbus
