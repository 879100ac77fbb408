// The suite. A check throws if the device fails it, and asks nothing that plugin.h,
// docs/kernels.md and docs/dialect.md do not promise.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "conform/rig.hpp"

namespace tensorbus::conformance {

/// What would only fail too, once a check has.
enum class Supports : std::uint8_t { nothing, its_capability, everything };

struct Check {
  std::string_view capability;
  std::string_view name;
  void (*run)(Rig& rig);
  Supports supports = Supports::nothing;
};

/// In the order in which they run.
[[nodiscard]] std::span<const Check> all_checks();
/// Whether the device claims what the check is about.
[[nodiscard]] bool is_offered(const Check& check, Device device);

// device.cpp
void check_properties(Rig& rig);
void check_current_device(Rig& rig);

// memory.cpp
void check_allocation(Rig& rig);
void check_copies(Rig& rig);
void check_fill(Rig& rig);
void check_out_of_memory(Rig& rig);
void check_pinned_memory(Rig& rig);
void check_pointer_queries(Rig& rig);

// streams.cpp
void check_stream_order(Rig& rig);
void check_device_synchronization(Rig& rig);
void check_events(Rig& rig);
void check_stream_waits(Rig& rig);
void check_device_events(Rig& rig);
void check_threads(Rig& rig);

// sharing.cpp
void check_mappings(Rig& rig);
void check_mappings_across_processes(Rig& rig);
void check_exporting(Rig& rig);
void check_peer_access(Rig& rig);

// flags.cpp
void check_flag_writes(Rig& rig);
void check_flag_waits(Rig& rig);
void check_flag_order(Rig& rig);
void check_flags_across_processes(Rig& rig);

// tensors.cpp
void check_tensor_copies(Rig& rig);
void check_snapshots(Rig& rig);

// tokens.cpp
void check_token_stream(Rig& rig);

// compiling.cpp
void check_compiling(Rig& rig);
void check_error_log(Rig& rig);
void check_parameters(Rig& rig);
void check_module_cache(Rig& rig);
void check_source_pass(Rig& rig);

// launching.cpp
void check_arguments(Rig& rig);
void check_indices(Rig& rig);
void check_launch_limits(Rig& rig);
void check_launch_order(Rig& rig);
void check_concurrent_launches(Rig& rig);
void check_barrier(Rig& rig);
void check_static_shared(Rig& rig);
void check_dynamic_shared(Rig& rig);

// atomics.cpp, maths.cpp and reductions.cpp
void check_atomics(Rig& rig);
void check_conversions(Rig& rig);
void check_maths(Rig& rig);
void check_shuffles_and_votes(Rig& rig);
void check_reductions(Rig& rig);

}  // namespace tensorbus::conformance
