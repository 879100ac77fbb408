// AddressSanitizer poisons the gaps between variables. So nothing here reads them through the C
// library, whose functions it intercepts, or with instrumented code.
#include "compat/shmem/statics.hpp"

#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

#include "base/error.hpp"
#include "compat/shmem/ending.hpp"
#include "os/file.hpp"
#include "os/mapping.hpp"

namespace tensorbus::shmem {
namespace {

using Range = std::span<std::byte>;

std::vector<SharedPages>& shared() {
  static auto* const pages = new std::vector<SharedPages>;
  return *pages;
}

std::uintptr_t page_below(std::uintptr_t address) noexcept {
  return address - address % static_cast<std::uintptr_t>(os::page_bytes());
}

/// The executable's loaded segments that are writable, as whole pages, or those that never were.
std::vector<Range> find_segments(bool writable) {
  dl_phdr_info executable{};
  const auto keep_first = [](dl_phdr_info* object, std::size_t, void* kept) {
    *static_cast<dl_phdr_info*>(kept) = {object->dlpi_addr, "", object->dlpi_phdr,
                                         object->dlpi_phnum};
    return 1;
  };
  ::dl_iterate_phdr(keep_first, &executable);
  const std::span headers(executable.dlpi_phdr, executable.dlpi_phnum);
  std::vector<Range> segments;
  for (const auto& header : headers) {
    if (header.p_type != PT_LOAD || ((header.p_flags & PF_W) != 0) != writable) continue;
    std::uintptr_t begin = header.p_vaddr;
    std::uintptr_t end = begin + header.p_memsz;
    for (const auto& frozen : headers) {
      // The loader has made this part read-only, once it had filled in the addresses.
      const std::uintptr_t thaw = frozen.p_vaddr + frozen.p_memsz;
      if (frozen.p_type == PT_GNU_RELRO && frozen.p_vaddr <= begin && begin < thaw) begin = thaw;
    }
    if (begin >= end) continue;
    if (writable) {
      begin = page_below(begin);
      end = page_below(end + static_cast<std::uintptr_t>(os::page_bytes()) - 1);
    }
    segments.emplace_back(reinterpret_cast<std::byte*>(executable.dlpi_addr + begin), end - begin);
  }
  return segments;
}

__attribute__((no_sanitize("address", "thread"))) bool is_zeros(const std::byte* page,
                                                                std::size_t bytes) noexcept {
  const auto* words = reinterpret_cast<const std::uint64_t*>(page);
  std::uint64_t bits = 0;
  for (std::size_t index = 0; index < bytes / sizeof bits; ++index) bits |= words[index];
  return bits == 0;
}

void write_raw(int file, Range whole, std::size_t begin, std::size_t end) {
  while (begin < end) {
    const long count = ::syscall(SYS_pwrite64, file, whole.data() + begin, end - begin, begin);
    if (count < 0 && errno != EINTR) fail_system("cannot copy the program's variables");
    begin += static_cast<std::size_t>(std::max(count, 0L));
  }
}

/// Pages of zeros are left as holes, so a large array takes no memory until it is used.
SharedPages move_to_file(Range bytes) {
  os::Descriptor file = os::create_memory_file("tensorbus-variables", std::ssize(bytes));
  const auto page = static_cast<std::size_t>(os::page_bytes());
  std::size_t begin = 0;
  for (std::size_t at = 0; at <= bytes.size(); at += page) {
    if (at < bytes.size() && !is_zeros(bytes.data() + at, page)) continue;
    write_raw(file.get(), bytes, begin, at);
    begin = at + page;
  }
  // ThreadSanitizer's mmap would count as a write to every variable.
  if (::syscall(SYS_mmap, bytes.data(), bytes.size(), PROT_READ | PROT_WRITE,
                MAP_SHARED | MAP_FIXED, file.get(), 0L) == -1) {
    fail_system("cannot map the program's variables");
  }
  return {bytes, file.release()};
}

/// Null if that fails.
void* copy_privately(const SharedPages& pages) noexcept {
  const std::size_t size = pages.bytes.size();
  void* copy = ::mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (copy == MAP_FAILED) return nullptr;
  try {
    for (off_t at = 0; (at = ::lseek(pages.descriptor, at, SEEK_DATA)) >= 0;) {
      const off_t end = ::lseek(pages.descriptor, at, SEEK_HOLE);
      const Range whole(static_cast<std::byte*>(copy), size);
      os::read_at(pages.descriptor, at,
                  whole.first(static_cast<std::size_t>(end)).subspan(static_cast<std::size_t>(at)));
      at = end;
    }
    if (errno == ENXIO) return copy;
  } catch (const std::exception&) {
  }
  ::munmap(copy, size);
  return nullptr;
}

/// They are made before the fork, since the parent goes on writing as soon as that returns.
thread_local std::vector<void*>* copies_for_child = nullptr;

void before_fork() {
  copies_for_child = new std::vector<void*>;
  for (const SharedPages& pages : shared()) copies_for_child->push_back(copy_privately(pages));
}

void after_fork_in_parent() {
  for (std::size_t index = 0; index < copies_for_child->size(); ++index) {
    if (void* copy = (*copies_for_child)[index]) ::munmap(copy, shared()[index].bytes.size());
  }
  delete copies_for_child;
}

void after_fork_in_child() {
  forget_job_in_child();
  for (std::size_t index = 0; index < copies_for_child->size(); ++index) {
    const auto [bytes, descriptor] = shared()[index];
    void* copy = (*copies_for_child)[index];
    if (copy == nullptr || ::syscall(SYS_mremap, copy, bytes.size(), bytes.size(),
                                     MREMAP_MAYMOVE | MREMAP_FIXED, bytes.data()) == -1) {
      // An exit that flushes streams would write to the parent's variables.
      const std::string_view line = "tensorbus: fork: cannot copy the variables for the child\n";
      std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
      ::_exit(EXIT_FAILURE);
    }
    ::close(descriptor);
  }
  shared().clear();
  delete copies_for_child;
}

// Registered as the library loads, these run nearer to the fork than any of the program's handlers.
const int fork_handlers = ::pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

}  // namespace

const std::vector<SharedPages>& share_variables() {
  if (fork_handlers != 0) fail_system("pthread_atfork", fork_handlers);
  if (shared().empty()) {
    for (const Range bytes : find_segments(true)) shared().push_back(move_to_file(bytes));
  }
  return shared();
}

std::vector<std::span<const std::byte>> find_constants() {
  const std::vector<Range> segments = find_segments(false);
  return {segments.begin(), segments.end()};
}

}  // namespace tensorbus::shmem
