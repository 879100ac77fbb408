#include "gpu/signature.hpp"

#include <cstdint>
#include <cstring>
#include <string>

#include "common/boundary.hpp"

namespace tensorbus::plugin::gpu {
namespace {

template <class Value>
Value read_at(std::string_view image, std::size_t offset) {
  Value value{};
  if (offset + sizeof value > image.size()) {
    throw Failure(TB_INVALID_ARGUMENT, "the module ends inside the record of a kernel");
  }
  std::memcpy(&value, image.data() + offset, sizeof value);
  return value;
}

}  // namespace

// The layout is that of tb_kernel_record in runtime.h.
std::optional<Parameters> recorded_parameters(std::string_view image, std::string_view kernel) {
  const std::string label = "\177tb_kernel " + std::string(kernel) + '\0';
  const std::size_t start = image.find(label);
  if (start == std::string_view::npos) return std::nullopt;
  constexpr std::size_t word = sizeof(std::uint32_t);
  const std::size_t signature = start + ((label.size() + word - 1) / word * word);
  Parameters parameters;
  for (auto left = read_at<std::uint32_t>(image, signature); left > 0; --left) {
    const std::size_t offset = signature + word + (parameters.size() * sizeof(tb_parameter));
    parameters.push_back(read_at<tb_parameter>(image, offset));
  }
  return parameters;
}

}  // namespace tensorbus::plugin::gpu
