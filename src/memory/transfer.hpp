#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "memory/location.hpp"
#include "memory/vectors.hpp"

namespace tensorbus {

/// Between two of the kernels' TB_FORMAT_ values.
struct Conversion {
  std::uint32_t to = 0;
  std::uint32_t from = 0;

  /// Throws Unsupported unless both are among float32, float16 and bfloat16.
  [[nodiscard]] static Conversion between(DType to, DType from);
};

/// One strided copy: for each index of the axes, a run of units that is contiguous on both sides.
/// A unit is a byte, or an element if there is a conversion.
struct Transfer {
  Location destination;
  Location source;
  /// Outermost first.
  std::vector<Axis> axes{};
  std::int64_t run = 0;
  std::optional<Conversion> conversion{};

  /// The geometries have one shape. Differing dtypes are converted, if they can be.
  [[nodiscard]] static Transfer between(Place destination, const Geometry& to, Place source,
                                        const Geometry& from);
  [[nodiscard]] static Transfer between(const Region& destination, const Region& source);
  /// One for each source. They have the same run, and axes of the same lengths.
  [[nodiscard]] static std::vector<Transfer> alike(const Region& destination,
                                                   std::span<const Region> sources);

  [[nodiscard]] std::int64_t destination_unit() const noexcept;
  [[nodiscard]] std::int64_t source_unit() const noexcept;
  [[nodiscard]] std::int64_t units() const noexcept;
  [[nodiscard]] std::int64_t source_bytes() const noexcept { return units() * source_unit(); }
  /// What its wider side holds.
  [[nodiscard]] std::int64_t bytes() const noexcept {
    return units() * std::max(source_unit(), destination_unit());
  }
  [[nodiscard]] bool is_plain() const noexcept { return axes.empty() && !conversion; }

  /// Appends transfers that together make this one, each reading at most that many bytes.
  void split(std::int64_t most_bytes, std::vector<Transfer>& pieces) const;
  /// One index of the outermost axis.
  [[nodiscard]] Transfer row(std::int64_t index) const;

  /// The two halves of this transfer, by way of a buffer of source_bytes(). The second converts.
  [[nodiscard]] Transfer gather_into(Location buffer) const;
  [[nodiscard]] Transfer scatter_from(Location buffer) const;
};

}  // namespace tensorbus
