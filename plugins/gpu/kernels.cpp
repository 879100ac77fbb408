#include "gpu/kernels.hpp"

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "gpu/devices.hpp"

namespace tensorbus::plugin::gpu {
namespace {

/// A block gets this much shared memory without asking.
constexpr std::uint64_t ordinary_shared_bytes = 48 * 1024;

struct Kernel {
  Kernel(CUmodule module, std::string_view image, const std::string& name)
      : parameters(recorded_parameters(image, name)) {
    const std::string symbol = parameters ? std::string(kernel_prefix) + name : name;
    TB_DRIVER(cuModuleGetFunction, &function, module, symbol.c_str());
    TB_DRIVER(cuFuncGetAttribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
    TB_DRIVER(cuFuncGetAttribute, &most_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function);
    if (!parameters) parameters = ask_for_parameters(function);
  }

  std::optional<Parameters> parameters;
  CUfunction function = nullptr;
  int static_bytes = 0;
  int most_threads = 0;
  std::atomic<bool> has_all_shared_memory{false};
};

struct Module {
  std::string image;
  CUmodule handle = nullptr;
  std::mutex mutex;
  std::map<std::string, Kernel> kernels;
};

// The limit is only ever raised to the device's, so threads that race here agree.
void make_room(std::int32_t device, Kernel& kernel, std::uint64_t dynamic_bytes) {
  const std::uint64_t bytes = dynamic_bytes + static_cast<std::uint64_t>(kernel.static_bytes);
  if (bytes <= ordinary_shared_bytes || kernel.has_all_shared_memory) return;
  allow_all_shared_memory(device, kernel.function, kernel.static_bytes);
  kernel.has_all_shared_memory = true;
}

}  // namespace

void identify_compiler(std::int32_t device, const tb_sink* identity) {
  write(identity, compiler().identify(architecture_of(device)));
}

void compile(std::int32_t device, const tb_compilation* compilation) {
  compiler().compile(architecture_of(device), *compilation);
}

void load_module(std::int32_t device, const void* image, std::size_t bytes, void** module) {
  const DeviceScope scope(device);
  auto loaded = std::make_unique<Module>();
  loaded->image.assign(static_cast<const char*>(image), bytes);
  TB_DRIVER(cuModuleLoadData, &loaded->handle, loaded->image.data());
  *module = loaded.release();
}

void unload_module(std::int32_t device, void* module) {
  const std::unique_ptr<Module> loaded(static_cast<Module*>(module));
  const DeviceScope scope(device);
  TB_DRIVER(cuModuleUnload, loaded->handle);
}

void find_kernel(std::int32_t device, void* module, const char* name, tb_kernel_info* info) {
  if (*name == '\0') throw Failure(TB_NOT_FOUND, "a kernel's name is never empty");
  const DeviceScope scope(device);
  Module& loaded = *static_cast<Module*>(module);
  const std::scoped_lock lock(loaded.mutex);
  Kernel& kernel =
      loaded.kernels.try_emplace(name, loaded.handle, loaded.image, name).first->second;
  info->kernel = &kernel;
  info->static_shared_bytes = static_cast<std::uint64_t>(kernel.static_bytes);
  info->max_threads_per_block = static_cast<std::uint64_t>(kernel.most_threads);
  if (!kernel.parameters) return;
  static constexpr tb_parameter none{};
  info->parameters = kernel.parameters->empty() ? &none : kernel.parameters->data();
  info->parameter_count = kernel.parameters->size();
}

// A launch is allowed in every capture mode, so it is spared the rest of a DeviceScope.
void launch(std::int32_t device, void* kernel, const tb_launch* launch) {
  const Selection selection(device);
  Kernel& launched = *static_cast<Kernel*>(kernel);
  make_room(device, launched, launch->shared_bytes);
  const auto& [grid_x, grid_y, grid_z] = launch->grid;
  const auto& [block_x, block_y, block_z] = launch->block;
  TB_DRIVER(cuLaunchKernel, launched.function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
            static_cast<unsigned>(launch->shared_bytes), static_cast<CUstream>(launch->stream),
            const_cast<void**>(launch->arguments), nullptr);
}

}  // namespace tensorbus::plugin::gpu
