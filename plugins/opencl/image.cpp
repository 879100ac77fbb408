// An image is a row of fields, each after its length: the binary, then each kernel's name and its
// parameters.
#include "opencl/image.hpp"

#include <cstdint>

#include "common/system.hpp"

namespace tensorbus::plugin::opencl {
namespace {

void write_field(const tb_sink* sink, std::string_view field) {
  const std::uint64_t length = field.size();
  write(sink, {reinterpret_cast<const char*>(&length), sizeof length});
  write(sink, field);
}

std::string_view take(std::string_view& rest, std::uint64_t bytes) {
  require(bytes <= rest.size(), "the image is cut short");
  const std::string_view taken = rest.substr(0, bytes);
  rest.remove_prefix(bytes);
  return taken;
}

std::string_view take_field(std::string_view& rest) {
  std::uint64_t length = 0;
  take(rest, sizeof length).copy(reinterpret_cast<char*>(&length), sizeof length);
  return take(rest, length);
}

}  // namespace

Image Image::read(std::string_view bytes) {
  Image image{.binary = std::string(take_field(bytes))};
  while (!bytes.empty()) {
    std::vector<tb_parameter>& parameters = image.signatures[std::string(take_field(bytes))];
    const std::string_view field = take_field(bytes);
    require(field.size() % sizeof(tb_parameter) == 0, "the image is damaged");
    parameters.resize(field.size() / sizeof(tb_parameter));
    field.copy(reinterpret_cast<char*>(parameters.data()), field.size());
  }
  return image;
}

void Image::write_to(const tb_sink* sink) const {
  write_field(sink, binary);
  for (const auto& [name, parameters] : signatures) {
    write_field(sink, name);
    write_field(sink, {reinterpret_cast<const char*>(parameters.data()),
                       parameters.size() * sizeof(tb_parameter)});
  }
}

}  // namespace tensorbus::plugin::opencl
