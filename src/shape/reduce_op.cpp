#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <tensorbus/reduce_op.hpp>

#include "base/error.hpp"

namespace tensorbus {
namespace {

/// In the order of their numbers.
constexpr auto names = std::to_array<std::string_view>(
    {"sum", "avg", "prod", "min", "max", "logical_and", "logical_or", "logical_xor", "bitwise_and",
     "bitwise_or", "bitwise_xor"});

}  // namespace

std::string_view to_string(ReduceOp op) noexcept {
  const auto number = static_cast<std::size_t>(op);
  return number < names.size() ? names[number] : "unknown";
}

ReduceOp parse_reduce_op(std::string_view name) {
  if (name == "all") return ReduceOp::logical_and;
  if (name == "any") return ReduceOp::logical_or;
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) {
    fail<InvalidArgument>("{} is not a reduction; use {}, any or all", quote(name),
                          fmt::join(names, ", "));
  }
  return static_cast<ReduceOp>(found - names.begin());
}

}  // namespace tensorbus
