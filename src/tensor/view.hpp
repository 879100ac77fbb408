#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <tensorbus/tensor.hpp>

#include "device/event.hpp"
#include "memory/transfer.hpp"
#include "shape/geometry.hpp"

namespace tensorbus {

/// What all views of some memory have in common.
struct Storage {
  Backend* backend = nullptr;
  MemoryKind kind = MemoryKind::host;
  bool writable = false;
  /// Keeps the memory valid.
  std::shared_ptr<const void> owner{};
  /// The work that produces the contents, if any was queued when they were handed over.
  std::shared_ptr<const Event> ready{};
  /// The owner is a group's region, which spares the group a search by address.
  bool owned_by_region = false;

  /// Makes a stream of this device wait for `ready`.
  void order_before(void* stream) const;

  /// For memory that the library mapped, which stays mapped under the device's queued work.
  [[nodiscard]] static std::shared_ptr<const Storage> mapped(Backend& backend, bool writable,
                                                             std::shared_ptr<const void> owner);
};

namespace detail {

/// The inside of a Tensor. Its geometry has been checked.
struct View {
  std::shared_ptr<const Storage> storage;
  std::byte* data = nullptr;
  Geometry geometry;
  std::string layout{};

  [[nodiscard]] static const View& of(const Tensor& tensor) noexcept { return *tensor.view_; }
  [[nodiscard]] Tensor tensor() && { return Tensor(std::make_shared<View>(std::move(*this))); }

  [[nodiscard]] Place place() const noexcept {
    return {storage->backend, data, storage->kind == MemoryKind::pinned};
  }
  /// The lowest byte that it reaches, and one past the highest.
  [[nodiscard]] std::byte* begin() const { return data + geometry.extent().begin; }
  [[nodiscard]] std::byte* end() const { return data + geometry.extent().end; }

  /// The same elements, in the same places.
  [[nodiscard]] bool same_as(const View& other) const {
    return storage->backend == other.storage->backend && data == other.data &&
           geometry == other.geometry;
  }
};

}  // namespace detail

using detail::View;

/// Checks foreign memory as far as it can be checked, and wraps it.
[[nodiscard]] Tensor wrap_foreign(Storage storage, std::byte* data, Geometry geometry,
                                  std::string layout = {});

}  // namespace tensorbus
