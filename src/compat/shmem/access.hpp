// Puts, gets and atomics. Each has ended when it returns. An error ends the job.
#pragma once

#include <tensorbus/shmem/detail/constants.h>

#include <cstddef>
#include <cstdint>

namespace tensorbus::shmem {

/// Who is asking, and of whom.
struct Target {
  const char* routine;
  shmem_ctx_t context;
  int pe;
};

struct Elements {
  std::size_t count;
  std::size_t bytes_each;
};

struct Steps {
  std::ptrdiff_t destination = 1;
  std::ptrdiff_t source = 1;
};

void put(const Target& target, void* destination, const void* source, Elements elements,
         Steps steps = {});
void get(const Target& target, void* destination, const void* source, Elements elements,
         Steps steps = {});
/// The same, in fewer instructions, for a range whose length cannot have overflowed.
void put_bytes(const Target& target, void* destination, const void* source, std::size_t bytes);
void get_bytes(const Target& target, void* destination, const void* source, std::size_t bytes);
/// The operation is SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD.
void signal(const Target& target, std::uint64_t* address, std::uint64_t value, int operation);

/// Both ends are this process's. An element that is a word moves in one access.
void copy_strided(void* destination, const void* source, Elements elements, Steps steps) noexcept;

enum class Change : std::uint8_t { none, set, add, bitwise_and, bitwise_or, bitwise_xor };

/// These return the earlier value. A Word is std::uint32_t or std::uint64_t.
template <class Word>
Word change(const Target& target, const void* address, Change how, Word value);
template <class Word>
Word compare_swap(const Target& target, void* address, Word expected, Word desired);

}  // namespace tensorbus::shmem
