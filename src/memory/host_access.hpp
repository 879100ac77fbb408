#pragma once

#include <cstddef>
#include <memory>

#include "device/backend.hpp"

namespace tensorbus {

/// Whole pages of the host's shared memory, which a device can address for as long as this lives.
class HostAccess : Immovable {
 public:
  HostAccess(Backend& backend, std::shared_ptr<std::byte> memory, std::int64_t bytes);
  ~HostAccess();

  [[nodiscard]] std::byte* on_host() const noexcept { return memory_.get(); }
  [[nodiscard]] std::byte* on_device() const noexcept { return on_device_; }
  /// Where the device has something that lies in this memory.
  template <class T>
  [[nodiscard]] T* on_device(T& object) const noexcept {
    return reinterpret_cast<T*>(on_device_ + (reinterpret_cast<std::byte*>(&object) - on_host()));
  }

 private:
  Backend& backend_;
  std::shared_ptr<std::byte> memory_;
  std::byte* on_device_ = nullptr;
};

}  // namespace tensorbus
