#pragma once

#include <cstdint>
#include <string>
#include <tuple>

#include "memory/queued.hpp"
#include "shape/geometry.hpp"

namespace tensorbus::group {

/// A one-sided operation, on its way to a rank on another host.
struct Question {
  enum class Kind : std::uint8_t { put, get, change, signal };

  Kind kind = Kind::put;
  std::uint64_t region = 0;
  /// Of the first element.
  std::int64_t offset = 0;
  Geometry geometry{};
  WordChange change{};
  /// The elements of a put, in order.
  std::string packed{};

  static auto fields(auto& self) {
    auto& [code, bits, lanes, padded] = self.geometry.dtype;
    return std::tie(self.kind, self.region, self.offset, code, bits, lanes, padded,
                    self.geometry.shape, self.geometry.strides, self.change.kind, self.change.op,
                    self.change.value.bits, self.change.expected, self.packed);
  }
};

}  // namespace tensorbus::group
