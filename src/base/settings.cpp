#include "base/settings.hpp"

#include <unistd.h>

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <tensorbus/api.hpp>

#include "base/error.hpp"

namespace tensorbus {
namespace {

void log_at(int level, std::string_view line) noexcept {
  const char* value = std::getenv("TENSORBUS_LOG");
  if (value == nullptr || *value == '\0') return;
  // A word, such as "on", counts as 1.
  if ((*value >= '0' && *value <= '9' ? *value - '0' : 1) < level) return;
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME, &now);
  const long seconds = now.tv_sec % 86'400;
  static_cast<void>(std::fprintf(stderr, "tensorbus[%d %02ld:%02ld:%02ld.%03ldZ]: %.*s\n",
                                 ::getpid(), seconds / 3600, seconds / 60 % 60, seconds % 60,
                                 now.tv_nsec / 1'000'000, static_cast<int>(line.size()),
                                 line.data()));
}

}  // namespace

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

void log(std::string_view line) noexcept { log_at(1, line); }
void log_event(std::string_view line) noexcept { log_at(2, line); }

}  // namespace tensorbus
