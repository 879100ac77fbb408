// Transfers from one device to another, the host among them, by way of lanes.
#pragma once

#include <map>
#include <vector>

#include "memory/device_copy.hpp"
#include "memory/lane.hpp"

namespace tensorbus {

/// A program's work on each accelerator.
using DeviceWorks = std::map<Backend*, DeviceWork>;

/// Packs transfers into loads. A load fills one buffer, and crosses to or from a device in one call
/// however many pieces it has.
class StagedCopies {
 public:
  [[nodiscard]] bool empty() const noexcept { return bytes_ == 0; }

  void add(const Transfer& transfer, DeviceWorks& devices);
  /// Follows the last add().
  void compile(DeviceWorks& devices);
  /// The devices have been prepared with these bases.
  void run(std::span<std::byte* const> bases, int most_threads) const;

 private:
  /// One side of a load: transfers between the staging base and their own memory.
  struct Half {
    /// Null on the host.
    const DeviceWork* device = nullptr;
    DeviceWork::Group group;

    /// The transfer that is all of it, if it is plain and so needs no scratch on a device.
    [[nodiscard]] const Transfer* plain() const noexcept;
  };

  struct Load {
    Half gather;
    Half scatter;
    std::int64_t bytes = 0;
  };

  struct OpenLoad {
    std::vector<Transfer> gathers;
    std::vector<Transfer> scatters;
    std::int64_t bytes = 0;
  };

  class Worker;

  void close(OpenLoad& open, DeviceWorks& devices);

  /// By destination and source.
  std::map<std::pair<Backend*, Backend*>, OpenLoad> open_;
  std::vector<Load> loads_;
  std::int64_t bytes_ = 0;
};

}  // namespace tensorbus
