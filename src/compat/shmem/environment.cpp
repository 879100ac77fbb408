#include "compat/shmem/environment.hpp"

#include <tensorbus/shmem/detail/constants.h>

#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <tensorbus/api.hpp>

#include "base/error.hpp"

namespace tensorbus::shmem {
namespace {

/// Null if it is unset. Each variable has an older name that starts with SMA_.
const char* variable(const char* name) {
  const char* value = std::getenv(text("SHMEM_{}", name).c_str());
  return value != nullptr ? value : std::getenv(text("SMA_{}", name).c_str());
}

bool is_size(std::string_view value) noexcept {
  double number = 0;
  const auto [end, error] = std::from_chars(value.begin(), value.end(), number);
  if (error != std::errc{} || number < 0 || !std::isfinite(number)) return false;
  return end == value.end() || std::string_view("kKmMgGtT").find(*end) != std::string_view::npos;
}

constexpr const char* information =
    "SHMEM_VERSION         if set, PE 0 prints the library's version at the start\n"
    "SHMEM_INFO            if set, it also prints this text\n"
    "SHMEM_SYMMETRIC_SIZE  a size such as 1.5G; it has no effect, as the heap grows on demand\n"
    "SHMEM_DEBUG           if set, PEs say when they start, and why a routine returns a failure\n"
    "TENSORBUS_DIR         the directory in which the PEs meet\n";

}  // namespace

void check_environment() {
  const char* size = variable("SYMMETRIC_SIZE");
  if (size == nullptr || *size == '\0' || is_size(size)) return;
  fail<InvalidArgument>(
      "SHMEM_SYMMETRIC_SIZE is {}; it must be a number, which K, M, G or T may follow",
      quote(size));
}

void print_introduction() {
  const bool informs = variable("INFO") != nullptr;
  if (!informs && variable("VERSION") == nullptr) return;
  std::printf("%s %s, OpenSHMEM %d.%d\n%s", SHMEM_VENDOR_STRING, version(), SHMEM_MAJOR_VERSION,
              SHMEM_MINOR_VERSION, informs ? information : "");
  std::fflush(stdout);
}

void debug(int pe, std::string_view line) {
  if (variable("DEBUG") != nullptr)
    std::fputs(text("tensorbus: PE {}: {}\n", pe, line).c_str(), stderr);
}

}  // namespace tensorbus::shmem
