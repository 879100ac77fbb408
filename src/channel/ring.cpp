#include "channel/ring.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/checked.hpp"
#include "base/limits.hpp"
#include "device/registry.hpp"
#include "os/byte_lock.hpp"
#include "os/file.hpp"
#include "os/futex.hpp"

namespace tensorbus {
namespace {

using kernels::tb_ring_header;
using kernels::tb_ring_shape;

tb_ring_shape shape_for(std::int64_t capacity, std::int64_t readers, bool drops) {
  if (capacity < 1 || capacity > limits::channel_bytes) {
    fail<InvalidArgument>("its capacity is {}, and must be from 1 byte to {}", capacity,
                          show_bytes(limits::channel_bytes));
  }
  if (readers < 1 || readers > limits::channel_readers) {
    fail<InvalidArgument>("it has {} readers, and must have from 1 to {}", readers,
                          limits::channel_readers);
  }
  constexpr std::int64_t slot_bytes = sizeof(kernels::tb_ring_slot);
  tb_ring_shape shape{.capacity = static_cast<std::uint64_t>(capacity),
                      .readers = static_cast<std::uint32_t>(readers),
                      .drops = drops};
  shape.area_bytes = kernels::tb_ring_span(shape.capacity);
  shape.slots = std::bit_ceil(static_cast<std::uint64_t>(
      std::min(divide_up(capacity, slot_bytes), limits::channel_messages)));
  shape.slots_at = sizeof(tb_ring_header) + shape.readers * sizeof(kernels::tb_ring_seat);
  shape.area_at = shape.slots_at + shape.slots * slot_bytes;
  return shape;
}

std::int64_t bytes_of(const tb_ring_shape& shape) {
  return round_up(static_cast<std::int64_t>(shape.area_at + shape.area_bytes), os::page_bytes());
}

tb_ring_header read_header(std::span<const os::SharedDescriptor> descriptors) {
  if (descriptors.empty()) fail<Corrupt>("it came without its memory");
  tb_ring_header header{};
  os::read_at(descriptors[0]->get(), 0, std::as_writable_bytes(std::span(&header, 1)));
  if (header.format != TB_RING_FORMAT) {
    fail<Unsupported>("its format is {} and this build reads {}; use one release for both ends",
                      header.format, TB_RING_FORMAT);
  }
  const tb_ring_shape& stated = header.shape;
  try {
    const tb_ring_shape shape =
        shape_for(static_cast<std::int64_t>(stated.capacity), stated.readers, stated.drops != 0);
    if (std::memcmp(&shape, &stated, sizeof shape) == 0 &&
        descriptors.size() == 1 + shape.readers) {
      return header;
    }
  } catch (const InvalidArgument&) {
  }
  fail<Corrupt>("its header is damaged");
}

}  // namespace

Ring::Ring(const WriterOptions& options, bool has_steps)
    : shape_(shape_for(options.capacity, options.readers, options.on_full == OnFull::drop)),
      has_steps_(has_steps),
      segment_(Segment::allocate(host_backend(), bytes_of(shape_))),
      base_(segment_->address()),
      header_(new (base_) tb_ring_header{TB_RING_FORMAT, has_steps, shape_}) {
  segment_->inherit(false);
  descriptors_.push_back(segment_->share().parts.front().descriptor);
  while (descriptors_.size() <= shape_.readers) {
    descriptors_.push_back(os::share({::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"}));
  }
}

Ring::Ring(std::span<const os::SharedDescriptor> descriptors)
    : descriptors_(descriptors.begin(), descriptors.end()) {
  const tb_ring_header header = read_header(descriptors);
  shape_ = header.shape;
  has_steps_ = header.has_steps != 0;
  const std::int64_t bytes = bytes_of(shape_);
  segment_ = Segment::open({&host_backend(), bytes, {{descriptors[0], bytes}}}, TB_ACCESS_READ);
  segment_->inherit(false);
  base_ = segment_->address();
  writable_part_.emplace(descriptors[0]->get(), shape_.slots_at, PROT_READ | PROT_WRITE);
  ::madvise(writable_part_->address(), shape_.slots_at, MADV_DONTFORK);
  header_ = static_cast<tb_ring_header*>(writable_part_->address());
}

// A sleeper sets its flag and then looks for work, and a waker does the reverse. Both exchange the
// flag, so the later one sees the other. The ticket's store is plain, so that it lands along with
// the slot's other stores, before the reader's polling takes the cache line back.
void Ring::announce(std::uint64_t message) const noexcept {
  // Release: "ticket"
  shared(slot(message).header.ticket).store(message + 1, std::memory_order_release);
  wake_readers();
}

void Ring::wake_readers() const noexcept {
  if (shared(header_->a_reader_sleeps).exchange(0) == 0) return;
  for (std::size_t reader = 0; reader < shape_.readers; ++reader) {
    if (shared(seat(reader).sleeps).exchange(0) != 0) ::eventfd_write(doorbell(reader), 1);
  }
}

void Ring::wake_writer() const noexcept {
  if (shared(header_->writer_sleeps).load() == 0) return;
  shared(header_->writer_sleeps).store(0);
  os::futex_wake_all(header_->writer_sleeps);
}

void Ring::end(std::uint32_t ending) const noexcept {
  std::uint32_t open = TB_RING_OPEN;
  shared(header_->ending).compare_exchange_strong(open, ending);  // Release: "ending"
  // Not by their flags, which another waker may have taken.
  for (std::size_t reader = 0; reader < shape_.readers; ++reader) {
    ::eventfd_write(doorbell(reader), 1);
  }
  wake_writer();
}

std::optional<Error> Ring::fault() const {
  const std::uint32_t why = ending();
  if (why == TB_RING_OPEN || why == TB_RING_CLOSED || why == TB_RING_ABORTED) return std::nullopt;
  const auto [sequence, where, value] = header_->fault;
  const auto bad = [&](const char* what) {
    return Error(text("step {} had the bad {} {} in slot {}", header_->fault.sequence, what,
                      header_->fault.value, header_->fault.where),
                 ErrorKind::invalid_argument);
  };
  switch (why) {
    case TB_RING_STREAM_FAILED:
      return Error("the work on a stream that a message followed has failed",
                   ErrorKind::device_error);
    case TB_RING_STAYED_FULL:
      return Error(text("step {} waited {} s on the device for {} to make room", sequence,
                        static_cast<double>(value) / 1e9, show_reader(where % shape_.readers)),
                   ErrorKind::timeout);
    case TB_RING_BAD_COUNT: return bad("count");
    case TB_RING_BAD_TOKEN: return bad("token");
    case TB_RING_BAD_STATE: return bad("state");
    default: return Error("its header is damaged", ErrorKind::corrupt);
  }
}

// The kernel frees the lock only once a dead reader can no longer touch the ring.
os::Descriptor Ring::try_take_seat(std::size_t reader) const {
  os::Descriptor file = os::reopen(descriptors_[0]->get(), O_RDWR);
  const auto byte = static_cast<std::int64_t>(reader);
  return os::try_lock_byte(file.get(), byte, os::LockMode::exclusive) ? std::move(file)
                                                                      : os::Descriptor();
}

bool Ring::is_seated(std::size_t reader) const {
  return os::is_byte_locked(descriptors_[0]->get(), static_cast<std::int64_t>(reader));
}

std::string Ring::show_reader(std::size_t reader) const {
  const std::int32_t pid = shared(seat(reader).pid).load();
  if (pid == 0) return text("reader {} (which has not come yet)", reader);
  return text("reader {} (process {}{})", reader, pid, is_seated(reader) ? "" : ", which has gone");
}

}  // namespace tensorbus
