// The routines that allocate, register and point into symmetric memory.
#include <tensorbus/shmem/detail/extensions.h>

#include <algorithm>
#include <cstring>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "compat/shmem/define.hpp"
#include "compat/shmem/environment.hpp"
#include "compat/shmem/job.hpp"

namespace tensorbus::shmem {
namespace {

constexpr std::size_t usual_alignment = 64;
/// Other implementations check a range against the whole heap at most, and there are programs that
/// run past the end of a small allocation. Within this unit that harms nothing.
constexpr std::int64_t unit = 1024;
/// More than any host has, and little enough to do arithmetic on.
constexpr std::size_t impossible_bytes = std::size_t{1} << 56U;

std::int64_t as_length(std::size_t bytes) noexcept {
  return static_cast<std::int64_t>(std::min(bytes, impossible_bytes));
}

/// Null on every PE if any has no room.
void* allocate(const char* routine, std::size_t bytes, std::size_t alignment = usual_alignment) {
  return guard(routine, [&]() -> void* {
    Job& job = Job::get();
    if (bytes == 0) return nullptr;
    try {
      Tensor memory = job.world().empty({round_up(as_length(bytes), unit)}, uint8,
                                        {.alignment = as_length(alignment)});
      return job.blocks().add(std::move(memory), Origin::heap).tensor.data<void>();
    } catch (const OutOfMemory& error) {
      debug(job.world().rank(), text("{}: {}", routine, error.what()));
      return nullptr;
    }
  });
}

void release(const char* routine, void* address, Origin origin) {
  guard(routine, [&] {
    Job& job = Job::get();
    const Block& block = job.blocks().whole(address, origin);
    origin == Origin::heap ? job.world().free(block.tensor)
                           : job.world().unregister_buffer(block.tensor);
    job.active_sets().forget(block);
    job.blocks().remove(block);
  });
}

void deallocate(const char* routine, void* address) {
  if (address != nullptr) release(routine, address, Origin::heap);
}

void* reallocate(const char* routine, void* old, std::size_t bytes) {
  if (old == nullptr) return allocate(routine, bytes);
  const std::size_t old_bytes =
      guard(routine, [&] { return Job::get().blocks().whole(old, Origin::heap).bytes; });
  void* moved = allocate(routine, bytes);
  if (moved == nullptr && bytes > 0) return nullptr;
  if (moved != nullptr) std::memcpy(moved, old, std::min(bytes, old_bytes));
  deallocate(routine, old);
  return moved;
}

/// Null unless the address is symmetric and the team has that PE on this host.
void* point(const char* routine, shmem_team_t handle, const void* address, int pe) {
  return guard(routine, [&]() -> void* {
    Job& job = Job::get();
    if (handle == SHMEM_TEAM_INVALID) return nullptr;
    const Team& team = job.teams().find(handle);
    const Block* block = job.blocks().around(address);
    if (block == nullptr || pe < 0 || pe >= team.group.size()) return nullptr;
    return block->on(team.in_world(pe), address);
  });
}

}  // namespace

TB_SHMEM_DEFINE(void*, shmem_malloc, (std::size_t bytes)) { return allocate(TB_SHMEM_THIS, bytes); }
TB_SHMEM_DEFINE(void*, shmalloc, (std::size_t bytes)) { return allocate(TB_SHMEM_THIS, bytes); }

TB_SHMEM_DEFINE(void*, shmem_malloc_with_hints, (std::size_t bytes, long)) {
  return allocate(TB_SHMEM_THIS, bytes);
}

TB_SHMEM_DEFINE(void*, shmem_align, (std::size_t alignment, std::size_t bytes)) {
  return allocate(TB_SHMEM_THIS, bytes, alignment);
}

TB_SHMEM_DEFINE(void*, shmemalign, (std::size_t alignment, std::size_t bytes)) {
  return allocate(TB_SHMEM_THIS, bytes, alignment);
}

TB_SHMEM_DEFINE(void*, shmem_calloc, (std::size_t count, std::size_t bytes)) {
  std::size_t total = 0;
  if (__builtin_mul_overflow(count, bytes, &total)) total = SIZE_MAX;
  void* memory = allocate(TB_SHMEM_THIS, total);
  if (memory == nullptr) return nullptr;
  std::memset(memory, 0, total);
  guard(TB_SHMEM_THIS, [] { Job::get().world().barrier(); });
  return memory;
}

TB_SHMEM_DEFINE(void*, shmem_realloc, (void* ptr, std::size_t bytes)) {
  return reallocate(TB_SHMEM_THIS, ptr, bytes);
}

TB_SHMEM_DEFINE(void*, shrealloc, (void* ptr, std::size_t bytes)) {
  return reallocate(TB_SHMEM_THIS, ptr, bytes);
}

TB_SHMEM_DEFINE(void, shmem_free, (void* ptr)) { deallocate(TB_SHMEM_THIS, ptr); }
TB_SHMEM_DEFINE(void, shfree, (void* ptr)) { deallocate(TB_SHMEM_THIS, ptr); }

extern "C" TB_API void* shmemx_buffer_register_symmetric(void* buffer, std::size_t bytes,
                                                         int descriptor) {
  return guard(__func__, [&] {
    Job& job = Job::get();
    const Tensor own = from_blob(buffer, {as_length(bytes)}, uint8, {.device = Device()});
    RegisterOptions options;
    if (descriptor != -1) options.descriptor = descriptor;
    const Tensor alias = job.world().register_buffer(own, options);
    return job.blocks().add(alias, Origin::registration).tensor.data<void>();
  });
}

extern "C" TB_API void shmemx_buffer_unregister_symmetric(void* alias) {
  release(__func__, alias, Origin::registration);
}

TB_SHMEM_DEFINE(void*, shmem_ptr, (const void* dest, int pe)) {
  return point(TB_SHMEM_THIS, SHMEM_TEAM_WORLD, dest, pe);
}

TB_SHMEM_DEFINE(void*, shmem_team_ptr, (shmem_team_t team, const void* dest, int pe)) {
  return point(TB_SHMEM_THIS, team, dest, pe);
}

TB_SHMEM_DEFINE(int, shmem_addr_accessible, (const void* addr, int pe)) {
  Job& job = guard(TB_SHMEM_THIS, Job::get);
  return pe >= 0 && pe < job.world().size() && job.blocks().around(addr) != nullptr ? 1 : 0;
}

}  // namespace tensorbus::shmem
