#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "keeper/client.hpp"
#include "snapshot/pin.hpp"
#include "snapshot/read_cache.hpp"
#include "sync/liveness.hpp"

namespace tensorbus {

/// What the parts of a version say together. Reading it maps nothing and needs no device.
struct Described {
  Described(const keeper::Client::Found& found, ReadCache& known);

  [[nodiscard]] bool publishers_alive() const noexcept;

  Summary summary;
  Metadata metadata{};
  /// Those of each part in turn.
  std::vector<SegmentRecord> segments{};
  /// By the index's positions. It is empty if no part has any.
  std::vector<std::optional<std::uint64_t>> checksums{};
  std::shared_ptr<const Index> index{};
  std::vector<std::unique_ptr<sync::Liveness>> publishers{};
};

/// The sum of the parts' own, in which a tensor counts once for each part that has it.
[[nodiscard]] Summary summary_of(const keeper::Status& status);

/// What every tensor of an opened version keeps alive: the pins, and the means to give the version
/// back to a new keeper.
struct Hold {
  std::shared_ptr<keeper::Watcher> watcher;
  std::vector<keeper::Holding> parts;
  std::vector<std::unique_ptr<Pin>> pins{};
};

/// A version as the keeper handed it over.
struct Received : Described {
  Received(keeper::Client& client, const keeper::Client::Found& found,
           std::shared_ptr<ReadCache> known);

  [[nodiscard]] const keeper::Entry& entry() const noexcept { return hold->parts.front().entry; }

  std::uint64_t version;
  std::shared_ptr<ReadCache> cache;
  std::shared_ptr<Hold> hold;
  /// One for each segment.
  std::vector<Share> shares;
};

}  // namespace tensorbus
