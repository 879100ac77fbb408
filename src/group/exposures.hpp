#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "device/backend.hpp"
#include "group/window.hpp"

namespace tensorbus::group {

struct Exposed {
  Backend* backend = nullptr;
  Memory memory;
  std::int64_t bytes = 0;

  /// Throws Corrupt unless the range lies within it.
  [[nodiscard]] std::byte* reach(std::int64_t offset, std::int64_t length) const;
};

/// The memory that ranks on other hosts may name, by an id that all ranks agree on.
class Exposures : public std::enable_shared_from_this<Exposures> {
 public:
  /// The memory is withdrawn when this goes.
  using Token = std::shared_ptr<const void>;

  [[nodiscard]] Token add(std::uint64_t id, Exposed exposed);
  [[nodiscard]] std::optional<Exposed> find(std::uint64_t id) const;

 private:
  mutable std::mutex mutex_;
  std::map<std::uint64_t, Exposed> by_id_;
};

}  // namespace tensorbus::group
