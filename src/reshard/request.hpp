#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <tensorbus/reshard.hpp>
#include <utility>

#include "base/error.hpp"
#include "tensor/view.hpp"

namespace tensorbus::resharding {

/// One tensor of a call, as this rank gave it.
struct Item {
  /// Empty for a lone tensor.
  std::string_view name;
  const Sharded* source = nullptr;
  const Layout* layout = nullptr;
  /// Null if it goes into new memory.
  const Sharded* given = nullptr;
  /// The index of the first item whose source is this one's memory, on this rank.
  std::uint32_t first_with_source = 0;
  /// The index of an earlier item that writes the same destination, and so stands for this one.
  std::optional<std::uint32_t> twin{};

  // Each is null where this rank has no such tensor.
  [[nodiscard]] const View* source_view() const noexcept { return view_of(source); }
  [[nodiscard]] const View* given_view() const noexcept { return view_of(given); }

  [[nodiscard]] bool keeps_layout() const;
  /// Whether this rank's source is already its result.
  [[nodiscard]] bool stays(const ReshardOptions& options) const;

 private:
  [[nodiscard]] static const View* view_of(const Sharded* tensor) noexcept {
    return tensor != nullptr && tensor->local ? &View::of(*tensor->local) : nullptr;
  }
};

using Items = std::span<const Item>;

/// Runs the body, and puts the tensor's name, if it has one, before any error.
template <class Body>
decltype(auto) for_tensor(std::string_view name, Body&& body) {
  if (name.empty()) return std::forward<Body>(body)();
  return in_context("tensor", name, std::forward<Body>(body));
}

/// Notes which items are the same memory, as tied weights are.
void find_ties(std::span<Item> items, const ReshardOptions& options);

/// Checks all that a rank can check by itself.
void check_items(Items items, const Group& group, const ReshardOptions& options);

/// Waits for the queued work that may be using the sources or the given memory.
void wait_for_items(Items items, const std::optional<Stream>& stream);

}  // namespace tensorbus::resharding
