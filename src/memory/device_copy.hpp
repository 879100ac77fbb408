#pragma once

#include "memory/transfer.hpp"

namespace tensorbus {

/// Queues a transfer within one accelerator's memory.
void queue_on_device(const Transfer& transfer, void* stream);

/// Queues a plain transfer between the host and an accelerator.
void queue_across(const Transfer& transfer, void* stream);

/// Waits for a stream when it goes, so that an exception cannot free memory under queued copies.
class StreamGuard : Immovable {
 public:
  StreamGuard(Backend& backend, void* stream) noexcept : backend_(backend), stream_(stream) {}
  ~StreamGuard() {
    if (!finished_) backend_.release(&tb_plugin::synchronize_stream, stream_);
  }

  void finish() {
    backend_.call(&tb_plugin::synchronize_stream, stream_);
    finished_ = true;
  }

 private:
  Backend& backend_;
  void* stream_;
  bool finished_ = false;
};

}  // namespace tensorbus
