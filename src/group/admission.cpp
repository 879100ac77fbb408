// The host's side of a meeting. It never blocks on one guest.
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <list>

#include "group/meeting.hpp"
#include "os/socket.hpp"

namespace tensorbus::group {
namespace {

using keeper::Connection;
using keeper::Frame;

struct Guest {
  Connection connection;
  std::optional<int> rank{};
  bool seated = false;
};

class Door {
 public:
  Door(int listener, const Arrival& own, const World& world, const Frame& admission) noexcept
      : listener_(listener), own_(own), world_(world), admission_(admission) {}

  [[nodiscard]] bool is_full() const {
    int neighbours = -1;
    for (int rank = 0; rank < own_.size; ++rank) neighbours += world_.is_local(rank) ? 1 : 0;
    return std::ranges::count_if(guests_, &Guest::seated) == neighbours;
  }

  void serve(Duration longest) {
    sleep(longest);
    // Those who have gone are dropped first, so that their ranks are free for those who come.
    std::erase_if(guests_, [this](Guest& guest) { return !attend(guest); });
    while (os::Descriptor socket = os::accept_from(listener_)) {
      if (os::peer_user(socket.get()) != ::geteuid()) continue;
      guests_.push_back({{std::move(socket), largest_message}});
    }
  }

  [[nodiscard]] std::vector<Connection> take_seated() {
    std::vector<Connection> seated;
    for (Guest& guest : guests_) {
      if (guest.seated) seated.push_back(std::move(guest.connection));
    }
    return seated;
  }

 private:
  void sleep(Duration longest) const {
    std::vector<pollfd> watched{{listener_, POLLIN, 0}};
    for (const Guest& guest : guests_) watched.push_back({guest.connection.socket(), POLLIN, 0});
    const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(longest).count();
    ::poll(watched.data(), watched.size(), static_cast<int>(milliseconds));
  }

  /// False if the guest has gone, or has been turned away.
  bool attend(Guest& guest) try {
    while (const std::optional<Frame> frame = guest.connection.receive()) {
      if (guest.rank) {
        frame->expect(Seated::kind);
        guest.seated = true;
      } else if (!answer(guest, *frame)) {
        return false;
      }
    }
    // A killed process's socket stays open until all its memory is freed.
    return !guest.seated || world_.life_of(guest.rank.value()) == sync::Life::alive;
  } catch (const Error&) {
    return false;
  }

  bool answer(Guest& guest, const Frame& arrival) {
    try {
      guest.rank = check(arrival);
      guest.connection.queue(admission_);
    } catch (const Error& error) {
      guest.connection.queue(Frame::of(keeper::Failure{error.kind(), error.what()}));
    }
    return guest.connection.flush() && guest.rank;
  }

  [[nodiscard]] int check(const Frame& frame) const {
    check_format(decode<std::uint32_t>(frame.body));
    const auto arrival = frame.as<Arrival>();
    if (arrival.name != own_.name) {
      fail<AlreadyExists>("the group {} is forming in the same place; try again", quote(own_.name));
    }
    check_fits(arrival.rank, arrival.size, own_.rank, own_.size);
    if (arrival.rank < 0 || arrival.rank >= own_.size || !world_.is_local(arrival.rank)) {
      fail<Corrupt>("its rank is out of range");
    }
    for (const Guest& guest : guests_) {
      if (guest.rank) check_fits(arrival.rank, arrival.size, *guest.rank, own_.size);
    }
    return arrival.rank;
  }

  int listener_;
  const Arrival& own_;
  const World& world_;
  const Frame& admission_;
  std::list<Guest> guests_;
};

}  // namespace

void check_format(std::uint32_t format) {
  if (format == format_version) return;
  fail<Unsupported>("its ranks use format {} and this one {}; use one release of tensorbus",
                    format_version, format);
}

void check_fits(int rank, int size, int other_rank, int other_size) {
  if (size != other_size) {
    fail<InvalidArgument>("rank {} gave its size as {}, and rank {} as {}", other_rank, other_size,
                          rank, size);
  }
  if (rank == other_rank)
    fail<AlreadyExists>("rank {} has already joined; give each its own rank", rank);
}

std::optional<std::vector<Connection>> admit_guests(int listener, const Arrival& own,
                                                    const World& world, const Frame& admission,
                                                    const Patience& patience) {
  Door door(listener, own, world, admission);
  while (!door.is_full()) {
    if (patience.deadline.expired()) return std::nullopt;
    check_interrupt();
    patience.check();
    door.serve(std::min<Duration>(patience.deadline.remaining(), interrupt_period));
  }
  return door.take_seated();
}

}  // namespace tensorbus::group
