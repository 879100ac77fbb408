#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <utility>

#include "tensor/view.hpp"

namespace tensorbus {

struct UsedView {
  const View* view = nullptr;
  bool written = false;
};

/// The indices of two views that share a byte, of which the first is written. It is exact, so the
/// columns of a fused tensor are apart, and two mappings of the same memory are not.
[[nodiscard]] std::optional<std::pair<std::size_t, std::size_t>> find_overlap(
    std::span<const UsedView> views);

}  // namespace tensorbus
