// A kernel is host code. If it touches memory that is unmapped, read-only or another device's, the
// process faults.
#include "sim/kernels.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "sim/address_space.hpp"
#include "sim/compiler.hpp"
#include "sim/devices.hpp"
#include "sim/streams.hpp"

namespace tensorbus::plugin::sim {
namespace {

constexpr std::uint64_t most_threads_in_block = 1024;

class Image {
 public:
  explicit Image(std::string_view bytes)
      : file_(File::in_memory("tensorbus-sim-kernels", bytes)),
        library_(::dlopen(file_.path().c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (library_ == nullptr) {
      throw Failure(TB_INVALID_ARGUMENT, std::string("the image does not load: ") + ::dlerror());
    }
  }
  Image(const Image&) = delete;
  Image& operator=(const Image&) = delete;
  ~Image() { ::dlclose(library_); }

  [[nodiscard]] const KernelRecord* find(const std::string& name) const {
    const void* record = ::dlsym(library_, (record_prefix + name).c_str());
    if (record == nullptr) throw Failure(TB_NOT_FOUND, "the module has no kernel " + name);
    return static_cast<const KernelRecord*>(record);
  }

 private:
  // The loader knows a library by its path, so the descriptor's number must stay taken.
  File file_;
  void* library_;
};

/// A queued launch has a copy, which keeps the code loaded.
struct Kernel {
  std::shared_ptr<const Image> image;
  const KernelRecord* record;
  std::int32_t device;
};

struct Module {
  std::shared_ptr<const Image> image;
  std::int32_t device;
  std::mutex mutex;
  std::list<Kernel> kernels;
};

struct alignas(64) Storage {
  std::array<std::byte, 64> bytes;
};
using Argument = std::vector<Storage>;

void check_launch(const KernelRecord& record, const tb_launch& launch) {
  require(std::ranges::count(launch.grid, 0U) + std::ranges::count(launch.block, 0U) == 0,
          "the grid or the block is empty");
  require(
      std::uint64_t{launch.block[0]} * launch.block[1] * launch.block[2] <= most_threads_in_block,
      "a block has at most 1024 threads");
  require(std::ranges::equal(std::span(record.parameter_bytes, record.parameter_count),
                             std::span(launch.argument_bytes, launch.argument_count)),
          "the number or the sizes of the arguments are not those of the kernel's parameters");
}

std::vector<Argument> copy_arguments(const tb_launch& launch) {
  std::vector<Argument> arguments(launch.argument_count);
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    arguments[index].resize((launch.argument_bytes[index] / sizeof(Storage)) + 1);
    std::memcpy(arguments[index].data(), launch.arguments[index], launch.argument_bytes[index]);
  }
  return arguments;
}

void run(const Kernel& kernel, const tb_launch& shape, std::vector<Argument>& arguments) {
  std::vector<void*> pointers(arguments.size());
  std::ranges::transform(arguments, pointers.begin(), [](Argument& value) { return value.data(); });
  with_memory_exposed(kernel.device,
                      [&] { kernel.record->run(shape.grid, shape.block, pointers.data()); });
}

}  // namespace

void load_module(std::int32_t device, const void* image, std::size_t bytes, void** module) {
  check_device(device);
  const std::string_view contents(static_cast<const char*>(image), bytes);
  *module = new Module{.image = std::make_shared<Image>(contents), .device = device};
}

void unload_module(std::int32_t /*device*/, void* module) { delete static_cast<Module*>(module); }

void find_kernel(std::int32_t /*device*/, void* module, const char* name, void** kernel) {
  Module& owner = *static_cast<Module*>(module);
  const std::scoped_lock lock(owner.mutex);
  owner.kernels.push_back({owner.image, owner.image->find(name), owner.device});
  *kernel = &owner.kernels.back();
}

void launch(std::int32_t device, void* kernel, const tb_launch* launch) {
  const Kernel& found = *static_cast<Kernel*>(kernel);
  require(found.device == device, "the kernel was loaded on another device");
  check_launch(*found.record, *launch);
  enqueue(device, launch->stream,
          [found, shape = *launch, arguments = copy_arguments(*launch)]() mutable {
            run(found, shape, arguments);
          });
}

}  // namespace tensorbus::plugin::sim
