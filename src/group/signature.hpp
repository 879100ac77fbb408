#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <tensorbus/dtype.hpp>
#include <tensorbus/reduce_op.hpp>

namespace tensorbus::group {

/// Ranks compare these numbers, so new ones go at the end.
enum class Operation : std::uint8_t {
  decline,
  barrier,
  broadcast,
  all_reduce,
  reduce,
  reduce_scatter,
  all_gather,
  uneven_all_gather,
  all_to_all,
  uneven_all_to_all,
  send,
  empty,
  free,
  register_buffer,
  unregister_buffer,
  split,
  split_strided,
  split_2d,
  reshard,
  kernel_handle,
};

/// The name of the call that users make.
[[nodiscard]] std::string_view to_string(Operation operation) noexcept;

/// Where a call works. Ranks that differ in capturing would fall a call out of step.
enum class Venue : std::uint8_t { host, device, graph };

/// All that the ranks of a collective must agree on. For a decline, `op` is the ErrorKind, and
/// `count` the length of the reason.
struct Signature {
  Operation operation = Operation::decline;
  std::uint8_t op = 0;
  /// A DType, with its `padded` in the top bit of the code. No lanes means that there is none.
  std::uint8_t code = 0;
  std::uint8_t bits = 0;
  std::uint16_t lanes = 0;
  /// Its top two bits are the Venue.
  std::uint16_t root = 0;
  std::int64_t count = 0;

  static constexpr std::uint8_t padded_bit = 0x80;
  static constexpr unsigned venue_shift = 14;

  [[nodiscard]] static Signature of(Operation operation, DType dtype, std::int64_t count,
                                    int root = 0, ReduceOp op = {}) noexcept {
    const int code = static_cast<int>(dtype.code) | (dtype.padded ? padded_bit : 0);
    return {operation,
            static_cast<std::uint8_t>(op),
            static_cast<std::uint8_t>(code),
            dtype.bits,
            dtype.lanes,
            static_cast<std::uint16_t>(root),
            count};
  }

  [[nodiscard]] Signature placed(Venue venue) const noexcept {
    Signature signature = *this;
    signature.root |= static_cast<std::uint16_t>(static_cast<unsigned>(venue) << venue_shift);
    return signature;
  }

  /// " on a device", or nothing.
  [[nodiscard]] const char* describe_place() const noexcept;
  /// "5 float32"
  [[nodiscard]] std::string describe_elements() const;
  /// "reduce (sum) of 5 float32 with root 1"
  [[nodiscard]] std::string describe() const;

  friend bool operator==(const Signature& left, const Signature& right) noexcept {
    return std::memcmp(&left, &right, sizeof left) == 0;
  }
};

static_assert(sizeof(Signature) == 16);

}  // namespace tensorbus::group
