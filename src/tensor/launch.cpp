// Module and Kernel. They stand on this layer because tensors are their arguments.
#include <tensorbus/kernel.hpp>

#include "base/error.hpp"
#include "tensor/arguments.hpp"
#include "tensor/view.hpp"

namespace tensorbus {

Module Device::compile(std::string_view source, const CompileOptions& options) const {
  return in_context("compile", options.name, [&] {
    return Module(std::make_shared<LoadedModule>(*backend_, source, options));
  });
}

Device Module::device() const noexcept { return loaded_->backend().device(); }
const std::string& Module::log() const noexcept { return loaded_->log(); }
bool Module::cached() const noexcept { return loaded_->cached(); }

Kernel Module::kernel(std::string_view name) const {
  return Kernel(std::make_shared<LoadedKernel>(loaded_, std::string(name)));
}

const std::string& Kernel::name() const noexcept { return loaded_->name(); }
Device Kernel::device() const noexcept { return loaded_->backend().device(); }

std::uint32_t Kernel::max_threads_per_block() const noexcept {
  return loaded_->max_threads_per_block();
}

void Kernel::launch(Dim3 grid, Dim3 block, std::span<const Argument> arguments,
                    const LaunchOptions& options) const {
  in_context("launch", name(), [&] {
    if (options.stream && options.stream->device() != device()) {
      fail<InvalidArgument>("the stream is on {}, and the kernel on {}",
                            options.stream->device().name(), device().name());
    }
    void* stream = options.stream ? options.stream->handle() : nullptr;
    const ArgumentPack pack(*loaded_, arguments);
    for (const Argument& argument : arguments) {
      if (const auto* tensor = std::get_if<const Tensor*>(&argument.value())) {
        View::of(**tensor).storage->order_before(stream);
      }
    }
    loaded_->launch({grid, block, options.shared_bytes, stream}, pack.packed());
  });
}

}  // namespace tensorbus
