// A kernel is host code. If it touches memory that is unmapped, read-only or another device's, the
// process faults.
#include "sim/kernels.hpp"

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "native/compiler.hpp"
#include "native/image.hpp"
#include "sim/address_space.hpp"
#include "sim/devices.hpp"
#include "sim/streams.hpp"

namespace tensorbus::plugin::sim {
namespace {

// A misaligned access traps, as it does on a GPU.
constexpr const char* flags = "-O1 -fsanitize=alignment -fsanitize-undefined-trap-on-error";

/// A queued launch does not keep the image, so unloading under one faults, as on a GPU.
struct Kernel {
  const native::KernelRecord& record;
  std::int32_t device;
};

struct Module {
  native::Image image;
  std::int32_t device;
  std::mutex mutex;
  std::map<std::string, Kernel> kernels;
};

}  // namespace

void runtime_source(std::int32_t /*device*/, const tb_sink* source) {
  write(source, native::runtime_text);
}

void identify_compiler(std::int32_t /*device*/, const tb_sink* identity) {
  write(identity, native::compiler_identity(flags));
}

void compile(std::int32_t device, const tb_compilation* compilation) {
  check_device(device);
  native::compile(*compilation, flags);
}

void load_module(std::int32_t device, const void* image, std::size_t bytes, void** module) {
  check_device(device);
  *module = new Module{native::Image({static_cast<const char*>(image), bytes}), device};
}

void unload_module(std::int32_t /*device*/, void* module) { delete static_cast<Module*>(module); }

void find_kernel(std::int32_t /*device*/, void* module, const char* name, tb_kernel_info* info) {
  Module& owner = *static_cast<Module*>(module);
  const Kernel kernel{owner.image.find(name, info), owner.device};
  const std::scoped_lock lock(owner.mutex);
  info->kernel = &owner.kernels.emplace(name, kernel).first->second;
}

void launch(std::int32_t device, void* kernel, const tb_launch* launch) {
  const Kernel& found = *static_cast<Kernel*>(kernel);
  require(found.device == device, "the kernel was loaded on another device");
  enqueue(device, launch->stream,
          [device, queued = std::make_shared<native::Launch>(found.record, *launch)] {
            // Backwards, so that a kernel which counts on an order fails here.
            with_memory_exposed(device, [&] {
              for (std::uint64_t block = queued->blocks(); block > 0; --block) {
                queued->run(block - 1, 1);
              }
            });
          });
}

}  // namespace tensorbus::plugin::sim
