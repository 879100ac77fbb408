#include "memory/device_copy.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "device/own_kernel.hpp"
#include "memory/dialect.hpp"

namespace tensorbus {
namespace {

const OwnKernel& copy_kernel(Backend& backend) {
  return own_kernel(backend, kernels::strided_copy_source, "tb_strided_copy");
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

void launch(const LoadedKernel& kernel, const Transfer& transfer, void* stream) {
  constexpr std::int64_t most_blocks = 8192;
  const kernels::tb_copy_plan plan = plan_for(transfer);
  const std::int64_t block = std::min(kernel.max_threads_per_block(), 256U);
  const std::int64_t blocks = divide_up(static_cast<std::int64_t>(plan.words), block);
  kernel.launch_values({.grid = std::min(blocks, most_blocks), .block = block, .stream = stream},
                       transfer.destination.address, transfer.source.address, plan);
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
  const OwnKernel& kernel = copy_kernel(backend);
  if (!kernel.loaded && transfer.conversion) {
    fail<Unsupported>("a cast needs a kernel: {}", kernel.absence);
  }
  if (kernel.loaded && transfer.axes.size() < TB_COPY_AXES) {
    return launch(*kernel.loaded, transfer, stream);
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
