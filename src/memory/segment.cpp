#include "memory/segment.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <map>

#include "base/checked.hpp"
#include "base/limits.hpp"
#include "memory/private_memory.hpp"
#include "os/file.hpp"
#include "os/mapping.hpp"
#include "os/reaper.hpp"
#include "os/threads.hpp"

namespace tensorbus {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t huge_page = 2 * mebibyte;

// The process lock guards both tables.
auto& segments_by_address() {
  static auto* const table = new std::map<const std::byte*, std::weak_ptr<Segment>>;
  return *table;
}

auto& own_handles() {
  static auto* const table = new std::map<IpcHandle, std::weak_ptr<std::byte*>>;
  return *table;
}

std::uint64_t as_size(std::int64_t bytes) { return static_cast<std::uint64_t>(bytes); }

std::uint64_t random_identity() { return os::random_id() >> 1U; }

/// Calls an entry that allocates. Memory that waits for queued work to end may make the room.
template <class Result>
Result obtain(Backend& backend,
              tb_status (*tb_plugin::*entry)(std::int32_t, std::uint64_t, Result*),
              std::int64_t bytes) {
  Result result{};
  tb_status status = backend.attempt(entry, as_size(bytes), &result);
  if (status == TB_OUT_OF_MEMORY) {
    os::flush_releases(Deadline::after(10s));
    status = backend.attempt(entry, as_size(bytes), &result);
  }
  if (status != TB_OK) {
    fail_plugin(backend.table(), status,
                text("cannot allocate {} on {}", show_bytes(as_size(bytes)), backend.name()));
  }
  return result;
}

os::Descriptor create_shared(Backend& backend, std::int64_t bytes) {
  return {obtain(backend, &tb_plugin::create_shared, bytes), "create_shared"};
}

void populate(std::byte* address, std::int64_t bytes) {
  constexpr std::int64_t piece = huge_page;
  constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, from Linux 5.14
  ::madvise(address, as_size(bytes), MADV_HUGEPAGE);
  os::for_each_task(as_size(divide_up(bytes, piece)), os::threads_for(bytes),
                    [&](std::size_t index) {
                      const std::int64_t begin = static_cast<std::int64_t>(index) * piece;
                      const std::int64_t end = std::min(begin + piece, bytes);
                      if (::madvise(address + begin, as_size(end - begin), populate_write) == 0)
                        return;
                      if (errno != EINVAL) fail_system("cannot allocate memory", ENOMEM);
                      for (std::int64_t at = begin; at < end; at += os::page_bytes())
                        address[at] = {};
                    });
}

}  // namespace

std::shared_ptr<Segment> Segment::allocate(Backend& backend, std::int64_t bytes) {
  if (!backend.device().supports(Capability::sharing)) {
    fail<Unsupported>("{} has no memory that processes can share", backend.name());
  }
  bytes = round_up(std::max<std::int64_t>(bytes, 1), backend.granularity());
  auto segment = open(
      {&backend, bytes, {{os::share(create_shared(backend, bytes)), bytes}}, {}, random_identity()},
      TB_ACCESS_WRITE);
  if (backend.is_host()) populate(segment->address_, bytes);
  return segment;
}

std::shared_ptr<Segment> Segment::open(Share share, tb_access access) {
  auto segment = std::make_shared<Segment>(std::move(share), access);
  if (const auto& handle = segment->share_.handle) {
    segment->open_handle(*handle);
    if (!segment->opened_handle_) return segment;
    segment->first_opening_ = around(segment->address_);
    if (segment->first_opening_ || segment->share_.bytes == 0) return segment;
  } else {
    segment->map_parts();
    segment->inherit(true);
  }
  const os::ProcessLock lock;
  auto& table = segments_by_address();
  // Whatever is listed in this range was the parent's, and was not inherited.
  table.erase(table.upper_bound(segment->address_),
              table.lower_bound(segment->address_ + segment->share_.bytes));
  table[segment->address_] = segment;
  return segment;
}

std::shared_ptr<Segment> Segment::around(const std::byte* address) {
  std::shared_ptr<Segment> segment;
  {
    const os::ProcessLock lock;
    const auto& table = segments_by_address();
    const auto after = table.upper_bound(address);
    if (after != table.begin()) segment = std::prev(after)->second.lock();
  }
  const bool holds =
      segment && segment->mapped_here() && address < segment->address_ + segment->share_.bytes;
  return holds ? segment : nullptr;
}

Segment::Segment(Share share, tb_access access) noexcept
    : share_(std::move(share)), access_(access) {}

Segment::~Segment() {
  if (address_ == nullptr || !mapped_here()) return;
  {
    const os::ProcessLock lock;
    auto& table = segments_by_address();
    if (const auto at = table.find(address_); at != table.end() && at->second.expired())
      table.erase(at);
  }
  Backend& backend = *share_.backend;
  if (opened_handle_) backend.release(&tb_plugin::close_handle, address_);
  if (share_.handle) return;
  std::byte* at = address_;
  for (const Share::Part& part : std::span(share_.parts).first(mapped_parts_)) {
    backend.release(&tb_plugin::unmap, at, as_size(part.bytes));
    at += part.bytes;
  }
  backend.release(&tb_plugin::unreserve, address_, as_size(share_.bytes));
}

void Segment::map_parts() {
  Backend& backend = *share_.backend;
  void* reserved = nullptr;
  backend.call(&tb_plugin::reserve, as_size(share_.bytes), &reserved);
  std::byte* at = address_ = static_cast<std::byte*>(reserved);
  for (const Share::Part& part : share_.parts) {
    backend.call(&tb_plugin::map, at, as_size(part.bytes), part.descriptor->get(), access_);
    ++mapped_parts_;
    at += part.bytes;
  }
}

void Segment::open_handle(const IpcHandle& handle) {
  {
    const os::ProcessLock lock;
    const auto own = own_handles().find(handle);
    if (const auto base = own == own_handles().end() ? nullptr : own->second.lock())
      address_ = *base;
  }
  if (address_ != nullptr && share_.backend->usable_here()) return;
  tb_ipc_handle raw{};
  std::ranges::copy(handle, raw.bytes);
  void* base = nullptr;
  share_.backend->call(&tb_plugin::open_handle, &raw, &base);
  address_ = static_cast<std::byte*>(base);
  opened_handle_ = true;
}

bool Segment::mapped_here() const noexcept { return inherited_ || birthplace_.is_this_process(); }

void Segment::inherit(bool inherited) noexcept {
  const os::ProcessLock lock;
  if (!share_.backend->is_host() || !birthplace_.is_this_process()) return;
  ::madvise(address_, as_size(share_.bytes), inherited ? MADV_DOFORK : MADV_DONTFORK);
  for (const Share::Part& part : share_.parts) part.descriptor->inherit(inherited);
  inherited_ = inherited;
}

void Segment::forbid_reuse() const {
  if (!may_reuse()) return;
  const int file = share_.parts.front().descriptor->get();
  if (::fcntl(file, F_ADD_SEALS, F_SEAL_SEAL) != 0 && may_reuse())
    fail_system("cannot seal a memfd");
}

bool Segment::may_reuse() const noexcept {
  return share_.backend->is_host() &&
         (::fcntl(share_.parts.front().descriptor->get(), F_GET_SEALS) & F_SEAL_SEAL) == 0;
}

std::uint64_t identity_of(const std::byte* address) {
  static const std::uint64_t this_process = random_identity();
  const auto segment = Segment::around(address);
  if (!segment || segment->access() == TB_ACCESS_COPY_ON_WRITE || segment->share().identity == 0) {
    return this_process + reinterpret_cast<std::uintptr_t>(address);
  }
  return segment->share().identity + as_size(address - segment->address());
}

std::shared_ptr<std::byte> allocate_memory(Backend& backend, std::int64_t bytes) {
  if (backend.device().supports(Capability::sharing)) {
    const auto segment = Segment::allocate(backend, bytes);
    return {segment, segment->address()};
  }
  return allocate_private(backend, bytes);
}

// Pages are made at once, so that the next allocation's check of the room counts them.
std::shared_ptr<std::byte> allocate_private(Backend& backend, std::int64_t bytes) {
  const bool is_huge = backend.is_host() && bytes >= huge_page;
  const std::int64_t padded = checked_add(bytes, is_huge ? huge_page : 0);
  std::shared_ptr<std::byte> memory(
      static_cast<std::byte*>(obtain(backend, &tb_plugin::allocate, padded)),
      [&backend](std::byte* address) { backend.release(&tb_plugin::deallocate, address); });
  if (!is_huge) return memory;
  std::byte* start = memory.get() + -reinterpret_cast<std::uintptr_t>(memory.get()) % huge_page;
  populate(start, bytes);
  return {memory, start};
}

std::shared_ptr<const void> remember_own_handle(const IpcHandle& handle, std::byte* base) {
  const os::ProcessLock lock;
  std::erase_if(own_handles(), [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<std::byte*>& known = own_handles()[handle];
  std::shared_ptr<std::byte*> token = known.lock();
  if (!token) known = token = std::make_shared<std::byte*>(base);
  return token;
}

}  // namespace tensorbus
