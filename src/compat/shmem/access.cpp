#include "compat/shmem/access.hpp"

#include <atomic>
#include <cstring>

#include "base/error.hpp"
#include "base/word.hpp"
#include "compat/shmem/far.hpp"
#include "compat/shmem/job.hpp"

namespace tensorbus::shmem {
namespace {

/// The PE's copy of a range.
struct Copy {
  const Group& world;
  int pe;
  /// Null if the PE is on another host.
  std::byte* address;
};

/// The address of an empty range may be anything.
[[gnu::always_inline]] inline Copy reach(const Target& target, const void* address,
                                         std::size_t bytes, Use use, const char* role) {
  static std::byte nothing;
  Job& job = Job::get();
  const int pe = job.teams().find(target.context).in_world(target.pe);
  return {job.world(), pe,
          bytes == 0 ? &nothing : job.blocks().find(address, bytes, use, role).on(pe, address)};
}

template <class Word>
Copy reach_word(const Target& target, const void* address, Use use) {
  const Copy copy = reach(target, address, sizeof(Word), use, "the variable");
  if (reinterpret_cast<std::uintptr_t>(copy.address ? copy.address : address) % sizeof(Word) != 0) {
    fail<InvalidArgument>("the variable at {} is not aligned to its {} bytes", address,
                          sizeof(Word));
  }
  return copy;
}

[[gnu::always_inline]] inline void move(void* to, const void* from, std::size_t bytes) noexcept {
  if (!move_word(to, from, bytes) && bytes > 0) std::memmove(to, from, bytes);
}

void check_local(const void* address, std::size_t bytes, const char* role) {
  if (address == nullptr && bytes > 0) fail<InvalidArgument>("{} is null", role);
}

}  // namespace

void put(const Target& target, void* destination, const void* source, Elements elements,
         Steps steps) {
  guard(target.routine, [&] {
    check_local(source, span_of(elements.count, elements.bytes_each, steps.source), "source");
    const std::size_t bytes = span_of(elements.count, elements.bytes_each, steps.destination);
    const auto [world, pe, copy] = reach(target, destination, bytes, Use::write, "dest");
    if (copy == nullptr) return put_far(world, pe, destination, source, elements, steps);
    copy_strided(copy, source, elements, steps);
  });
}

void get(const Target& target, void* destination, const void* source, Elements elements,
         Steps steps) {
  guard(target.routine, [&] {
    check_local(destination, span_of(elements.count, elements.bytes_each, steps.destination),
                "dest");
    const std::size_t bytes = span_of(elements.count, elements.bytes_each, steps.source);
    const auto [world, pe, copy] = reach(target, source, bytes, Use::read, "source");
    if (copy == nullptr) return get_far(world, pe, destination, source, elements, steps);
    copy_strided(destination, copy, elements, steps);
  });
}

void put_bytes(const Target& target, void* destination, const void* source, std::size_t bytes) {
  guard(target.routine, [&] {
    std::byte* copy = reach(target, destination, bytes, Use::write, "dest").address;
    if (copy == nullptr || source == nullptr) return put(target, destination, source, {1, bytes});
    move(copy, source, bytes);
  });
}

void get_bytes(const Target& target, void* destination, const void* source, std::size_t bytes) {
  guard(target.routine, [&] {
    const std::byte* copy = reach(target, source, bytes, Use::read, "source").address;
    if (copy == nullptr || destination == nullptr)
      return get(target, destination, source, {1, bytes});
    move(destination, copy, bytes);
  });
}

void copy_strided(void* destination, const void* source, Elements elements, Steps steps) noexcept {
  const auto [count, each] = elements;
  if (steps.destination == 1 && steps.source == 1) return move(destination, source, count * each);
  const std::size_t to_step = static_cast<std::size_t>(steps.destination) * each;
  const std::size_t from_step = static_cast<std::size_t>(steps.source) * each;
  for (std::size_t index = 0; index < count; ++index) {
    move(static_cast<std::byte*>(destination) + index * to_step,
         static_cast<const std::byte*>(source) + index * from_step, each);
  }
}

void signal(const Target& target, std::uint64_t* address, std::uint64_t value, int operation) {
  if (operation != SHMEM_SIGNAL_SET && operation != SHMEM_SIGNAL_ADD) {
    end_job(target.routine,
            text("sig_op is {}, and must be SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD", operation));
  }
  change(target, address, operation == SHMEM_SIGNAL_ADD ? Change::add : Change::set, value);
}

template <class Word>
Word change(const Target& target, const void* address, Change how, Word value) {
  return guard(target.routine, [&] {
    const auto [world, pe, copy] =
        reach_word<Word>(target, address, how == Change::none ? Use::read : Use::write);
    if (copy == nullptr) return change_far(world, pe, address, how, value);
    const std::atomic_ref word(*reinterpret_cast<Word*>(copy));
    switch (how) {
      case Change::set: return word.exchange(value);
      case Change::add: return word.fetch_add(value);
      case Change::bitwise_and: return word.fetch_and(value);
      case Change::bitwise_or: return word.fetch_or(value);
      case Change::bitwise_xor: return word.fetch_xor(value);
      default: return word.load();
    }
  });
}

template <class Word>
Word compare_swap(const Target& target, void* address, Word expected, Word desired) {
  return guard(target.routine, [&] {
    const auto [world, pe, copy] = reach_word<Word>(target, address, Use::write);
    if (copy == nullptr) return compare_swap_far(world, pe, address, expected, desired);
    std::atomic_ref(*reinterpret_cast<Word*>(copy)).compare_exchange_strong(expected, desired);
    return expected;
  });
}

template std::uint32_t change(const Target&, const void*, Change, std::uint32_t);
template std::uint64_t change(const Target&, const void*, Change, std::uint64_t);
template std::uint32_t compare_swap(const Target&, void*, std::uint32_t, std::uint32_t);
template std::uint64_t compare_swap(const Target&, void*, std::uint64_t, std::uint64_t);

}  // namespace tensorbus::shmem
