#include "group/call.hpp"

#include <algorithm>

#include "group/device_side.hpp"
#include "group/device_words.hpp"
#include "group/far_access.hpp"

namespace tensorbus::group {
namespace {

constexpr std::int64_t longest_reason = 4 * kibibyte;
constexpr std::int64_t longest_record = 256 * mebibyte;

const char* as_text(const std::byte* bytes) { return reinterpret_cast<const char*>(bytes); }

}  // namespace

Call::Call(Team& team, Operation operation, Duration timeout)
    : team_(team),
      turn_(team, team.collectives().busy, "in a collective"),
      step_(team.collectives().step),
      operation_(operation),
      timeout_(timeout),
      waiter_(team, timeout >= Duration::zero() ? timeout : forever) {
  if (!team.collectives().ahead) return;
  await_posts();
  team.collectives().ahead = false;
}

void Call::aim_at_stream(Backend& backend, const std::optional<Stream>& stream) {
  if (backend.is_host()) return wait_on_host(stream.value(), timeout_);
  queue_ = team_.device_side(backend).attachment.queue_on(stream);
  venue_ = venue_of(queue_);
}

// The host moves the bytes, so the call is not queued.
void Call::aim_across(const Buffer& source, const Buffer& destination,
                      const std::optional<Stream>& stream) {
  wait_for_earlier_work(*source.view, stream, timeout_);
  if (destination.view->storage->ready) destination.view->storage->ready->wait();
  if (!source.backend().is_host()) venue_ = Venue::device;
}

// Parts that all but touch go as one.
void Call::ship(int host, Stretch part) noexcept {
  const Hosts& hosts = team_.hosts();
  if (part.bytes == 0 || host == hosts.of(rank())) return;
  Stretch& pending = team_.collectives().shipments.data()[host];
  if (pending.bytes > 0) {
    const std::int64_t gap = part.data - (pending.data + pending.bytes);
    if (gap >= 0 && gap <= 64) {
      pending.bytes += gap + part.bytes;
      return;
    }
    team_.mirror(hosts.porter_for(rank(), host), pending);
  }
  pending = part;
}

void Call::ship_to_all(Stretch part) noexcept {
  for (int host = 0; team_.spans_hosts() && host < team_.hosts().count(); ++host) ship(host, part);
}

void Call::post_across() noexcept {
  const Hosts& hosts = team_.hosts();
  const Stretch first_line{reinterpret_cast<std::byte*>(&team_.slot(rank(), step_)),
                           offsetof(Slot, bulk)};
  for (int host = 0; host < hosts.count(); ++host) {
    if (host == hosts.of(rank())) continue;
    team_.mirror(hosts.porter_for(rank(), host),
                 std::exchange(team_.collectives().shipments.data()[host], {}), first_line);
  }
}

void Call::post() noexcept {
  ++step_;
  team_.slot(rank(), step_).step.store(step_, std::memory_order_release);  // Release: "posted"
  if (team_.spans_hosts()) post_across();
}

template <class Ready>
void Call::await(std::uint64_t step, Ready ready) {
  const auto first_late = [&](bool and_gone) -> std::optional<int> {
    for (int places = 1; places < size(); ++places) {
      const int other = team_.after(places);
      // A post from another host comes through a porter, which may have declined and left.
      const int porter =
          team_.is_local(other) ? other : team_.hosts().porter_for(other, team_.hosts().of(rank()));
      const int blamed = and_gone && team_.has_left(porter) ? porter : other;
      if ((!and_gone || team_.has_left(blamed)) && !has_posted(other, step)) return blamed;
    }
    return std::nullopt;
  };
  if (waiter_.wait(team_.bell(), ready, [&] { return first_late(true); })) {
    return team_.bell().ring();
  }
  const std::optional<int> late = first_late(false);
  if (!late && ready()) return;
  World& world = team_.world();
  world.raise(failure_of(Cause::timed_out, world.rank(), team_.world_rank(late.value_or(rank()))));
}

// Every line is asked for before any is awaited, so that the misses overlap.
void Call::await_posts() {
  for (int places = 2; places < size(); ++places) {
    __builtin_prefetch(&team_.slot(team_.after(places), step_));
  }
  int places = 1;
  await(step_, [&] {
    while (places < size() && has_posted(team_.after(places), step_)) ++places;
    return places == size();
  });
}

void Call::wait_until(const std::function<bool()>& ready) { await(step_ + 1, std::cref(ready)); }

void Call::step() {
  post();
  await_posts();
}

void Call::release() {
  std::atomic_thread_fence(std::memory_order_acquire);
  team_.check();
  step();
}

void Call::open(const Signature& call) {
  const Signature signature = call.placed(venue_);
  Deadline::check(timeout_);
  // What a put has yet to write, a collective might read or free.
  if (team_.spans_hosts()) finish_far_puts(team_, timeout_);
  team_.slot(rank(), step_ + 1).signature = signature;
  phase_ = Phase::committed;
  step();
  for (int places = 1; places < size(); ++places) {
    if (team_.slot(team_.after(places), step_).signature != signature) explain_disagreement();
  }
}

void Call::explain_disagreement() {
  phase_ = Phase::over;
  std::vector<Signature> all;
  for (int other = 0; other < size(); ++other) {
    const Signature& signature = all.emplace_back(team_.slot(other, step_).signature);
    if (signature.operation != Operation::decline) continue;
    const auto length = std::clamp<std::int64_t>(signature.count, 0, longest_reason);
    fail_as(static_cast<ErrorKind>(signature.op),
            text("rank {} could not take part: {}", other,
                 std::string_view(as_text(note_of(other)), static_cast<std::size_t>(length))));
  }
  const auto odd = std::ranges::find_if(all, [&](const auto& other) { return other != all[0]; });
  if (odd == all.end()) fail<Corrupt>("a rank's slot changed while it was being read");
  fail<InvalidArgument>("the ranks disagree: rank 0 called {}, and rank {} called {}",
                        all[0].describe(), odd - all.begin(), odd->describe());
}

std::vector<std::string> Call::gather_bytes(const std::string& own) {
  const std::int64_t own_length = std::ssize(own);
  if (own_length > longest_record) {
    fail<InvalidArgument>("its arguments take {} to describe, and the limit is {}",
                          show_bytes(own.size()), show_bytes(longest_record));
  }
  const auto piece_of = [](std::int64_t length, std::int64_t at) {
    return static_cast<std::size_t>(std::clamp<std::int64_t>(length - at, 0, Slot::bulk_bytes));
  };
  std::vector<std::string> records(static_cast<std::size_t>(size()));
  std::int64_t longest = 1;
  for (std::int64_t at = 0; at < longest; at += Slot::bulk_bytes) {
    std::memcpy(note(), &own_length, sizeof own_length);
    std::memcpy(bulk(), own.data() + std::min(at, own_length), piece_of(own_length, at));
    ship_to_all({bulk(), static_cast<std::int64_t>(piece_of(own_length, at))});
    at == 0 ? agree() : step();
    for (int other = 0; other < size(); ++other) {
      std::int64_t length = 0;
      std::memcpy(&length, note_of(other), sizeof length);
      if (length < 0 || length > longest_record) fail<Corrupt>("a record claims {} bytes", length);
      records.data()[other].append(as_text(bulk_of(other)), piece_of(length, at));
      longest = std::max(longest, length);
    }
  }
  return records;
}

void Call::give_up(ErrorKind kind, std::string_view reason) noexcept {
  World& world = team_.world();
  if (phase_ == Phase::committed) world.record(Cause::gave_up, world.rank());
  if (phase_ != Phase::open_to_errors) return;
  const auto length = reason.copy(reinterpret_cast<char*>(note()), longest_reason);
  team_.slot(rank(), step_ + 1).signature = {.operation = Operation::decline,
                                             .op = static_cast<std::uint8_t>(kind),
                                             .count = static_cast<std::int64_t>(length)};
  ship_to_all({note(), static_cast<std::int64_t>(length)});
  post();
  team_.collectives().ahead = true;
  team_.bell().ring();
  phase_ = Phase::over;
}

}  // namespace tensorbus::group
