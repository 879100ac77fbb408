#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>

#include "os/descriptor.hpp"

namespace tensorbus::group {

using Memory = std::shared_ptr<std::byte>;

/// A range of a file that ranks map. Ranks that are threads of one process share one mapping.
struct Window {
  /// Random.
  std::uint64_t id = 0;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;

  static auto fields(auto& self) { return std::tie(self.id, self.offset, self.bytes); }

  /// Throws Corrupt if the file is too short.
  [[nodiscard]] Memory map(int descriptor) const;
  /// The mapping that this process has, or null.
  [[nodiscard]] Memory find() const;
  /// Tells this process of a mapping that it already has.
  void adopt(const Memory& memory) const;
};

/// New memory of zeros, for the structures of format.hpp.
struct Block {
  [[nodiscard]] static Block create(std::int64_t bytes);

  std::uint64_t id = 0;
  os::SharedDescriptor file{};

  [[nodiscard]] Memory map(std::int64_t bytes) const;
};

}  // namespace tensorbus::group
