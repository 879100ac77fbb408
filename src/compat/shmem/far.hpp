// Puts, gets and atomics on a PE on another host, which go through the group.
#pragma once

#include <tensorbus/group.hpp>

#include "compat/shmem/access.hpp"

namespace tensorbus::shmem {

/// The addresses have been checked, and the PE is the world's.
void put_far(const Group& world, int pe, void* destination, const void* source, Elements elements,
             Steps steps);
void get_far(const Group& world, int pe, void* destination, const void* source, Elements elements,
             Steps steps);

template <class Word>
Word change_far(const Group& world, int pe, const void* address, Change how, Word value) {
  const Tensor word = from_blob(const_cast<void*>(address), {1}, dtype_of<Word>);
  switch (how) {
    case Change::set: return world.atomic<Word>(word, AtomicOp::exchange, value, pe);
    case Change::add: return world.atomic<Word>(word, AtomicOp::add, value, pe);
    case Change::bitwise_and: return world.atomic<Word>(word, AtomicOp::bitwise_and, value, pe);
    case Change::bitwise_or: return world.atomic<Word>(word, AtomicOp::bitwise_or, value, pe);
    case Change::bitwise_xor: return world.atomic<Word>(word, AtomicOp::bitwise_xor, value, pe);
    default: return world.atomic_load<Word>(word, pe);
  }
}

template <class Word>
Word compare_swap_far(const Group& world, int pe, void* address, Word expected, Word desired) {
  return world.compare_exchange<Word>(from_blob(address, {1}, dtype_of<Word>), expected, desired,
                                      pe);
}

}  // namespace tensorbus::shmem
