#include "base/limits.hpp"

#include "base/error.hpp"

namespace tensorbus {

void check_name(std::string_view name) {
  if (name.empty()) fail<InvalidArgument>("a name cannot be empty");
  if (name.size() > limits::name_bytes) {
    fail<InvalidArgument>("the name has {} bytes, and the limit is {}", name.size(),
                          limits::name_bytes);
  }
  if (!is_utf8(name)) fail<InvalidArgument>("the name is not valid UTF-8");
  if (name.find('\0') != std::string_view::npos) {
    fail<InvalidArgument>("a name cannot contain a NUL character");
  }
}

}  // namespace tensorbus
