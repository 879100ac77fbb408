#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tensorbus {

inline constexpr std::int64_t kibibyte = 1024;
inline constexpr std::int64_t mebibyte = 1024 * kibibyte;

/// docs/limits.md lists these for users.
namespace limits {

inline constexpr std::size_t name_bytes = 1024;
inline constexpr std::size_t dimensions = 64;
inline constexpr std::size_t tensors = 1'000'000;
inline constexpr std::size_t manifest_bytes = 256 * mebibyte;
inline constexpr std::size_t descriptors = 8192;
inline constexpr std::size_t counted_readers = 4096;
inline constexpr std::size_t kernel_arguments = 256;
inline constexpr std::int64_t channel_bytes = std::int64_t{1} << 40U;
inline constexpr std::int64_t channel_messages = 65536;
inline constexpr std::int64_t channel_readers = 256;
inline constexpr std::int64_t step_batch = 65536;
inline constexpr std::int64_t step_tokens = 4096;
inline constexpr int group_ranks = 1024;

}  // namespace limits

/// A name is any UTF-8 text of a sensible length. It never becomes a path.
void check_name(std::string_view name);

}  // namespace tensorbus
