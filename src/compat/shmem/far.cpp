#include "compat/shmem/far.hpp"

namespace tensorbus::shmem {
namespace {

/// A lone word is one element, so that it moves in one access.
Tensor view(const void* address, Elements elements, Steps steps, std::ptrdiff_t step) {
  void* data = const_cast<void*>(address);
  const auto count = static_cast<std::int64_t>(elements.count);
  const auto each = static_cast<std::int64_t>(elements.bytes_each);
  if (count > 1 && (steps.destination != 1 || steps.source != 1)) {
    return from_blob(data, {count, each}, uint8, {.strides = Strides{step * each, 1}});
  }
  const std::int64_t bytes = count * each;
  if (bytes != 2 && bytes != 4 && bytes != 8) return from_blob(data, {bytes}, uint8);
  return from_blob(data, {1}, {uint8.code, static_cast<std::uint8_t>(8 * bytes)});
}

}  // namespace

void put_far(const Group& world, int pe, void* destination, const void* source, Elements elements,
             Steps steps) {
  world.put(view(destination, elements, steps, steps.destination),
            view(source, elements, steps, steps.source), pe);
}

void get_far(const Group& world, int pe, void* destination, const void* source, Elements elements,
             Steps steps) {
  world.get(view(destination, elements, steps, steps.destination),
            view(source, elements, steps, steps.source), pe);
}

}  // namespace tensorbus::shmem
