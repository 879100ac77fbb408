// Memory that one rank lets others map, on the host or on a device.
#pragma once

#include <optional>
#include <vector>

#include "group/window.hpp"
#include "memory/segment.hpp"

namespace tensorbus::group {

/// What a borrower is told, beside the descriptors.
struct Offer {
  /// On a device it is a range of the parts, laid end to end, or of the handle's allocation.
  Window window;
  /// Where its owner has it.
  std::uint64_t address = 0;
  /// The same for a byte of memory in every process, and one more for the next byte.
  std::uint64_t identity = 0;

  /// The rest is for a device.
  Uuid uuid{};
  std::int64_t whole_bytes = 0;
  std::vector<std::int64_t> part_bytes{};
  std::optional<IpcHandle> handle{};

  static auto fields(auto& self) {
    return std::tie(self.window, self.address, self.identity, self.uuid, self.whole_bytes,
                    self.part_bytes, self.handle);
  }

  /// Maps it for the host, or for a device that reach_peer() has prepared.
  [[nodiscard]] Memory borrow(Backend& backend, const os::Descriptors& files) const;
};

struct Loan {
  Loan(Backend& owner, Memory lent, Window window, std::uint64_t identity);

  /// For a range of a host Segment of this process.
  [[nodiscard]] static Loan of_segment(std::byte* begin, std::int64_t bytes);
  /// Throws Unsupported, with the remedy, if the device cannot share that memory.
  [[nodiscard]] static Loan on_device(Backend& backend, const Memory& memory, std::int64_t bytes);

  Backend* backend;
  Memory memory;
  Offer offer;
  os::Descriptors files{};
};

/// Lets the device reach the one that a rank uses. Throws Unsupported if it cannot.
void reach_peer(Backend& backend, const Uuid& uuid, int rank);

}  // namespace tensorbus::group
