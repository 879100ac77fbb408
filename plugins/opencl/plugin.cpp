// Any device with OpenCL's shared virtual memory. Processes cannot share that memory, and DLPack
// cannot name it: its type for OpenCL stands for a cl_mem.
#include <tensorbus/plugin.h>

#include "common/boundary.hpp"
#include "opencl/compiler.hpp"
#include "opencl/devices.hpp"
#include "opencl/kernels.hpp"
#include "opencl/memory.hpp"
#include "opencl/streams.hpp"

namespace tensorbus::plugin::opencl {
namespace {

constexpr tb_plugin table{
    .size = sizeof(tb_plugin),
    .abi_major = TB_PLUGIN_ABI_MAJOR,
    .abi_minor = TB_PLUGIN_ABI_MINOR,
    .type = "opencl",
    .last_error = last_error,
    .initialize = entry<initialize>,
    .describe = entry<describe>,
    .free_memory = entry<free_memory>,
    .allocate = entry<allocate>,
    .deallocate = entry<deallocate>,
    .copy = entry<copy>,
    .fill = entry<fill>,
    .create_stream = entry<create_stream>,
    .destroy_stream = entry<destroy_stream>,
    .create_event = entry<create_event>,
    .destroy_event = entry<destroy_event>,
    .record_event = entry<record_event>,
    .query_event = entry<query_event>,
    .stream_wait_event = entry<stream_wait_event>,
    .synchronize_stream = entry<synchronize_stream>,
    .synchronize_device = entry<synchronize_device>,
    .record_device_event = entry<record_device_event>,
    .query_pointer = entry<query_pointer>,
    .runtime_source = entry<runtime_source>,
    .compile = entry<compile>,
    .load_module = entry<load_module>,
    .unload_module = entry<unload_module>,
    .find_kernel = entry<find_kernel>,
    .launch = entry<launch>,
    .identify_compiler = entry<identify_compiler>,
};

}  // namespace
}  // namespace tensorbus::plugin::opencl

const tb_plugin* tb_plugin_entry() { return &tensorbus::plugin::opencl::table; }
