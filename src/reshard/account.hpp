#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "reshard/request.hpp"

namespace tensorbus::resharding {

struct DeviceName {
  /// As its rank calls it.
  std::string name;
  Uuid uuid{};

  [[nodiscard]] static DeviceName of(const Backend& backend) {
    return {backend.name(), backend.uuid()};
  }
  static auto fields(auto& self) { return std::tie(self.name, self.uuid); }
};

/// A local tensor, but for its address.
struct Local {
  Geometry geometry;
  DeviceName device;
  bool pinned = false;

  static auto fields(auto& self) {
    auto& dtype = self.geometry.dtype;
    return std::tie(dtype.code, dtype.bits, dtype.lanes, dtype.padded, self.geometry.shape,
                    self.geometry.strides, self.device, self.pinned);
  }
};

struct Entry {
  std::string name;
  Shape global_shape;
  /// Indices of the account's layouts.
  std::uint32_t source_layout = 0;
  std::uint32_t destination_layout = 0;
  std::optional<Local> source{};
  std::optional<Local> given{};
  bool stays = false;
  /// As in its Item.
  std::uint32_t first_with_source = 0;
  std::optional<std::uint32_t> twin{};

  static auto fields(auto& self) {
    return std::tie(self.name, self.global_shape, self.source_layout, self.destination_layout,
                    self.source, self.given, self.stays, self.first_with_source, self.twin);
  }
};

/// One rank's arguments, less their addresses.
struct Account {
  /// Encoded.
  std::vector<std::string> layouts{};
  std::vector<Entry> entries{};
  std::optional<DeviceName> device{};
  bool cast = false;

  [[nodiscard]] static Account of(Items items, const ReshardOptions& options);

  static auto fields(auto& self) {
    return std::tie(self.layouts, self.entries, self.device, self.cast);
  }
};

/// Throws unless every rank gave the same tensors and layouts, and has the sources that
/// those give it. The result is each tensor's dtype.
[[nodiscard]] std::vector<DType> reconcile(const std::vector<Account>& accounts, Items items);

}  // namespace tensorbus::resharding
