#include "device/host_kernels.hpp"

#include <algorithm>
#include <chrono>

#include "native/compiler.hpp"
#include "native/image.hpp"
#include "os/resources.hpp"
#include "os/threads.hpp"

namespace tensorbus {
namespace {

namespace native = plugin::native;
using namespace std::chrono_literals;

constexpr const char* flags = "-O2";

void runtime_source(std::int32_t, const tb_sink* source) {
  plugin::write(source, native::runtime_text);
}

void identify_compiler(std::int32_t, const tb_sink* identity) {
  plugin::write(identity, native::compiler_identity(flags));
}

void compile(std::int32_t, const tb_compilation* compilation) {
  native::compile(*compilation, flags);
}

void load_module(std::int32_t, const void* image, std::size_t bytes, void** module) {
  *module = new native::Image({static_cast<const char*>(image), bytes});
}

void unload_module(std::int32_t, void* module) { delete static_cast<native::Image*>(module); }

void find_kernel(std::int32_t, void* module, const char* name, tb_kernel_info* info) {
  const native::KernelRecord& record = static_cast<native::Image*>(module)->find(name, info);
  info->kernel = const_cast<native::KernelRecord*>(&record);
}

/// Runs blocks on this thread for about as long as it takes to start another. Gives their number.
std::uint64_t run_first_blocks(const native::Launch& launch) {
  const auto until = std::chrono::steady_clock::now() + 100us;
  std::uint64_t done = 0;
  do {
    const std::uint64_t count = std::min(done / 4 + 1, launch.blocks() - done);
    launch.run(done, count);
    done += count;
  } while (done < launch.blocks() && std::chrono::steady_clock::now() < until);
  return done;
}

// Not guarded as a whole: an interrupt must reach the caller as the exception that it is.
tb_status launch(std::int32_t, void* kernel, const tb_launch* request) try {
  const native::Launch launch(*static_cast<const native::KernelRecord*>(kernel), *request);
  const std::uint64_t step = run_first_blocks(launch);
  if (step == launch.blocks()) return TB_OK;
  const std::uint64_t rest = launch.blocks() - step;
  os::for_each_task((rest + step - 1) / step, os::most_threads(), [&](std::size_t task) {
    launch.run(step + task * step, std::min(step, rest - task * step));
  });
  return TB_OK;
} catch (const plugin::Failure& failure) {
  return plugin::report(failure.status(), failure.what());
}

}  // namespace

void describe_host_kernels(tb_device_properties* properties) {
  native::describe_limits(properties);
  properties->multiprocessor_count = static_cast<std::uint32_t>(os::usable_cores());
  properties->warp_width = 1;
}

void add_host_kernel_entries(tb_plugin& table) {
  table.runtime_source = plugin::entry<runtime_source>;
  table.identify_compiler = plugin::entry<identify_compiler>;
  table.compile = plugin::entry<compile>;
  table.load_module = plugin::entry<load_module>;
  table.unload_module = plugin::entry<unload_module>;
  table.find_kernel = plugin::entry<find_kernel>;
  table.launch = launch;
}

}  // namespace tensorbus
