// The elements that atomics and signals act on.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/error.hpp"
#include "tensor/view.hpp"

namespace tensorbus::group {

/// Calls body(T{}) with the C++ type of a dtype that has atomics.
template <class Body>
decltype(auto) with_word_type(DType dtype, Body body) {
  if (dtype == int64) return body(std::int64_t{});
  if (dtype == uint64) return body(std::uint64_t{});
  if (dtype == int32) return body(std::int32_t{});
  if (dtype == uint32) return body(std::uint32_t{});
  if (dtype == float32) return body(float{});
  if (dtype == float64) return body(double{});
  fail<InvalidArgument>("{} has no atomic operations; use an integer or float of 32 or 64 bits",
                        dtype.name());
}

/// Throws unless the view has that dtype.
inline void check_words(const View& view, DType dtype, const char* role) {
  if (view.geometry.dtype != dtype) {
    fail<InvalidArgument>("the {} is {}, not {}", role, view.geometry.dtype.name(), dtype.name());
  }
}

/// Throws unless the address is aligned for T. Two ranks' registered buffers may differ in that.
template <class T>
T* as_word(std::byte* address, const char* role) {
  if (reinterpret_cast<std::uintptr_t>(address) % sizeof(T) != 0) {
    fail<InvalidArgument>("the {} is not aligned to its {} bytes", role, sizeof(T));
  }
  return reinterpret_cast<T*>(address);
}

}  // namespace tensorbus::group
