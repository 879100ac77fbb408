// Waiting for a device's queued work, and keeping memory alive under it.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "base/immovable.hpp"
#include "device/backend.hpp"

namespace tensorbus {

class Event : Immovable {
 public:
  explicit Event(Backend& backend);
  ~Event();

  void record(void* stream);
  /// Records the work on all streams. False if the device cannot.
  [[nodiscard]] bool record_device();

  /// True also if nothing was recorded.
  [[nodiscard]] bool done() const;
  /// Yields to Ctrl-C.
  void wait() const;
  /// A graph cannot wait for work outside it, so for a capturing stream the host waits.
  void make_wait(void* stream) const;

 private:
  Backend& backend_;
  void* handle_ = nullptr;
  /// False once it is known to be done, which spares the device a query.
  mutable std::atomic<bool> pending_{false};
};

/// These wait for the work queued so far, and yield to Ctrl-C.
void wait_for_stream(Backend& backend, void* stream);
void wait_for_device(Backend& backend);

/// Waits for the stream if it is this device's, and otherwise for the whole device.
void wait_for_writers(Backend& backend, const std::optional<Stream>& stream);

[[nodiscard]] bool is_capturing(Backend& backend, void* stream);

/// The stream's handle if it is this device's, and otherwise the default stream.
[[nodiscard]] void* stream_on(Backend& backend, const std::optional<Stream>& stream) noexcept;

/// An owner for views of device memory. When the last view goes, the object lives on until the work
/// queued on the device by then has ended. A framework never says which streams it has used.
[[nodiscard]] std::shared_ptr<const void> outlive_device_work(Backend& backend,
                                                              std::shared_ptr<const void> object);

}  // namespace tensorbus
