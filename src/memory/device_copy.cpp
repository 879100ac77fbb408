#include "memory/device_copy.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "device/own_kernel.hpp"

namespace tensorbus {
namespace {

const OwnKernel& copy_kernel(Backend& backend, const char* name) {
  return own_kernel(backend, kernels::strided_copy_source, name);
}

void queue_plain(const Transfer& transfer, const Bases& bases, void* stream) {
  Backend& to = *transfer.destination.backend;
  Backend& from = *transfer.source.backend;
  const tb_direction across = to.is_host() ? TB_DEVICE_TO_HOST : TB_HOST_TO_DEVICE;
  (to.is_host() ? from : to)
      .call(&tb_plugin::copy, bases.resolve(transfer.destination), bases.resolve(transfer.source),
            static_cast<std::uint64_t>(transfer.run), &to == &from ? TB_DEVICE_TO_DEVICE : across,
            stream);
}

/// The kernel that does them all in one launch, if there is one and it is worth a table.
const LoadedKernel* table_kernel(Backend& backend, std::span<const Transfer> transfers) {
  const bool plain = std::ranges::all_of(transfers, &Transfer::is_plain);
  const bool shallow = std::ranges::all_of(
      transfers, [](const auto& one) { return one.axes.size() < TB_COPY_AXES; });
  if (shallow && transfers.size() <= (plain ? DeviceWork::few : 2)) return nullptr;
  const OwnKernel& kernel = copy_kernel(backend, "tb_copy_table");
  return kernel.loaded ? &*kernel.loaded : nullptr;
}

const OwnKernel& reduce_kernel(Backend& backend) {
  return own_kernel(backend, kernels::reduce_source, "tb_reduce_table");
}

/// What kernels/folds.h calls the reduction, if it has it.
std::optional<TileTable::Operation> operation_of(const Reduction& reduction) {
  using enum ReduceOp;
  const auto& [terms, dtype, op, reducer] = reduction;
  if (dtype == boolean) return {{on_truths(op), uint8}};
  const bool integer = dtype.code == int8.code || dtype.code == uint8.code;
  if (integer ? op == avg : dtype.code != float32.code && dtype != bfloat16) return std::nullopt;
  return {{op, dtype}};
}

void check_aligned(std::int64_t bits, std::int64_t mask) {
  if ((bits & mask) == 0) return;
  fail<InvalidArgument>("a cast or a reduction on a device needs elements aligned to their size");
}

}  // namespace

void queue_on_device(const Transfer& transfer, const Bases& bases, void* stream) {
  if (transfer.is_plain()) return queue_plain(transfer, bases, stream);
  const OwnKernel& kernel = copy_kernel(*transfer.destination.backend, "tb_copy_one");
  if (kernel.loaded && transfer.axes.size() < TB_COPY_AXES) {
    const kernels::tb_copy_piece piece = describe_piece({&transfer, 1}, 0);
    const std::uint32_t tiles = count_tiles(piece);
    kernel.loaded->launch_values(shape_for_tiles(*kernel.loaded, tiles, stream),
                                 bases.resolve(transfer.destination),
                                 bases.resolve(transfer.source), piece, tiles);
    return;
  }
  for (std::int64_t index = 0; index < transfer.axes.front().length; ++index) {
    queue_on_device(transfer.row(index), bases, stream);
  }
}

void DeviceWork::require_alignment(const Transfer& transfer, std::int64_t to, std::int64_t from) {
  const auto require = [&](const Location& location, std::int64_t bytes) {
    check_aligned(location.offset, bytes - 1);
    if (location.base >= Location::staging) return;
    if (location.base >= alignment_masks_.size()) alignment_masks_.resize(location.base + 1);
    alignment_masks_[location.base] |= static_cast<std::uint8_t>(bytes - 1);
  };
  require(transfer.destination, to);
  require(transfer.source, from);
}

DeviceWork::Group DeviceWork::compile(std::span<const Transfer> transfers) {
  for (const Transfer& transfer : transfers) {
    if (!transfer.conversion) continue;
    const OwnKernel& kernel = copy_kernel(backend_, "tb_copy_one");
    if (!kernel.loaded) fail<Unsupported>("a cast needs a kernel: {}", kernel.absence);
    require_alignment(transfer, transfer.destination_unit(), transfer.source_unit());
  }
  const LoadedKernel* kernel = table_kernel(backend_, transfers);
  if (kernel == nullptr) return {.singly = {transfers.begin(), transfers.end()}};
  const std::uint32_t first = table_.tiles();
  for (const Transfer& transfer : transfers) table_.add({&transfer, 1});
  return {.kernel = kernel, .tiles = {first, table_.tiles() - first}};
}

bool DeviceWork::can_do(const Reduction& reduction) const {
  return operation_of(reduction) && reduce_kernel(backend_).loaded;
}

DeviceWork::Group DeviceWork::compile(std::span<const Reduction> reductions) {
  const std::uint32_t first = table_.tiles();
  for (const Reduction& reduction : reductions) {
    const std::int64_t bytes = reduction.element_bytes();
    for (const Transfer& term : reduction.terms) {
      require_alignment(term, term.conversion ? term.destination_unit() : bytes, bytes);
    }
    table_.add(reduction.terms, operation_of(reduction).value());
  }
  return {.kernel = &reduce_kernel(backend_).loaded.value(),
          .tiles = {first, table_.tiles() - first}};
}

void DeviceWork::prepare(std::span<std::byte* const> bases, void* stream) {
  for (std::size_t base = 0; base < alignment_masks_.size(); ++base) {
    check_aligned(reinterpret_cast<std::intptr_t>(bases[base]), alignment_masks_[base]);
  }
  table_.prepare(bases, stream);
}

void DeviceWork::queue(const Group& group, const Bases& bases, void* stream) const {
  for (const Transfer& transfer : group.singly) queue_on_device(transfer, bases, stream);
  if (group.kernel != nullptr) table_.launch(*group.kernel, group.tiles, bases.staging, stream);
}

}  // namespace tensorbus
