#include "group/far_rank.hpp"

#include <cstring>

#include "base/settings.hpp"
#include "os/socket.hpp"

namespace tensorbus::group {
namespace {

constexpr Duration time_to_explain = std::chrono::milliseconds(500);

struct Failed {
  static constexpr keeper::Kind kind{81};
  Cause cause = Cause::none;
  std::uint16_t rank = 0;
  std::int32_t detail = 0;

  static auto fields(auto& self) { return std::tie(self.cause, self.rank, self.detail); }
};

/// All that the rank sent has been dealt with, on every host, unless the group has failed.
struct Goodbye {
  static constexpr keeper::Kind kind{82};
  bool is_lost = false;

  static auto fields(auto& self) { return std::tie(self.is_lost); }
};

}  // namespace

template <class Body>
void FarRank::use_wire(Body body) {
  if (is_gone() || explained_by_) return;
  try {
    body();
  } catch (const PeerDied&) {
    explained_by_ = Deadline::after(time_to_explain);
  } catch (const std::exception& error) {
    log(error.what());
    lose(Cause::damaged);
  }
}

void FarRank::send(const Head& head, std::span<const std::byte> payload,
                   std::shared_ptr<const void> owner) {
  use_wire([&] { wire_->send(head, payload, std::move(owner)); });
}

std::shared_ptr<const Reply> FarRank::ask(std::string question) {
  const auto kept = std::make_shared<std::string>(std::move(question));
  send({.kind = Head::Kind::question}, std::as_bytes(std::span(*kept)), kept);
  return is_gone() ? std::make_shared<Reply>() : awaited_.emplace_back(std::make_shared<Reply>());
}

std::shared_ptr<const Reply> FarRank::last_awaited() const {
  return awaited_.empty() ? nullptr : awaited_.back();
}

bool FarRank::advance() {
  bool moved = false;
  use_wire([&] { moved = wire_->advance(*this); });
  return moved;
}

// What is sent to a team that this rank has left is dropped.
Memory FarRank::place_for(const Head& head) {
  if (head.kind != Head::Kind::mirror || head.payload_bytes == 0) return nullptr;
  const std::optional<Exposed> exposed = dealings_.exposures->find(head.object);
  if (!exposed || !exposed->backend->is_host()) return nullptr;
  return {exposed->memory, exposed->reach(head.offset, head.payload_bytes)};
}

void FarRank::arrive(const Head& head, std::span<const std::byte> payload) {
  const std::string_view words(reinterpret_cast<const char*>(payload.data()), payload.size());
  switch (head.kind) {
    case Head::Kind::mirror: seal(head); break;
    case Head::Kind::question: reply_to(words); break;
    default: take_answer(head, words);
  }
  dealings_.roster.seat(dealings_.roster.rank()).bell.ring();
}

// Only a team's memory is sealed.
void FarRank::seal(const Head& head) {
  const auto& [offset, bytes, contents] = head.seal;
  const auto exposed = bytes > 0 ? dealings_.exposures->find(head.object) : std::nullopt;
  if (!exposed) return;
  if (!exposed->backend->is_host() || exposed->bytes < std::int64_t{sizeof(TeamHeader)} ||
      bytes > std::ssize(contents) || (bytes != 1 && (bytes < 8 || offset % 8 != 0))) {
    fail<Corrupt>("a rank sealed {} bytes at {}", bytes, offset);
  }
  std::byte* place = exposed->reach(offset, bytes);
  if (bytes == 1) {
    std::atomic_ref(*place).store(contents[0], std::memory_order_release);
  } else {
    std::uint64_t word = 0;
    std::memcpy(&word, contents.data(), sizeof word);
    std::memcpy(place + sizeof word, &contents[sizeof word],
                static_cast<std::size_t>(bytes) - sizeof word);
    // Release: "posted", "written" or "read"
    std::atomic_ref(*reinterpret_cast<std::uint64_t*>(place))
        .store(word, std::memory_order_release);
  }
  reinterpret_cast<TeamHeader*>(exposed->memory.get())->bell.ring();
}

void FarRank::reply_to(std::string_view question) {
  Head head{.kind = Head::Kind::answer};
  const auto body = std::make_shared<std::string>();
  try {
    if (!question.empty()) *body = dealings_.service(question);
  } catch (const Error& error) {
    head = {.kind = Head::Kind::refusal, .object = static_cast<std::uint64_t>(error.kind())};
    *body = error.what();
  }
  wire_->send(head, std::as_bytes(std::span(*body)), body);
}

void FarRank::take_answer(const Head& head, std::string_view body) {
  if (awaited_.empty()) fail<Corrupt>("an answer came to no question");
  const std::shared_ptr<Reply> reply = std::move(awaited_.front());
  awaited_.pop_front();
  reply->body = body;
  if (head.kind != Head::Kind::answer) {
    reply->refusal = static_cast<ErrorKind>(head.object);
    reply->body = text("rank {} of the group refused: {}", rank_, body);
    if (!dealings_.unheard) dealings_.unheard = reply;
  }
  reply->has_come.store(true, std::memory_order_release);  // Release: "answered"
}

void FarRank::listen() try {
  const Roster& roster = dealings_.roster;
  if (!is_gone()) wire_->link().check_lifelines();
  while (!is_gone()) {
    const std::optional<keeper::Frame> frame = wire_->link().control().receive();
    if (!frame) break;
    if (frame->kind == Goodbye::kind) {
      if (frame->as<Goodbye>().is_lost) roster.seat(rank_).lost = true;
      roster.seat(rank_).life.close();
      awaited_.clear();
      return wire_.reset();
    }
    const auto [cause, rank, detail] = frame->as<Failed>();
    if (rank >= roster.size()) fail<Corrupt>("a failure names rank {}", rank);
    if (cause == Cause::died || cause == Cause::aborted) roster.seat(rank).lost = true;
    roster.keep_first(failure_of(cause, rank, detail));
  }
  if (!is_gone() && explained_by_ && explained_by_->expired()) lose(Cause::cut_off);
} catch (const Error& error) {
  const bool is_cut = std::string_view(error.what()) == os::link_is_cut;
  lose(error.kind() != ErrorKind::peer_died ? Cause::damaged
       : is_cut                             ? Cause::cut_off
                                            : Cause::died);
}

// The rank's goodbye to a neighbour of this one covers this one too.
void FarRank::lose(Cause cause) {
  const Roster& roster = dealings_.roster;
  if (roster.life_of(rank_) != sync::Life::closed) {
    roster.keep_first(failure_of(cause, rank_, roster.rank()));
    if (cause != Cause::damaged) roster.seat(rank_).life.stand_in(false);
  }
  // Or the rank would take the end of the connection for this one's death.
  if (roster.failure().cause != Cause::none) tell_of(roster.failure());
  awaited_.clear();
  wire_.reset();
}

void FarRank::tell_of(Failure failure) {
  tell(keeper::Frame::of(Failed{failure.cause, failure.rank, failure.detail}));
}

void FarRank::say_goodbye(bool is_lost) {
  tell(keeper::Frame::of(Goodbye{is_lost}));
  awaited_.clear();
  wire_.reset();
}

void FarRank::tell(keeper::Frame frame) try {
  if (is_gone()) return;
  wire_->link().control().queue(std::move(frame));
  wire_->link().control().flush();
} catch (const Error&) {
  // listen() finds the same.
}

}  // namespace tensorbus::group
