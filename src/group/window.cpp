#include "group/window.hpp"

#include <sys/mman.h>

#include <map>

#include "base/checked.hpp"
#include "os/file.hpp"
#include "os/fork.hpp"
#include "os/mapping.hpp"

namespace tensorbus::group {
namespace {

/// The mapping that this process has under the id. If it has none, the candidate becomes it.
Memory settle_on(std::uint64_t id, const Memory& candidate) {
  static auto* const table = new std::map<std::uint64_t, std::weak_ptr<std::byte>>;
  static std::size_t sweep_at = 0;
  const os::ProcessLock lock;
  if (table->size() >= sweep_at) {
    std::erase_if(*table, [](const auto& entry) { return entry.second.expired(); });
    sweep_at = 2 * table->size() + 64;
  }
  std::weak_ptr<std::byte>& known = (*table)[id];
  if (Memory memory = known.lock()) return memory;
  known = candidate;
  return candidate;
}

}  // namespace

Memory Window::map(int descriptor) const {
  if (Memory memory = find()) return memory;
  const std::int64_t size = os::size_of(descriptor);
  if (offset < 0 || bytes <= 0 || offset > size || bytes > size - offset) {
    fail<Corrupt>("a rank offered {} bytes at {} of a file of {}", bytes, offset, size);
  }
  const std::int64_t slack = offset % os::page_bytes();
  const auto length = static_cast<std::size_t>(slack + bytes);
  void* base = ::mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE,
                      descriptor, offset - slack);
  if (base == MAP_FAILED) fail_system("cannot map a rank's memory");
  return settle_on(id, {static_cast<std::byte*>(base) + slack,
                        [base, length](std::byte*) { ::munmap(base, length); }});
}

Memory Window::find() const { return settle_on(id, nullptr); }

void Window::adopt(const Memory& memory) const { settle_on(id, memory); }

Block Block::create(std::int64_t bytes) {
  return {os::random_id(), os::share(os::create_memory_file("tensorbus-group", bytes))};
}

Memory Block::map(std::int64_t bytes) const {
  os::check_mappable(file->get(), bytes);
  return Window{id, 0, bytes}.map(file->get());
}

}  // namespace tensorbus::group
