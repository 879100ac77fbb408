#include "keeper/requests.hpp"

#include <algorithm>

#include "os/resources.hpp"
#include "os/socket.hpp"

namespace tensorbus::keeper {
namespace {

/// Why the version is not the one that was asked for, or nothing.
std::optional<std::string> mismatch(const Open& open, std::uint64_t number) {
  if (open.version && *open.version != number) {
    return text("it is at version {}, not {}", number, *open.version);
  }
  if (open.newer_than && number <= *open.newer_than) {
    return text("it is at version {}, which is not newer than {}", number, *open.newer_than);
  }
  return std::nullopt;
}

Status status_of(const Version& version) {
  Status status{version.first().entry, version.number};
  for (const Part& part : std::span(version.parts).subspan(1)) {
    status.other_parts.push_back(part.entry);
  }
  return status;
}

Frame show(const Version& version) {
  Status status = status_of(version);
  status.reader_pids = version.first().ledger.reader_pids();
  os::Descriptors descriptors;
  for (const Part& part : version.parts) {
    descriptors.insert(descriptors.end(), {part.ledger.descriptor(), part.publisher->descriptor()});
  }
  return Frame::of(status, std::move(descriptors));
}

// The pins are taken here and travel with the reply, so a version is never unpinned between being
// found and being mapped. A closing publisher marks itself, then looks for pins; this does the
// reverse, so one of the two sees the other.
std::optional<Frame> hand_over(const Version& version, const Hello& client) {
  os::Descriptors descriptors;
  for (const Part& part : version.parts) {
    part.attach(part.ledger.pin_for_reader(client.pid), descriptors);
  }
  if (version.orphan() != nullptr) return std::nullopt;
  return Frame::of(status_of(version), std::move(descriptors));
}

std::optional<Frame> answer_open(Catalog& catalog, const Hello& client, const Open& open,
                                 Deadline deadline) {
  const Version* version = catalog.find(open.name);
  if (version == nullptr && catalog.awaits(open.name)) return std::nullopt;
  const auto reason =
      version != nullptr ? mismatch(open, version->number) : catalog.absence(open.name);
  if (!reason) {
    auto reply = open.peek ? show(*version) : hand_over(*version, client);
    return reply ? reply : answer_open(catalog, client, open, deadline);
  }
  const History* last = catalog.history(open.name);
  if (open.version && last != nullptr && *open.version <= last->version) {
    fail<NotFound>("version {} is gone: {}", *open.version, *reason);
  }
  if (!open.wait_microseconds) throw NotFound(*reason + catalog.lack(open.name));
  if (deadline.expired()) fail<Timeout>("the wait ran out: {}{}", *reason, catalog.lack(open.name));
  return std::nullopt;
}

// A new descriptor has the lowest free number, so a high one shows that few are left. Those are
// kept for clients, and for new versions of the names that there are.
Frame answer_commit(Catalog& catalog, Entry entry, const os::Descriptors& descriptors) {
  const std::int64_t limit = os::descriptor_limit();
  const std::int64_t for_names = limit - std::min<std::int64_t>(limit / 8, 4096);
  if (!descriptors.empty() && descriptors.back()->get() >= for_names &&
      !catalog.versions().contains(entry.name)) {
    fail<OutOfMemory>(
        "the bus is full, with {} names: its keeper may have {} descriptors; remove some names, or "
        "run tensorbus serve with a higher ulimit -n",
        catalog.versions().size(), limit);
  }
  return Frame::of(Committed{catalog.commit(std::move(entry), descriptors)});
}

std::optional<Frame> answer_list(Catalog& catalog) {
  if (catalog.awaits_any()) return std::nullopt;
  catalog.end_orphans();
  Listed listed;
  for (const auto& [name, version] : catalog.versions()) {
    listed.names.emplace_back(status_of(version)).reader_pids =
        version.first().ledger.reader_pids();
    if (version.first().publisher->state() == sync::Life::alive)
      listed.alive.push_back(version.first().entry.publisher);
  }
  std::ranges::sort(listed.alive);
  listed.lingering = catalog.lingering().list();
  return Frame::of(listed);
}

std::optional<Frame> answer_remove(Catalog& catalog, const Remove& remove) {
  const History* last = catalog.history(remove.name);
  if (last != nullptr && last->fate == Fate::removed && last->id == remove.id) {
    return Frame::of(Removed{.done = true});
  }
  const Version* version = catalog.find(remove.name);
  if (version == nullptr && catalog.awaits(remove.name)) return std::nullopt;
  last = catalog.history(remove.name);
  if (remove.only && (last == nullptr || last->id != *remove.only || !last->may_return())) {
    return Frame::of(Removed{.done = true});
  }
  const bool had_leftovers = remove.after_readers == 0 && catalog.remove_leftovers(remove.name);
  if (version == nullptr) {
    const std::string reason = catalog.absence(remove.name);
    // A holder that is only slow could still bring a lost name back.
    if (last != nullptr && last->may_return()) catalog.remove(remove.name, 0, {});
    if (had_leftovers) return Frame::of(Removed{.done = true});
    throw NotFound(reason + catalog.lack(remove.name));
  }
  const Ledger& ledger = version->first().ledger;
  if (remove.after_readers > 0 &&
      (ledger.reader_count() < remove.after_readers || ledger.pinned_by_readers())) {
    return Frame::of(Removed{false, ledger.reader_count(), ledger.reader_pids()});
  }
  os::Pipe freed = os::create_pipe();
  catalog.remove(remove.name, remove.id, os::share(std::move(freed.write)));
  return Frame::of(Removed{.done = true}, {os::share(std::move(freed.read))});
}

}  // namespace

Request::Request(Frame received) : frame(std::move(received)) {
  if (frame.kind != Kind::open) return;
  if (const auto wait = frame.as<Open>().wait_microseconds) {
    deadline = Deadline::after(Duration(static_cast<double>(*wait) * 1e-6));
  }
}

std::optional<Frame> answer(Catalog& catalog, const Hello& client, const Request& request) try {
  const Frame& frame = request.frame;
  if (frame.truncated) fail_system("the keeper cannot take more descriptors", EMFILE);
  switch (frame.kind) {
    case Kind::commit: return answer_commit(catalog, frame.as<Commit>().entry, frame.descriptors);
    case Kind::open: return answer_open(catalog, client, frame.as<Open>(), request.deadline);
    case Kind::list: return answer_list(catalog);
    case Kind::remove: return answer_remove(catalog, frame.as<Remove>());
    case Kind::withdraw:
      catalog.withdraw(frame.as<Withdraw>().name, client.session);
      return Frame::of(Withdrawn{});
    default:
      fail<Unsupported>("the keeper does not know request {}; restart it with this release",
                        static_cast<int>(frame.kind));
  }
} catch (const Error& error) {
  return Frame::of(Failure{error.kind(), error.what()});
}

}  // namespace tensorbus::keeper
