#pragma once

#include <list>
#include <memory>
#include <vector>

#include "channel/device_cursor.hpp"
#include "channel/step_source.hpp"
#include "device/kernel.hpp"

namespace tensorbus {

/// Queues the kernel that writes a step from a device into the ring.
class StepKernel : Immovable {
 public:
  StepKernel(std::shared_ptr<DeviceCursor> cursor, const kernels::tb_ring_shape& shape,
             std::int64_t most_batch);

  void queue(const StepSource& source, Duration timeout, void* stream);

 private:
  /// Where a kernel reads those of a step's columns that were given on the host.
  struct Stage {
    std::byte* on_host;
    std::byte* on_device;
  };

  [[nodiscard]] Stage free_stage();
  /// Gives the host's address of the word that the kernel will clear, if there is one.
  std::uint32_t* stage_host_columns(const StepSource& source, kernels::tb_step_request& request);
  void prepare_for_replay(const StepSource& source);

  std::shared_ptr<DeviceCursor> cursor_;
  Backend& backend_;
  const LoadedKernel& kernel_;
  kernels::tb_ring_shape shape_;
  std::int64_t stage_bytes_;
  std::list<HostAccess> stage_memory_;
  std::vector<Stage> stages_;
  std::size_t next_stage_ = 0;
  bool captured_ = false;
};

}  // namespace tensorbus
