#include "device/module.hpp"

#include "base/error.hpp"

namespace tensorbus {
namespace {

tb_sink sink_into(std::string& output) {
  return {&output, [](void* context, const void* data, std::size_t bytes) noexcept {
            static_cast<std::string*>(context)->append(static_cast<const char*>(data), bytes);
          }};
}

std::string compile(Backend& backend, std::string_view source) {
  const auto runtime_source = backend.table().runtime_source;
  if (runtime_source == nullptr) fail<Unsupported>("{} cannot run kernels", backend.name());
  const std::string whole = text("{}\n#line 1\n{}", runtime_source(), source);
  std::string image;
  std::string log;
  const tb_sink image_sink = sink_into(image);
  const tb_sink log_sink = sink_into(log);
  try {
    backend.call(&tb_plugin::compile, whole.c_str(), &image_sink, &log_sink);
  } catch (const Error& error) {
    fail_as(error.kind(), log.empty() ? error.what() : text("{}\n{}", error.what(), log));
  }
  return image;
}

}  // namespace

Module::Module(Backend& backend, std::string_view source) : backend_(backend) {
  const std::string image = compile(backend, source);
  backend.call(&tb_plugin::load_module, image.data(), image.size(), &handle_);
}

Module::~Module() { backend_.release(&tb_plugin::unload_module, handle_); }

void* Module::kernel(const char* name) const {
  void* kernel = nullptr;
  backend_.call(&tb_plugin::find_kernel, handle_, name, &kernel);
  return kernel;
}

}  // namespace tensorbus
