#include "channel/naming.hpp"

#include "base/error.hpp"
#include "base/limits.hpp"
#include "keeper/directory.hpp"
#include "keeper/ledger.hpp"

namespace tensorbus {
namespace {

using namespace std::chrono_literals;

/// A channel as the keeper handed it over.
struct Found {
  explicit Found(keeper::Client::Found found) : version(found.status.version) {
    found.status.entry.expect(keeper::Type::channel);
    ring = os::make_unforked<Ring>(
        std::span(found.descriptors).subspan(keeper::first_memory_descriptor));
    writer = std::make_shared<sync::Liveness>(found.descriptors[keeper::liveness_descriptor]);
    holding = std::make_shared<keeper::Holding>(
        keeper::Holding{std::move(found.status.entry), std::move(found.descriptors)});
  }

  [[nodiscard]] ChannelState state() const {
    const bool alive = writer->state() == sync::Life::alive;
    if (ring->ending() == TB_RING_CLOSED) return ChannelState::closed;
    return alive && ring->ending() == TB_RING_OPEN ? ChannelState::open : ChannelState::broken;
  }

  std::uint64_t version;
  std::shared_ptr<const Ring> ring;
  std::shared_ptr<const sync::Liveness> writer;
  std::shared_ptr<const keeper::Holding> holding;
};

void check_no_writer(keeper::Client& client, const std::string& name) try {
  const Found current(client.open({.name = name}, {}));
  if (current.state() != ChannelState::open) return;
  fail<AlreadyExists>("process {} is its writer, and has not closed it",
                      current.holding->entry.pid);
} catch (const NotFound&) {
}

void check_fit(const Ring& ring, int index, bool has_steps) {
  if (index < 0 || std::cmp_greater_equal(index, ring.shape().readers)) {
    fail<InvalidArgument>("there is no reader {}: its writer made it with readers={}", index,
                          ring.shape().readers);
  }
  if (ring.has_steps() != has_steps) {
    fail<InvalidArgument>("it {} a token stream; read it with {}", has_steps ? "is not" : "is",
                          has_steps ? "reader" : "token_reader");
  }
}

std::shared_ptr<Receiver> seat_reader(keeper::Client& client, const Found& found, std::size_t index,
                                      os::Descriptor lock) {
  client.watcher()->add_reading(found.holding);
  const auto on_spent = [watcher = client.watcher(), holding = found.holding] {
    keeper::Ledger(holding->descriptors[keeper::ledger_descriptor]).mark_spent();
    watcher->ask_for_sweep();
  };
  return os::make_unforked<Receiver>(
      found.holding->entry.name,
      Attachment{found.ring, index, os::make_unforked<Seat>(found.ring, index, std::move(lock)),
                 found.writer, found.holding->entry.pid, on_spent});
}

}  // namespace

std::shared_ptr<Sender> create_channel(keeper::Client& client, const std::string& name,
                                       const WriterOptions& options, bool has_steps) {
  check_name(name);
  auto sender = os::make_unforked<Sender>(name, options, has_steps, client.watcher());
  // Of writers that start together, the claim lets one look and commit at a time.
  const keeper::Directory directory(client.directory(), keeper::Directory::IfAbsent::create);
  os::Descriptor claim;
  if (!poll_until(Deadline::after(10s), [&] { return bool(claim = directory.try_claim(name)); })) {
    fail<AlreadyExists>("another process is making it");
  }
  check_no_writer(client, name);
  os::Descriptors descriptors = sender->ring().descriptors();
  descriptors.insert(descriptors.begin(), keeper::Ledger::create().descriptor());
  static_cast<void>(client.commit({.name = name, .type = keeper::Type::channel, .persist = true},
                                  std::move(descriptors), nullptr));
  return sender;
}

std::shared_ptr<Receiver> attach_to_channel(keeper::Client& client, const std::string& name,
                                            const ReaderOptions& options, bool has_steps) {
  check_name(name);
  const Deadline deadline = Deadline::after(options.timeout);
  const auto wait = options.timeout == Duration::zero() ? std::nullopt : std::optional(deadline);
  const auto index = static_cast<std::size_t>(options.index);
  std::optional<std::uint64_t> finished;
  for (Backoff backoff;; backoff.pause()) {
    const Found found(client.open({.name = name, .newer_than = finished}, wait));
    check_fit(*found.ring, options.index, has_steps);
    os::Descriptor lock = found.ring->try_take_seat(index);
    if (shared(found.ring->seat(index).saw_end).load() != 0) {
      finished = found.version;
    } else if (lock) {
      return seat_reader(client, found, index, std::move(lock));
    } else if (deadline.expired()) {
      fail<AlreadyExists>("{} is open, or still holds messages", found.ring->show_reader(index));
    }
  }
}

std::optional<ChannelStatus> channel_status(keeper::Client& client,
                                            const keeper::Status& status) try {
  const Found found(client.open({.name = status.entry.name, .version = status.version}, {}));
  const Ring& ring = *found.ring;
  ChannelStatus result{.has_steps = ring.has_steps(),
                       .state = found.state(),
                       .capacity = static_cast<std::int64_t>(ring.shape().capacity),
                       .dropped = ring.dropped()};
  for (std::size_t index = 0; index < ring.shape().readers; ++index) {
    const std::uint64_t consumed = shared(ring.seat(index).consumed).load();
    result.sent = shared(ring.header().written).load();
    result.readers.push_back({.backlog = result.sent - std::min(consumed, result.sent)});
    if (ring.is_seated(index)) result.readers.back().pid = shared(ring.seat(index).pid).load();
  }
  return result;
} catch (const NotFound&) {
  return std::nullopt;
}

}  // namespace tensorbus
