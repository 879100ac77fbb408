#pragma once

#include <tensorbus/plugin.h>

#include "common/boundary.hpp"
#include "gpu/devices.hpp"
#include "gpu/kernels.hpp"
#include "gpu/memory.hpp"
#include "gpu/streams.hpp"

namespace tensorbus::plugin::gpu {

/// What both vendors offer.
inline constexpr tb_plugin common_table{
    .size = sizeof(tb_plugin),
    .abi_major = TB_PLUGIN_ABI_MAJOR,
    .abi_minor = TB_PLUGIN_ABI_MINOR,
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
    .current_device = entry<current_device>,
    .set_current_device = entry<set_current_device>,
    .query_pointer = entry<query_pointer>,
    .allocate_pinned = entry<allocate_pinned>,
    .deallocate_pinned = entry<deallocate_pinned>,
    .export_pointer = entry<export_pointer>,
    .open_handle = entry<open_handle>,
    .close_handle = entry<close_handle>,
    .runtime_source = entry<runtime_source>,
    .compile = entry<compile>,
    .load_module = entry<load_module>,
    .unload_module = entry<unload_module>,
    .find_kernel = entry<find_kernel>,
    .launch = entry<launch>,
    .identify_compiler = entry<identify_compiler>,
    .stream_is_capturing = entry<stream_is_capturing>,
};

}  // namespace tensorbus::plugin::gpu
