#pragma once

#include <memory>
#include <set>
#include <string>
#include <tensorbus/snapshot.hpp>

#include "keeper/client.hpp"
#include "snapshot/device_copies.hpp"
#include "snapshot/manifest.hpp"
#include "snapshot/pin.hpp"
#include "sync/liveness.hpp"

namespace tensorbus {

/// What every tensor of an opened version keeps alive: the pin, and the means to give the version
/// back to a new keeper.
struct Hold {
  std::shared_ptr<keeper::Watcher> watcher;
  keeper::Holding holding;
  std::optional<Pin> pin{};
};

/// A version as the keeper handed it over.
struct Received {
  Received(keeper::Client& client, keeper::Client::Found found);

  std::uint64_t version;
  Summary summary;
  Manifest manifest;
  sync::Liveness publisher;
  /// One for each of the manifest's segments.
  std::vector<Share> shares;
  std::shared_ptr<Hold> hold;
};

namespace detail {

/// The inside of a Snapshot.
struct Opened {
  [[nodiscard]] static Opened map(std::shared_ptr<const Received> received, bool writable);
  [[nodiscard]] Opened with_private(const std::vector<std::string>& names) const;

  /// Where a tensor's bytes are. Asking copies nothing.
  [[nodiscard]] const Tensor& source(std::string_view name) const;
  /// These two give tensors on their own devices.
  [[nodiscard]] const Tensor& at(std::string_view name) const;
  [[nodiscard]] const Tensors& tensors() const { return copies ? copies->all() : sources; }

  std::shared_ptr<const Received> received;
  Tensors sources{};
  /// Null unless the version is copied.
  std::shared_ptr<DeviceCopies> copies{};
  std::set<std::string, std::less<>> private_names{};
};

}  // namespace detail
}  // namespace tensorbus
