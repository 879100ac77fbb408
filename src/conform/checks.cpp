#include "conform/checks.hpp"

#include <array>

namespace tensorbus::conformance {
namespace {

constexpr auto checks = std::to_array<Check>({
    {"device", "properties", check_properties, Supports::everything},
    {"device", "current device", check_current_device},
    {"memory", "allocation", check_allocation, Supports::everything},
    {"memory", "copies", check_copies, Supports::everything},
    {"memory", "fill", check_fill},
    {"memory", "out of memory", check_out_of_memory},
    {"streams", "order", check_stream_order},
    {"streams", "synchronizing the device", check_device_synchronization},
    {"streams", "events", check_events},
    {"streams", "waits", check_stream_waits},
    {"streams", "threads", check_threads},
    {"device_events", "every stream", check_device_events},
    {"pinned_memory", "copies", check_pinned_memory},
    {"pointer_queries", "kinds and ranges", check_pointer_queries},
    {"sharing", "mappings", check_mappings, Supports::its_capability},
    {"sharing", "another process", check_mappings_across_processes},
    {"exporting", "another process", check_exporting},
    {"kernels", "compiling", check_compiling, Supports::its_capability},
    {"kernels", "error log", check_error_log},
    {"kernels", "parameters", check_parameters},
    {"kernels", "arguments", check_arguments},
    {"kernels", "indices", check_indices},
    {"kernels", "limits", check_launch_limits},
    {"kernels", "stream order", check_launch_order},
    {"kernels", "threads", check_concurrent_launches},
    {"kernels", "barrier", check_barrier},
    {"kernels", "static shared memory", check_static_shared},
    {"kernels", "dynamic shared memory", check_dynamic_shared},
    {"kernels", "atomics", check_atomics},
    {"kernels", "conversions", check_conversions},
    {"kernels", "maths", check_maths},
    {"kernels", "shuffles and votes", check_shuffles_and_votes},
    {"kernels", "reductions", check_reductions},
    {"module_cache", "another process", check_module_cache},
    {"source_pass", "rewriting", check_source_pass},
    {"host_access", "token stream", check_token_stream},
    {"stream_flags", "writes", check_flag_writes, Supports::its_capability},
    {"stream_flags", "waits", check_flag_waits},
    {"stream_flags", "stream order", check_flag_order},
    {"stream_flags", "another process", check_flags_across_processes},
    {"peer_access", "mappings", check_peer_access},
    {"tensors", "copies", check_tensor_copies},
    {"tensors", "snapshots", check_snapshots},
});

}  // namespace

std::span<const Check> all_checks() { return checks; }

bool is_offered(const Check& check, Device device) {
  for (Capability capability{}; to_string(capability) != "unknown";
       capability = static_cast<Capability>(static_cast<int>(capability) + 1)) {
    if (to_string(capability) == check.capability) return device.supports(capability);
  }
  return true;
}

}  // namespace tensorbus::conformance
