#include "os/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.hpp"
#include "os/file.hpp"

namespace tensorbus::os {

std::int64_t page_bytes() noexcept { return ::sysconf(_SC_PAGESIZE); }

void check_mappable(int descriptor, std::int64_t bytes) {
  const int seals = ::fcntl(descriptor, F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0) {
    fail<Corrupt>("a peer sent a descriptor that is not sealed shared memory");
  }
  if (const std::int64_t size = size_of(descriptor); size < bytes) {
    fail<Corrupt>("shared memory has {} bytes where {} were promised", size, bytes);
  }
}

Mapping::Mapping(int descriptor, std::size_t bytes, int protection) : bytes_(bytes) {
  check_mappable(descriptor, static_cast<std::int64_t>(bytes));
  address_ = ::mmap(nullptr, bytes, protection, MAP_SHARED, descriptor, 0);
  if (address_ == MAP_FAILED) fail_system("cannot map shared memory");
}

Mapping::~Mapping() { ::munmap(address_, bytes_); }

}  // namespace tensorbus::os
