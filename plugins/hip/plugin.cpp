// AMD GPUs, through HIP. It has been built, and its kernels compiled, but it has never run on one.
// HIP's virtual memory is still a beta, so there is no shared memory and snapshots travel by
// copies.
#include "gpu/table.hpp"

namespace {

constexpr tb_plugin table = [] {
  tb_plugin hip = tensorbus::plugin::gpu::common_table;
  hip.type = "hip";
  hip.dlpack_device = 10;  // kDLROCM
  hip.dlpack_pinned = 11;  // kDLROCMHost
  return hip;
}();

}  // namespace

const tb_plugin* tb_plugin_entry() { return &table; }
