// A plugin that was built against any earlier plugin.h must load. So its structures only grow, at
// the end and with a new TB_PLUGIN_ABI_MINOR, and only a size may ever change here.
#include <tensorbus/plugin.h>

#include "frozen.hpp"

namespace {

TEST(FrozenPluginAbi, TheTable) {
  COVERED_BY(TB_PLUGIN_ABI_MAJOR, 1);
  COVERED_BY(TB_PLUGIN_ABI_MINOR, 0);
  FROZEN(tb_plugin, 392, AT(size, 0), AT(abi_major, 8), AT(abi_minor, 12), AT(type, 16),
         AT(dlpack_device, 24), AT(dlpack_pinned, 28), AT(dlpack_managed, 32), AT(last_error, 40),
         AT(initialize, 48), AT(describe, 56), AT(free_memory, 64), AT(allocate, 72),
         AT(deallocate, 80), AT(copy, 88), AT(fill, 96), AT(create_stream, 104),
         AT(destroy_stream, 112), AT(create_event, 120), AT(destroy_event, 128),
         AT(record_event, 136), AT(query_event, 144), AT(stream_wait_event, 152),
         AT(synchronize_stream, 160), AT(synchronize_device, 168), AT(current_device, 176),
         AT(set_current_device, 184), AT(record_device_event, 192), AT(query_pointer, 200),
         AT(allocate_pinned, 208), AT(deallocate_pinned, 216), AT(create_shared, 224),
         AT(reserve, 232), AT(unreserve, 240), AT(map, 248), AT(unmap, 256),
         AT(export_pointer, 264), AT(open_handle, 272), AT(close_handle, 280),
         AT(runtime_source, 288), AT(compile, 296), AT(load_module, 304), AT(unload_module, 312),
         AT(find_kernel, 320), AT(launch, 328), AT(identify_compiler, 336), AT(rewrite_source, 344),
         AT(register_host, 352), AT(unregister_host, 360), AT(stream_is_capturing, 368),
         AT(queue_flags, 376), AT(enable_peer, 384));
}

TEST(FrozenPluginAbi, TheStructures) {
  COVERED_BY(TB_PLUGIN_ABI_MAJOR, 1);
  FROZEN(tb_device_properties, 224, AT(size, 0), AT(uuid, 8), AT(model, 24), AT(memory_bytes, 152),
         AT(shared_granularity, 160), AT(max_shared_bytes_per_block, 168),
         AT(max_threads_per_block, 176), AT(max_threads_per_multiprocessor, 180),
         AT(max_blocks_per_multiprocessor, 184), AT(multiprocessor_count, 188), AT(max_grid, 192),
         AT(max_block, 204), AT(warp_width, 216));
  FROZEN(tb_pointer_info, 32, AT(size, 0), AT(kind, 8), AT(device, 12), AT(base, 16),
         AT(bytes, 24));
  FROZEN(tb_ipc_handle, 64, AT(bytes, 0));
  FROZEN(tb_export, 96, AT(size, 0), AT(base, 8), AT(bytes, 16), AT(descriptor, 24),
         AT(handle, 32));
  FROZEN(tb_sink, 16, AT(context, 0), AT(write, 8));
  FROZEN(tb_compilation, 48, AT(size, 0), AT(source, 8), AT(option_count, 16), AT(options, 24),
         AT(image, 32), AT(log, 40));
  FROZEN(tb_parameter, 8, AT(bytes, 0), AT(kind, 4), AT(type_code, 5), AT(type_bits, 6));
  FROZEN(tb_kernel_info, 48, AT(size, 0), AT(kernel, 8), AT(parameters, 16),
         AT(parameter_count, 24), AT(static_shared_bytes, 32), AT(max_threads_per_block, 40));
  FROZEN(tb_launch, 80, AT(size, 0), AT(grid, 8), AT(block, 20), AT(shared_bytes, 32),
         AT(stream, 40), AT(argument_count, 48), AT(arguments, 56), AT(argument_bytes, 64),
         AT(argument_kinds, 72));
  FROZEN(tb_flag_step, 16, AT(flag, 0), AT(action, 8));
}

TEST(FrozenPluginAbi, TheConstants) {
  COVERED_BY(TB_PLUGIN_ABI_MAJOR, 1);
  NUMBERS(IS(TB_OK, 0), IS(TB_NOT_READY, 1), IS(TB_INVALID_ARGUMENT, 2), IS(TB_OUT_OF_MEMORY, 3),
          IS(TB_UNSUPPORTED, 4), IS(TB_NOT_FOUND, 5), IS(TB_DEVICE_ERROR, 6));
  NUMBERS(IS(TB_HOST_TO_DEVICE, 0), IS(TB_DEVICE_TO_HOST, 1), IS(TB_DEVICE_TO_DEVICE, 2));
  NUMBERS(IS(TB_ACCESS_READ, 0), IS(TB_ACCESS_WRITE, 1), IS(TB_ACCESS_COPY_ON_WRITE, 2));
  NUMBERS(IS(TB_MEMORY_UNKNOWN, 0), IS(TB_MEMORY_PINNED, 1), IS(TB_MEMORY_MANAGED, 2),
          IS(TB_MEMORY_DEVICE, 3));
  NUMBERS(IS(TB_PARAMETER_UNKNOWN, 0), IS(TB_PARAMETER_VALUE, 1), IS(TB_PARAMETER_POINTER, 2),
          IS(TB_PARAMETER_CONST_POINTER, 3));
  NUMBERS(IS(TB_FLAG_CLEAR, 0), IS(TB_FLAG_SET, 1), IS(TB_FLAG_WAIT, 2));
}

}  // namespace
