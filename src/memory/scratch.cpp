#include "memory/scratch.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include "base/limits.hpp"

namespace tensorbus {
namespace {

constexpr std::size_t smallest_block = 64 * kibibyte;
constexpr std::size_t most_idle_bytes = 16 * mebibyte;

struct IdleBlocks {
  std::multimap<std::size_t, void*> by_size;
  std::size_t bytes = 0;
};

/// Guarded by the process lock.
IdleBlocks& idle_blocks(Backend& backend) {
  static auto* const blocks = new std::map<Backend*, IdleBlocks>;
  return (*blocks)[&backend];
}

void* take_idle(Backend& backend, std::size_t bytes) {
  const os::ProcessLock lock;
  IdleBlocks& idle = idle_blocks(backend);
  const auto block = idle.by_size.extract(bytes);
  if (!block) return nullptr;
  idle.bytes -= bytes;
  return block.mapped();
}

bool keep_idle(Backend& backend, void* address, std::size_t bytes) {
  const os::ProcessLock lock;
  IdleBlocks& idle = idle_blocks(backend);
  if (idle.bytes + bytes > most_idle_bytes) return false;
  idle.by_size.emplace(bytes, address);
  idle.bytes += bytes;
  return true;
}

}  // namespace

std::shared_ptr<std::byte> borrow_scratch(Backend& backend, std::size_t bytes) {
  if (bytes <= most_idle_bytes) bytes = std::bit_ceil(std::max(bytes, smallest_block));
  void* address = take_idle(backend, bytes);
  if (address == nullptr) backend.call(&tb_plugin::allocate, std::uint64_t{bytes}, &address);
  return {static_cast<std::byte*>(address), [&backend, bytes](void* block) {
            if (!keep_idle(backend, block, bytes)) backend.release(&tb_plugin::deallocate, block);
          }};
}

void upload_now(Backend& backend, std::byte* to, std::span<const std::byte> from, void* stream) {
  backend.call(&tb_plugin::copy, to, from.data(), std::uint64_t{from.size()}, TB_HOST_TO_DEVICE,
               stream);
  backend.call(&tb_plugin::synchronize_stream, stream);
}

}  // namespace tensorbus
