#include "device/backend.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "base/settings.hpp"

namespace tensorbus {

std::string show_uuid(const Uuid& uuid) {
  std::string result;
  for (std::size_t index = 0; index < uuid.size(); ++index) {
    if (index == 4 || index == 6 || index == 8 || index == 10) result += '-';
    result += text("{:02x}", uuid[index]);
  }
  return result;
}

void fail_plugin(const tb_plugin& table, tb_status status, const std::string& subject) {
  const char* reason = table.last_error();
  const std::string message = text("{}: {}", subject, reason != nullptr ? reason : "it failed");
  switch (status) {
    case TB_INVALID_ARGUMENT: throw InvalidArgument(message);
    case TB_OUT_OF_MEMORY: throw OutOfMemory(message);
    case TB_UNSUPPORTED: throw Unsupported(message);
    default: throw DeviceError(message);
  }
}

namespace {

void read_kernel_limits(const tb_device_properties& described, DeviceProperties& properties) {
  properties.max_shared_bytes_per_block = described.max_shared_bytes_per_block;
  properties.max_threads_per_block = described.max_threads_per_block;
  properties.max_threads_per_multiprocessor = described.max_threads_per_multiprocessor;
  properties.max_blocks_per_multiprocessor = described.max_blocks_per_multiprocessor;
  properties.multiprocessor_count = described.multiprocessor_count;
  std::ranges::copy(described.max_grid, properties.max_grid.begin());
  std::ranges::copy(described.max_block, properties.max_block.begin());
  properties.warp_width = described.warp_width;
}

}  // namespace

namespace detail {

Backend::Backend(const tb_plugin& table, std::int32_t index, std::string name)
    : table_(table), index_(index), name_(std::move(name)), host_(name_ == "cpu") {
  auto described = sized<tb_device_properties>();
  check(table.describe(index, &described));
  std::ranges::copy(described.uuid, uuid_.begin());
  properties_.model.assign(described.model, ::strnlen(described.model, sizeof described.model));
  properties_.uuid = show_uuid(uuid_);
  properties_.memory_bytes = described.memory_bytes;
  if (table.launch != nullptr) read_kernel_limits(described, properties_);
  granularity_ = static_cast<std::int64_t>(described.shared_granularity);
}

bool Backend::usable_here() const noexcept {
  return host_ || !used_.load(std::memory_order_acquire) || first_use_.is_this_process();
}

void Backend::enter(bool entry_exists) {
  if (!entry_exists) fail<Unsupported>("{}: its plugin does not offer this operation", name_);
  if (!used_.load(std::memory_order_acquire)) {
    const os::ProcessLock lock;
    if (!used_) first_use_ = {};
    used_.store(true, std::memory_order_release);
  }
  if (!usable_here()) {
    fail<Unsupported>(
        "{} was used before this process was forked, and cannot be used after; start "
        "workers with the spawn method",
        name_);
  }
}

void Backend::log_failure() const noexcept {
  if (const char* reason = table_.last_error()) log(reason);
}

}  // namespace detail
}  // namespace tensorbus
