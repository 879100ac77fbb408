#include <algorithm>
#include <set>

#include "base/codec.hpp"
#include "base/limits.hpp"
#include "bus/state.hpp"
#include "channel/naming.hpp"
#include "keeper/directory.hpp"
#include "snapshot/loan.hpp"
#include "snapshot/opened.hpp"
#include "snapshot/staged.hpp"
#include "tensor/copy.hpp"

namespace tensorbus {
namespace {

using detail::Staged;

Listing listing_of(keeper::Status status, bool publisher_alive) {
  const bool is_channel = status.entry.type == keeper::Type::channel;
  auto summary = is_channel ? Summary{} : decode<Summary>(status.entry.summary);
  return {.name = std::move(status.entry.name),
          .version = status.version,
          .step = summary.step,
          .tensor_count = summary.tensor_count,
          .nbytes = static_cast<std::uint64_t>(summary.nbytes),
          .devices = std::move(summary.devices),
          .persist = status.entry.persist,
          .writable = summary.writable,
          .live = summary.live,
          .copied = summary.copied,
          .publisher_alive = publisher_alive,
          .publisher_pid = status.entry.pid,
          .reader_pids = std::move(status.reader_pids)};
}

/// Nothing for a channel that has gone since the keeper spoke of it.
std::optional<Listing> list_one(keeper::Client& client, const keeper::Status& status, bool alive) {
  Listing listing = listing_of(status, alive);
  if (status.entry.type != keeper::Type::channel) return listing;
  listing.channel = channel_status(client, status);
  return listing.channel ? std::optional(std::move(listing)) : std::nullopt;
}

bool exists(keeper::Client& client, const std::string& name, std::optional<Deadline> deadline) try {
  static_cast<void>(client.open({.name = name, .peek = true}, deadline));
  return true;
} catch (const NotFound&) {
  return false;
} catch (const Timeout&) {
  if (!deadline) throw;
  return false;
}

/// Notes that this thread is making a name, which it must then not wait for.
class Making : Immovable {
 public:
  Making(const std::filesystem::path& directory, std::string_view name) : key_(directory, name) {
    if (!in_progress.insert(key_).second) {
      fail<InvalidArgument>("open_or_create {}: its own make() called it again", quote(name));
    }
  }
  ~Making() { in_progress.erase(key_); }

 private:
  using Key = std::pair<std::filesystem::path, std::string>;
  static inline thread_local std::set<Key> in_progress;
  Key key_;
};

}  // namespace

Bus::Bus(const std::filesystem::path& directory, const BusOptions& options)
    : state_(std::make_shared<detail::BusState>(directory, options.timeout)) {}

const std::filesystem::path& Bus::directory() const noexcept { return state_->directory(); }

void Bus::close() const { state_->close(); }

std::uint64_t Bus::publish(std::string_view name, const Tensors& tensors,
                           const PublishOptions& options) const {
  return in_context("publish", name, [&] {
    Terms terms = Terms::of(name, options);
    check_tensor_count(tensors.size());
    for (const auto& [tensor_name, tensor] : tensors) check_tensor_name(tensor_name);
    const auto session = state_->session();
    wait_until_written(tensors, options.stream);
    if (!options.copy) return publish_in_place(*session, terms, tensors, options.device);
    Staged staged(session, std::move(terms), {tensors, options.device}, Staged::Reuse::yes);
    staged.arrangement().fill(staged.bases(), options.stream);
    return staged.commit();
  });
}

Draft Bus::create(std::string_view name, const TensorSpecs& specs,
                  const CreateOptions& options) const {
  return in_context("create", name, [&] {
    Terms terms = Terms::of(name, options);
    check_tensor_count(specs.size());
    Arrangement arrangement;
    for (const auto& spec : specs) {
      check_tensor_name(spec.first);
      in_context("tensor", spec.first, [&] {
        arrangement.add(spec.first, spec.second.shape, spec.second.dtype,
                        Backend::of(options.device));
      });
    }
    auto staged = std::make_unique<Staged>(state_->session(), std::move(terms),
                                           std::move(arrangement), Staged::Reuse::yes);
    staged->expose(options.stream);
    return Draft(std::move(staged));
  });
}

Snapshot Bus::open(std::string_view name, const OpenOptions& options) const {
  return in_context("open", name, [&] {
    check_name(name);
    const Deadline deadline = Deadline::after(options.timeout);
    const auto session = state_->session();
    auto found = session->client().open(
        {std::string(name), options.version, options.newer_than},
        options.timeout == Duration::zero() ? std::nullopt : std::optional(deadline));
    found.status.entry.expect(keeper::Type::snapshot);
    const keeper::Ledger ledger(found.descriptors[keeper::ledger_descriptor]);
    auto received = std::make_shared<Received>(session->client(), std::move(found));
    const Snapshot shared(std::make_shared<detail::Opened>(
        detail::Opened::map(std::move(received), options.writable)));
    std::vector<std::string> names = options.private_tensors;
    if (options.private_all) std::ranges::copy(shared.names(), std::back_inserter(names));
    Snapshot snapshot = shared.with_private(names);
    ledger.add_reader(session->client().session());
    return snapshot;
  });
}

Snapshot Bus::open_or_create(std::string_view name, const std::function<void()>& make,
                             const OpenOrCreateOptions& options) const {
  const OpenOptions opening{.writable = options.writable,
                            .private_tensors = options.private_tensors,
                            .private_all = options.private_all};
  const Deadline deadline = Deadline::after(options.timeout);
  const auto session = state_->session();
  const std::string key(name);
  in_context("open_or_create", name, [&] { check_name(name); });
  for (std::optional<Deadline> slice;;
       slice = std::min(deadline, Deadline::after(interrupt_period))) {
    if (exists(session->client(), key, slice)) {
      try {
        return open(name, opening);
      } catch (const NotFound&) {
        if (exists(session->client(), key, {})) throw;  // else its maker has just died
      }
    }
    const Making making(directory(), name);
    const keeper::Directory bus(directory(), keeper::Directory::IfAbsent::create);
    if (const os::Descriptor claim = bus.try_claim(name)) {
      if (exists(session->client(), key, {})) continue;
      make();
      if (exists(session->client(), key, {})) return open(name, opening);
      fail<NotFound>("open_or_create {}: make() returned, but did not publish it", quote(name));
    }
    if (deadline.expired()) {
      fail<Timeout>("open_or_create {}: another process is still making it", quote(name));
    }
  }
}

std::vector<Listing> Bus::list() const {
  const auto session = state_->session();
  keeper::Listed listed = session->client().list();
  std::ranges::sort(listed.alive);
  std::vector<Listing> listings;
  for (const keeper::Status& status : listed.names) {
    const bool alive = std::ranges::binary_search(listed.alive, status.entry.publisher);
    if (auto listing = list_one(session->client(), status, alive)) listings.push_back(*listing);
  }
  return listings;
}

Description Bus::describe(std::string_view name) const {
  return in_context("describe", name, [&] {
    check_name(name);
    auto found = state_->session()->client().open({.name = std::string(name), .peek = true}, {});
    const sync::Liveness publisher(found.descriptors[keeper::liveness_descriptor]);
    if (found.status.entry.type == keeper::Type::channel) {
      const bool alive = publisher.state() == sync::Life::alive;
      const auto listing = list_one(state_->session()->client(), found.status, alive);
      if (!listing) fail<NotFound>("the channel has just gone");
      return Description{*listing, {}, {}};
    }
    Manifest manifest =
        Manifest::read(keeper::Ledger(found.descriptors[keeper::ledger_descriptor]).manifest());
    Description description{
        listing_of(std::move(found.status), publisher.state() == sync::Life::alive),
        std::move(manifest.metadata),
        {}};
    for (const TensorRecord& tensor : manifest.tensors) {
      description.tensors.push_back({tensor.name, tensor.geometry.shape, tensor.geometry.dtype,
                                     manifest.segments[tensor.segment].device,
                                     static_cast<std::uint64_t>(tensor.geometry.nbytes())});
    }
    return description;
  });
}

void Bus::remove(std::string_view name, const RemoveOptions& options) const {
  in_context("remove", name, [&] {
    check_name(name);
    const Deadline deadline = Deadline::after(options.timeout);
    const auto session = state_->session();
    if (options.after_readers == 0) return session->client().remove({std::string(name)}, deadline);
    session->remove_after_readers(std::string(name), options.after_readers, deadline);
  });
}

}  // namespace tensorbus
