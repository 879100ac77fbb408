#include <algorithm>
#include <set>

#include "base/limits.hpp"
#include "bus/state.hpp"
#include "keeper/directory.hpp"
#include "snapshot/loan.hpp"
#include "snapshot/opened.hpp"
#include "snapshot/staged.hpp"
#include "tensor/copy.hpp"

namespace tensorbus {
namespace {

using detail::Staged;

std::uint64_t publish_tensors(detail::BusState& bus, Terms terms, const Tensors& tensors,
                              const PublishOptions& options) {
  terms.checksum = options.checksum;
  check_tensor_count(tensors.size());
  for (const auto& [name, tensor] : tensors) check_tensor_name(name);
  const auto session = bus.session();
  wait_until_written(tensors, options.stream);
  if (!options.copy) return publish_in_place(*session, terms, tensors, options.device);
  Staged staged(session, std::move(terms), {tensors, options.device}, Staged::Reuse::yes);
  staged.arrangement().fill(staged.bases(), options.stream);
  return staged.commit();
}

Tensors locals_of(const ShardedTensors& tensors) {
  Tensors locals;
  for (const auto& named : tensors) {
    const Sharded& tensor = named.second;
    in_context("tensor", named.first, [&] {
      tensor.check();
      if (tensor.local) Geometry::contiguous(tensor.global_shape, tensor.local->dtype()).check();
    });
    if (tensor.local) locals.emplace_hint(locals.end(), named.first, *tensor.local);
  }
  return locals;
}

/// Zero if there is no such name.
std::uint64_t version_of(keeper::Client& client, const std::string& name,
                         std::optional<Deadline> deadline = {}) try {
  return client.open({.name = name, .peek = true}, deadline).status.version;
} catch (const NotFound&) {
  return 0;
} catch (const Timeout&) {
  if (!deadline) throw;
  return 0;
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
    return publish_tensors(*state_, Terms::of(name, options), tensors, options);
  });
}

std::uint64_t Bus::publish(std::string_view name, const ShardedTensors& tensors,
                           const PublishOptions& options) const {
  return in_context("publish", name, [&] {
    Terms terms = Terms::of(name, options);
    terms.sharded = &tensors;
    return publish_tensors(*state_, std::move(terms), locals_of(tensors), options);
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
    const auto found = session->client().open(
        {std::string(name), options.version, options.newer_than},
        options.timeout == Duration::zero() ? std::nullopt : std::optional(deadline));
    found.status.entry.expect(keeper::Type::snapshot);
    const keeper::Ledger ledger(found.descriptors[keeper::ledger_descriptor]);
    auto received = std::make_shared<Received>(session->client(), found, state_->read_cache());
    const Snapshot shared(detail::Opened::map(std::move(received), options.writable));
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
    if (const std::uint64_t seen = version_of(session->client(), key, slice); seen != 0) {
      try {
        return open(name, opening);
      } catch (const NotFound&) {
        // Else it has just gone, and may have been made again since.
        if (version_of(session->client(), key) == seen) throw;
        continue;
      }
    }
    const Making making(directory(), name);
    const keeper::Directory bus(directory(), keeper::Directory::IfAbsent::create);
    if (const os::Descriptor claim = bus.try_claim(name)) {
      if (version_of(session->client(), key) != 0) continue;
      make();
      if (version_of(session->client(), key) != 0) continue;
      fail<NotFound>("open_or_create {}: make() returned, but did not publish it", quote(name));
    }
    if (deadline.expired()) {
      fail<Timeout>("open_or_create {}: another process is still making it", quote(name));
    }
  }
}

void Bus::remove(std::string_view name, const RemoveOptions& options) const {
  in_context("remove", name, [&] {
    check_name(name);
    const Deadline deadline = Deadline::after(options.timeout);
    const auto session = state_->session();
    if (options.after_readers == 0) return session->remove(std::string(name), deadline);
    session->remove_after_readers(std::string(name), options.after_readers, deadline);
  });
}

}  // namespace tensorbus
