#pragma once

#include <cstdint>
#include <string>
#include <tensorbus/snapshot.hpp>
#include <vector>

namespace tensorbus::formats {

/// The format's own limit on a header's JSON.
inline constexpr std::int64_t largest_header = 100'000'000;

struct StoredTensor {
  std::string name;
  DType dtype;
  Shape shape;
  /// From the start of the file.
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
};

struct Header {
  Metadata metadata;
  /// In the order of their bytes in the file.
  std::vector<StoredTensor> tensors;
};

/// Reads a safetensors file's header, and checks that its tensors fill the rest of the file
/// exactly.
[[nodiscard]] Header read_header(int descriptor);

/// Plans a file for tensors whose names, dtypes, shapes and bytes are given. It puts the widest
/// dtypes first, which aligns every tensor, sets the offsets, and returns the file's leading bytes.
[[nodiscard]] std::string lay_out(Header& header);

}  // namespace tensorbus::formats
