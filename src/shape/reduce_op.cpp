#include <array>
#include <tensorbus/reduce_op.hpp>

#include "base/error.hpp"

namespace tensorbus {
namespace {

constexpr std::array<std::string_view, 11> names{
    "sum",        "avg",         "prod",        "min",        "max",        "logical_and",
    "logical_or", "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor"};

}  // namespace

std::string_view to_string(ReduceOp op) noexcept {
  const auto index = static_cast<std::size_t>(op);
  return index < names.size() ? names[index] : "unknown";
}

ReduceOp parse_reduce_op(std::string_view name) {
  if (name == "all") return ReduceOp::logical_and;
  if (name == "any") return ReduceOp::logical_or;
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (names[index] == name) return static_cast<ReduceOp>(index);
  }
  std::string known;
  for (const std::string_view each : names) known += text("{}, ", each);
  fail<InvalidArgument>("unknown reduction {}; use {}all or any", quote(name), known);
}

}  // namespace tensorbus
