#include "base/settings.hpp"

#include <unistd.h>

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <tensorbus/api.hpp>

#include "base/error.hpp"

namespace tensorbus {

const char* version() noexcept { return TENSORBUS_VERSION; }

std::optional<std::string> setting(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<std::int64_t> count_setting(const char* name) {
  const auto value = setting(name);
  if (!value) return std::nullopt;
  std::int64_t count = 0;
  const char* end = value->data() + value->size();
  if (std::from_chars(value->data(), end, count).ptr != end || count < 1) {
    fail<InvalidArgument>("{} is {}; it must be a whole number above zero", name, quote(*value));
  }
  return count;
}

void log(std::string_view line) noexcept {
  const char* value = std::getenv("TENSORBUS_LOG");
  if (value == nullptr || *value == '\0' || *value == '0') return;
  static_cast<void>(std::fprintf(stderr, "tensorbus[%d]: %.*s\n", ::getpid(),
                                 static_cast<int>(line.size()), line.data()));
}

}  // namespace tensorbus
