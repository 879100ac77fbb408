#include "os/byte_lock.hpp"

#include <fcntl.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "base/error.hpp"

namespace tensorbus::os {
namespace {

using Range = std::pair<std::int64_t, std::int64_t>;
constexpr std::int64_t end_of_bytes = std::numeric_limits<std::int64_t>::max();

struct flock lock_of(short type, Range range) {
  struct flock lock{};
  lock.l_type = type;
  lock.l_whence = SEEK_SET;
  lock.l_start = range.first;
  lock.l_len = range.second - range.first;
  return lock;
}

/// The part of the range that some one lock covers.
std::optional<Range> find_lock(int descriptor, Range range) {
  if (range.first >= range.second) return std::nullopt;
  struct flock lock = lock_of(F_WRLCK, range);
  if (::fcntl(descriptor, F_OFD_GETLK, &lock) != 0) fail_system("cannot test a lock");
  if (lock.l_type == F_UNLCK) return std::nullopt;
  return Range{std::max<std::int64_t>(lock.l_start, range.first),
               lock.l_len == 0 ? end_of_bytes : lock.l_start + lock.l_len};
}

}  // namespace

bool try_lock_byte(int descriptor, std::int64_t offset, LockMode mode) {
  struct flock lock = lock_of(mode == LockMode::shared ? F_RDLCK : F_WRLCK, {offset, offset + 1});
  if (::fcntl(descriptor, F_OFD_SETLK, &lock) == 0) return true;
  if (errno != EAGAIN && errno != EACCES) fail_system("cannot take a lock");
  return false;
}

bool is_byte_locked(int descriptor, std::int64_t offset) {
  return find_lock(descriptor, {offset, offset + 1}).has_value();
}

bool any_byte_locked(int descriptor, std::int64_t first) {
  return find_lock(descriptor, {first, end_of_bytes}).has_value();
}

// The kernel reports any one lock in a range, not the lowest, so search on both sides of each.
std::vector<std::int64_t> locked_bytes(int descriptor, std::int64_t first) {
  std::vector<std::int64_t> bytes;
  for (std::vector<Range> ranges{{first, end_of_bytes}}; !ranges.empty();) {
    const Range range = ranges.back();
    ranges.pop_back();
    if (const auto lock = find_lock(descriptor, range)) {
      bytes.push_back(lock->first);
      ranges.emplace_back(range.first, lock->first);
      ranges.emplace_back(lock->second, range.second);
    }
  }
  std::sort(bytes.begin(), bytes.end());
  return bytes;
}

}  // namespace tensorbus::os
