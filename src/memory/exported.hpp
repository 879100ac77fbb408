#pragma once

#include <cstddef>
#include <memory>

#include "memory/segment.hpp"

namespace tensorbus {

/// The caller's own memory, made ready for other processes to map.
class Exported {
 public:
  /// The allocation around an address. Throws Unsupported, with the remedy, if it cannot be shared.
  Exported(Backend& backend, std::byte* address,
           const char* first_remedy = "publish it with copy=True, or ");

  /// Takes in the parts that follow, for memory that the caller mapped from several.
  void extend_to(const std::byte* end);

  [[nodiscard]] std::byte* base() const noexcept { return base_; }
  [[nodiscard]] std::byte* end() const noexcept { return base_ + share_.bytes; }
  [[nodiscard]] const Share& share() const noexcept { return share_; }

 private:
  [[noreturn]] void refuse(std::string_view reason) const;
  void adopt(const Segment& segment);
  void ask_plugin(Backend& backend, std::byte* address);

  const char* first_remedy_;
  Share share_;
  std::byte* base_ = nullptr;
  std::shared_ptr<const void> own_handle_;
};

}  // namespace tensorbus
