// The structures of DLPack 1.x, under names of our own so that they never clash with a user's
// dlpack.h. The public pointer types stay incomplete, and are cast to these.
#pragma once

#include <cstdint>
#include <tensorbus/dlpack.hpp>

namespace tensorbus::dlpack {

inline constexpr std::uint32_t major_version = 1;
inline constexpr std::uint32_t minor_version = 3;

inline constexpr std::uint64_t read_only_flag = 1;
inline constexpr std::uint64_t copied_flag = 2;
inline constexpr std::uint64_t padded_flag = 4;

struct Array {
  void* data;
  DlpackDevice device;
  std::int32_t dimensions;
  DType::Code code;
  std::uint8_t bits;
  std::uint16_t lanes;
  std::int64_t* shape;
  std::int64_t* strides;
  std::uint64_t byte_offset;
};

struct Legacy {
  Array array;
  void* context;
  void (*deleter)(DLManagedTensor*);
};

struct Versioned {
  std::uint32_t major;
  std::uint32_t minor;
  void* context;
  void (*deleter)(DLManagedTensorVersioned*);
  std::uint64_t flags;
  Array array;
};

static_assert(sizeof(Array) == 48 && sizeof(Legacy) == 64 && sizeof(Versioned) == 80);

}  // namespace tensorbus::dlpack
