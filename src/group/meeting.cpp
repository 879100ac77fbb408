#include "group/meeting.hpp"

#include <unistd.h>

#include <numeric>

#include "os/socket.hpp"

namespace tensorbus::group {
namespace {

using keeper::Connection;
using keeper::Frame;

/// A socket that is listened on, and whose file goes with it.
class Listener : Immovable {
 public:
  /// Only the holder of the claim may replace the file, which a killed host leaves behind.
  Listener(std::filesystem::path path, os::Descriptor claim)
      : path_(std::move(path)), claim_(std::move(claim)) {
    ::unlink(path_.c_str());
    socket_ = os::listen_at(path_);
  }
  ~Listener() { ::unlink(path_.c_str()); }

  [[nodiscard]] int get() const noexcept { return socket_.get(); }

 private:
  std::filesystem::path path_;
  os::Descriptor claim_;
  os::Descriptor socket_;
};

class Meeting {
 public:
  Meeting(const keeper::Directory& directory, const Arrival& own, const Patience& patience,
          const Spread& spread)
      : directory_(directory),
        own_(own),
        patience_(patience),
        spread_(spread),
        socket_(directory.file(text("group-{:016x}", fingerprint(own.name)).c_str())),
        seen_(static_cast<std::size_t>(own.size), Seen::never) {}

  Group run() {
    for (Backoff backoff;; backoff.pause()) {
      if (const std::shared_ptr<Team> team = attempt()) {
        // Whoever had this rank in an earlier group may have let go of its claim only now.
        team->world().start(directory_, directory_.try_claim(claim_on_rank(own_.rank)));
        return Team::handle(team);
      }
      if (patience_.deadline.expired()) fail_late();
    }
  }

 private:
  enum class Seen : std::uint8_t { never, gone, present };

  std::shared_ptr<Team> attempt() {
    if (os::Descriptor claim = directory_.try_claim(claim_on("host")))
      return host(std::move(claim));
    os::Descriptor socket = os::connect_to(socket_);
    if (!socket) return nullptr;
    if (const uid_t user = os::peer_user(socket.get()); user != ::geteuid()) {
      fail<PermissionDenied>("its first rank runs as user {}, and this one as {}", user,
                             ::geteuid());
    }
    return visit({std::move(socket), largest_message});
  }

  std::shared_ptr<Team> host(os::Descriptor claim) {
    check_not_whole();
    const auto size = static_cast<std::size_t>(own_.size);
    const Block world = Block::create(world_bytes(size));
    const TeamKit kit = TeamKit::create(size);
    std::shared_ptr<Team> team = take_seat(world, kit);
    os::Descriptors files = kit.descriptors();
    files.insert(files.begin(), world.file);
    const Frame admission = Frame::of(Admission{world.id, kit.block.id}, std::move(files));
    auto guests = admit_guests(Listener(socket_, std::move(claim)).get(), own_, team->world(),
                               admission, patience_);
    if (!guests) return note_who_came(team->world());
    for (Connection& guest : *guests) tell_to_start(guest);
    return team;
  }

  static void tell_to_start(Connection& guest) try {
    guest.queue(Frame::of(Start{}));
    guest.flush();
  } catch (const PeerDied&) {
    // Its seat shows that, to the first call that needs it.
  }

  // The seat is given up before the connection is, which is what frees it for another process.
  std::shared_ptr<Team> visit(Connection connection) {
    std::shared_ptr<Team> team;
    try {
      const std::optional<Frame> reply = connection.exchange(Frame::of(own_), patience_.deadline);
      if (!reply) return nullptr;
      const auto admission = reply->as<Admission>();
      if (reply->descriptors.empty()) fail<Corrupt>("its admission came with no memory");
      team = take_seat({admission.world, reply->descriptors[0]},
                       TeamKit::from(admission.team, std::span(reply->descriptors).subspan(1)));
      if (const std::optional<Frame> start =
              connection.exchange(Frame::of(Seated{}), patience_.deadline)) {
        start->expect(Start::kind);
        return team;
      }
    } catch (const PeerDied&) {
      // The host has gone, and another will take over.
    }
    return team ? note_who_came(team->world()) : nullptr;
  }

  [[nodiscard]] std::shared_ptr<Team> take_seat(const Block& block, const TeamKit& kit) const {
    auto world = os::make_unforked<World>(own_.name, block, own_.rank, own_.size,
                                          directory_.try_claim(claim_on_rank(own_.rank)), spread_);
    std::vector<int> everyone(seen_.size());
    std::iota(everyone.begin(), everyone.end(), 0);
    return os::make_unforked<Team>(std::move(world), std::move(everyone), kit,
                                   spread_.hosts.empty() ? kit.block.id : spread_.team, true);
  }

  /// Its first byte is not UTF-8, so no snapshot's name has the same claim.
  [[nodiscard]] std::string claim_on(std::string_view part) const {
    return text("\xff{} of {}", part, own_.name);
  }
  [[nodiscard]] std::string claim_on_rank(int rank) const {
    return claim_on(text("{}/{}", rank, own_.size));
  }

  void check_not_whole() const {
    for (int rank = 0; rank < own_.size; ++rank) {
      if (!directory_.is_claimed(claim_on_rank(rank))) return;
    }
    fail<AlreadyExists>(
        "rank {} has already joined, and all {} ranks are still in the group; close it first, or "
        "use another name",
        own_.rank, own_.size);
  }

  std::nullptr_t note_who_came(const World& world) {
    for (int rank = 0; rank < own_.size; ++rank) {
      Seen& seen = seen_.data()[rank];
      if (world.seat(rank).taken.load(std::memory_order_acquire) != 0) {  // Acquire: "taken"
        seen = world.life_of(rank) == sync::Life::alive ? Seen::present : Seen::gone;
      } else if (seen == Seen::present) {
        seen = Seen::gone;
      }
    }
    return nullptr;
  }

  [[nodiscard]] std::vector<std::int64_t> others_seen(Seen how) const {
    std::vector<std::int64_t> ranks;
    for (int rank = 0; rank < own_.size; ++rank) {
      if (rank != own_.rank && spread_.host_of(rank) == spread_.host_of(own_.rank) &&
          seen_.data()[rank] == how)
        ranks.push_back(rank);
    }
    return ranks;
  }

  // Ranks time out at about the same moment, so those that never came are the ones to name.
  [[noreturn]] void fail_late() const {
    std::vector<std::int64_t> missing = others_seen(Seen::never);
    const bool came = missing.empty();
    if (came) missing = others_seen(Seen::gone);
    if (missing.empty()) fail<Timeout>("all ranks came, but the first of them does not answer");
    fail_missing(own_.size, missing, came);
  }

  const keeper::Directory& directory_;
  const Arrival& own_;
  const Patience& patience_;
  const Spread& spread_;
  std::filesystem::path socket_;
  std::vector<Seen> seen_;
};

}  // namespace

void fail_missing(int size, std::span<const std::int64_t> missing, bool came) {
  constexpr std::size_t most_named = 32;
  const auto named = missing.first(std::min(missing.size(), most_named));
  const std::string more =
      missing.size() > most_named ? text(" and {} more", missing.size() - most_named) : "";
  const std::string who = missing.size() == 1 ? text("rank {} is", missing[0])
                                              : text("ranks {}{} are", show_list(named), more);
  fail<Timeout>(
      "of {} ranks, {} missing{}", size, who,
      came ? ", having come and gone" : "; all need the same name, size and bus directory");
}

Group meet(const keeper::Directory& directory, const Arrival& own, const Patience& patience,
           const Spread& spread) {
  return Meeting(directory, own, patience, spread).run();
}

}  // namespace tensorbus::group
