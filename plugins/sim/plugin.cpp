// The sample plugin: two simulated devices that are as strict as real ones. Their memory faults if
// the host touches it, their streams run late, and any entry can be told to fail.
#include <tensorbus/plugin.h>

#include "common/boundary.hpp"
#include "sim/devices.hpp"
#include "sim/failures.hpp"
#include "sim/graphs.hpp"
#include "sim/host_access.hpp"
#include "sim/kernels.hpp"
#include "sim/memory.hpp"
#include "sim/streams.hpp"
#include "sim/transfers.hpp"

#define TB_ENTRY(name) .name = failing_entry<name, [] { return #name; }>

namespace tensorbus::plugin::sim {
namespace {

template <auto Function, auto Name, class... Arguments>
tb_status failing_entry(Arguments... arguments) noexcept {
  return guarded([&] {
    fail_if_planned(Name());
    return Function(arguments...);
  });
}

constexpr tb_plugin table{
    .size = sizeof(tb_plugin),
    .abi_major = TB_PLUGIN_ABI_MAJOR,
    .abi_minor = TB_PLUGIN_ABI_MINOR,
    .type = "sim",
    .dlpack_device = 12,  // kDLExtDev
    .last_error = last_error,
    TB_ENTRY(initialize),
    TB_ENTRY(describe),
    TB_ENTRY(free_memory),
    TB_ENTRY(allocate),
    TB_ENTRY(deallocate),
    TB_ENTRY(copy),
    TB_ENTRY(fill),
    TB_ENTRY(create_stream),
    TB_ENTRY(destroy_stream),
    TB_ENTRY(create_event),
    TB_ENTRY(destroy_event),
    TB_ENTRY(record_event),
    TB_ENTRY(query_event),
    TB_ENTRY(stream_wait_event),
    TB_ENTRY(synchronize_stream),
    TB_ENTRY(synchronize_device),
    TB_ENTRY(record_device_event),
    TB_ENTRY(query_pointer),
    TB_ENTRY(allocate_pinned),
    TB_ENTRY(deallocate_pinned),
    TB_ENTRY(create_shared),
    TB_ENTRY(reserve),
    TB_ENTRY(unreserve),
    TB_ENTRY(map),
    TB_ENTRY(unmap),
    TB_ENTRY(export_pointer),
    TB_ENTRY(open_handle),
    TB_ENTRY(close_handle),
    TB_ENTRY(runtime_source),
    TB_ENTRY(compile),
    TB_ENTRY(load_module),
    TB_ENTRY(unload_module),
    TB_ENTRY(find_kernel),
    TB_ENTRY(launch),
    TB_ENTRY(identify_compiler),
    TB_ENTRY(register_host),
    TB_ENTRY(unregister_host),
    TB_ENTRY(stream_is_capturing),
    TB_ENTRY(queue_flags),
    TB_ENTRY(enable_peer),
};

}  // namespace
}  // namespace tensorbus::plugin::sim

const tb_plugin* tb_plugin_entry() { return &tensorbus::plugin::sim::table; }
