#pragma once

#include <cstddef>
#include <cstdint>

#include "base/immovable.hpp"

namespace tensorbus::os {

[[nodiscard]] std::int64_t page_bytes() noexcept;

/// Throws Corrupt unless the file holds that many bytes and cannot shrink, so that no access to a
/// mapping of them can be a SIGBUS.
void check_mappable(int descriptor, std::int64_t bytes);

/// A shared mapping of the start of a memory file.
class Mapping : Immovable {
 public:
  /// The protection is mmap's.
  Mapping(int descriptor, std::size_t bytes, int protection);
  ~Mapping();

  [[nodiscard]] void* address() const noexcept { return address_; }

 private:
  void* address_;
  std::size_t bytes_;
};

}  // namespace tensorbus::os
