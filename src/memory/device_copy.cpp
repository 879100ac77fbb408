#include "memory/device_copy.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "base/checked.hpp"
#include "base/settings.hpp"
#include "device/module.hpp"
#include "memory/dialect.hpp"

namespace tensorbus {
namespace {

struct CopyKernel {
  std::mutex mutex;
  std::optional<Module> module;
  void* handle = nullptr;
  std::string absence;  // why the device has none
};

const CopyKernel& copy_kernel(Backend& backend) {
  static auto* const kernels = new std::map<Backend*, CopyKernel>;
  CopyKernel& kernel = [&]() -> CopyKernel& {
    const os::ProcessLock lock;
    return (*kernels)[&backend];
  }();
  const std::scoped_lock lock(kernel.mutex);
  if (kernel.handle != nullptr || !kernel.absence.empty()) return kernel;
  try {
    kernel.handle =
        kernel.module.emplace(backend, kernels::strided_copy_source).kernel("tb_strided_copy");
  } catch (const Unsupported& error) {
    kernel.absence = error.what();
    log(text("strided copies will go row by row, which is slow: {}", kernel.absence));
  }
  return kernel;
}

/// The widest access, up to 16 bytes, that every address of the transfer is aligned for.
std::int64_t alignment_of(const Transfer& transfer, Place Transfer::* place,
                          std::int64_t Axis::* stride) {
  std::int64_t bits = 16 | reinterpret_cast<std::intptr_t>((transfer.*place).address);
  for (const Axis& axis : transfer.axes) bits |= axis.*stride;
  return bits & -bits;
}

kernels::tb_copy_plan plan_for(const Transfer& transfer) {
  const std::int64_t to = alignment_of(transfer, &Transfer::destination, &Axis::destination);
  const std::int64_t from = alignment_of(transfer, &Transfer::source, &Axis::source);
  kernels::tb_copy_plan plan{};
  const auto add = [&](const Axis& axis) {
    plan.length[plan.axes] = static_cast<std::uint64_t>(axis.length);
    plan.destination_stride[plan.axes] = axis.destination;
    plan.source_stride[plan.axes] = axis.source;
    plan.words *= plan.length[plan.axes++];
  };
  plan.words = 1;
  if (transfer.conversion) {
    if (to < transfer.destination_unit() || from < transfer.source_unit()) {
      fail<InvalidArgument>("a cast on a device needs elements aligned to their size");
    }
    plan.destination_format = transfer.conversion->to;
    plan.source_format = transfer.conversion->from;
    add({transfer.run, transfer.destination_unit(), transfer.source_unit()});
  } else {
    const std::int64_t word = std::min({to, from, transfer.run & -transfer.run});
    plan.word_bytes = static_cast<std::uint32_t>(word);
    add({transfer.run / word, word, word});
  }
  std::for_each(transfer.axes.rbegin(), transfer.axes.rend(), add);
  return plan;
}

void launch(void* kernel, const Transfer& transfer, void* stream) {
  constexpr std::uint32_t block = 256;
  constexpr std::uint64_t most_blocks = 8192;
  kernels::tb_copy_plan plan = plan_for(transfer);
  std::byte* destination = transfer.destination.address;
  std::byte* source = transfer.source.address;
  const std::array<void*, 3> arguments{&destination, &source, &plan};
  constexpr std::array argument_bytes{sizeof destination, sizeof source, sizeof plan};
  const auto blocks = static_cast<std::uint32_t>(std::min(plan.words / block + 1, most_blocks));
  const tb_launch request{sizeof request,   {blocks, 1, 1},   {block, 1, 1},        stream,
                          arguments.size(), arguments.data(), argument_bytes.data()};
  transfer.destination.backend->call(&tb_plugin::launch, kernel, &request);
}

void queue_plain(Backend& backend, const Transfer& transfer, tb_direction direction, void* stream) {
  backend.call(&tb_plugin::copy, transfer.destination.address, transfer.source.address,
               static_cast<std::uint64_t>(transfer.run), direction, stream);
}

}  // namespace

void queue_on_device(const Transfer& transfer, void* stream) {
  Backend& backend = *transfer.destination.backend;
  if (transfer.run == 0) return;
  if (transfer.is_plain()) return queue_plain(backend, transfer, TB_DEVICE_TO_DEVICE, stream);
  const CopyKernel& kernel = copy_kernel(backend);
  if (kernel.handle == nullptr && transfer.conversion) {
    fail<Unsupported>("a cast needs a kernel: {}", kernel.absence);
  }
  if (kernel.handle != nullptr && transfer.axes.size() < TB_COPY_AXES) {
    return launch(kernel.handle, transfer, stream);
  }
  for (std::int64_t index = 0; index < transfer.axes.front().length; ++index) {
    queue_on_device(transfer.row(index), stream);
  }
}

void queue_across(const Transfer& transfer, void* stream) {
  if (transfer.source.backend->is_host()) {
    queue_plain(*transfer.destination.backend, transfer, TB_HOST_TO_DEVICE, stream);
  } else {
    queue_plain(*transfer.source.backend, transfer, TB_DEVICE_TO_HOST, stream);
  }
}

}  // namespace tensorbus
