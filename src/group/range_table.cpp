#include "group/range_table.hpp"

#include <algorithm>

#include "base/deadline.hpp"
#include "base/error.hpp"
#include "base/settings.hpp"
#include "device/event.hpp"

namespace tensorbus::group {

using gpu::detail::Directory;

RangeTable::RangeTable(Backend& backend)
    : backend_(backend),
      stream_(Stream::create(backend.device())),
      memory_(Segment::allocate(backend, sizeof(Directory))) {
  backend.call(&tb_plugin::fill, directory(), std::uint8_t{0}, offsetof(Directory, tags),
               stream_.handle());
  backend.call(&tb_plugin::synchronize_stream, stream_.handle());
}

void RangeTable::write(void* to, const void* from, std::size_t bytes) const {
  backend_.call(&tb_plugin::copy, to, from, bytes, TB_HOST_TO_DEVICE, stream_.handle());
  backend_.call(&tb_plugin::synchronize_stream, stream_.handle());
}

void RangeTable::announce_failure(const std::uint32_t& set) const noexcept try {
  backend_.call(&tb_plugin::copy, &directory()->failed, &set, sizeof set, TB_HOST_TO_DEVICE,
                stream_.handle());
  Event copied(backend_);
  copied.record(stream_.handle());
  poll_until(Deadline::after(std::chrono::seconds(1)), [&] { return copied.done(); });
} catch (const std::exception& error) {
  log(error.what());
}

std::uint32_t RangeTable::take_index() {
  const std::scoped_lock lock(mutex_);
  if (!unused_.empty()) return unused_.extract(unused_.begin()).value();
  if (count_ == gpu::detail::most_ranges) {
    fail<OutOfMemory>("this rank has {} registrations and chunks of heap on {}, which is the limit",
                      count_, backend_.name());
  }
  const std::uint32_t more = count_ + 1;
  write(&directory()->count, &more, sizeof more);
  return count_++;
}

RangeTable::Row::Row(std::shared_ptr<RangeTable> table)
    : table_(std::move(table)), index_(table_->take_index()) {}

void RangeTable::Row::fill(std::uint32_t tag, const std::byte* own, std::int64_t bytes,
                           std::span<std::byte* const> copies) const {
  Directory& directory = *table_->directory();
  table_->write(directory.copies[index_], copies.data(), copies.size_bytes());
  table_->write(&directory.tags[index_], &tag, sizeof tag);
  table_->write(&directory.ranges[index_].begin, static_cast<const void*>(&own), sizeof own);
  table_->write(&directory.ranges[index_].bytes, &bytes, sizeof bytes);
}

void RangeTable::Row::erase() noexcept try {
  const std::shared_ptr<RangeTable> table = std::exchange(table_, nullptr);
  if (!table || !table->backend_.usable_here()) return;
  const std::uint64_t none = 0;
  table->write(&table->directory()->ranges[index_].bytes, &none, sizeof none);
  const std::scoped_lock lock(table->mutex_);
  table->unused_.insert(index_);
} catch (const std::exception& error) {
  log(error.what());
}

}  // namespace tensorbus::group
