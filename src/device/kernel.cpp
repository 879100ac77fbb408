#include "device/kernel.hpp"

#include "base/error.hpp"

namespace tensorbus {
namespace {

std::array<std::int64_t, 3> along_axes(Dim3 size) { return {size.x, size.y, size.z}; }

void check_size(const char* what, Dim3 size, std::int64_t least,
                const std::array<std::uint32_t, 3>& most) {
  const auto lengths = along_axes(size);
  for (std::size_t axis = 0; axis < lengths.size(); ++axis) {
    if (lengths[axis] >= least && lengths[axis] <= most[axis]) continue;
    fail<InvalidArgument>("the {} is {}, and axis {} must be from {} to {} on this device", what,
                          show_list(lengths), axis, least, most[axis]);
  }
}

}  // namespace

namespace detail {

LoadedKernel::LoadedKernel(std::shared_ptr<const LoadedModule> module, std::string name)
    : module_(std::move(module)),
      name_(std::move(name)),
      most_threads_(backend().properties().max_threads_per_block) {
  const tb_status status =
      name_.find('\0') != std::string::npos
          ? TB_NOT_FOUND
          : backend().attempt(&tb_plugin::find_kernel, module_->handle(), name_.c_str(), &info_);
  if (status == TB_NOT_FOUND) fail<NotFound>("the module has no kernel {}", quote(name_));
  backend().check(status);
  if (info_.max_threads_per_block > 0 && info_.max_threads_per_block < most_threads_) {
    most_threads_ = static_cast<std::uint32_t>(info_.max_threads_per_block);
  }
}

std::optional<std::span<const tb_parameter>> LoadedKernel::parameters() const noexcept {
  if (info_.parameters == nullptr) return std::nullopt;
  return std::span(info_.parameters, info_.parameter_count);
}

void LoadedKernel::check_shape(const LaunchShape& shape) const {
  const DeviceProperties& limits = backend().properties();
  check_size("grid", shape.grid, 0, limits.max_grid);
  check_size("block", shape.block, 1, limits.max_block);
  const std::int64_t most = most_threads_;
  if (shape.block.x > most || shape.block.x * shape.block.y > most ||
      shape.block.x * shape.block.y * shape.block.z > most) {
    fail<InvalidArgument>("the block is {}, and this kernel can have at most {} threads in one",
                          show_list(along_axes(shape.block)), most);
  }
  const auto dynamic = static_cast<std::uint64_t>(shape.shared_bytes);
  if (shape.shared_bytes < 0 ||
      dynamic + info_.static_shared_bytes > limits.max_shared_bytes_per_block) {
    fail<InvalidArgument>(
        "shared_bytes is {}, the kernel declares {} more, and this device has {} for a block",
        shape.shared_bytes, info_.static_shared_bytes, limits.max_shared_bytes_per_block);
  }
}

void LoadedKernel::launch(const LaunchShape& shape, const PackedArguments& arguments) const {
  check_shape(shape);
  if (shape.grid.x == 0 || shape.grid.y == 0 || shape.grid.z == 0) return;
  const auto narrow = [](std::int64_t length) { return static_cast<std::uint32_t>(length); };
  const tb_launch request{
      .size = sizeof request,
      .grid = {narrow(shape.grid.x), narrow(shape.grid.y), narrow(shape.grid.z)},
      .block = {narrow(shape.block.x), narrow(shape.block.y), narrow(shape.block.z)},
      .shared_bytes = static_cast<std::uint64_t>(shape.shared_bytes),
      .stream = shape.stream,
      .argument_count = arguments.count,
      .arguments = arguments.values,
      .argument_bytes = arguments.bytes,
      .argument_kinds = arguments.kinds};
  backend().call(&tb_plugin::launch, info_.kernel, &request);
}

}  // namespace detail
}  // namespace tensorbus
