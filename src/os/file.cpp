#include "os/file.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/error.hpp"
#include "os/fork.hpp"

namespace tensorbus::os {
namespace {

std::filesystem::path locate_private_directory() {
  Dl_info info{};
  ::dladdr(reinterpret_cast<void*>(&locate_private_directory), &info);
  std::error_code ignored;
  return std::filesystem::canonical(info.dli_fname, ignored).parent_path() / "tensorbus";
}

}  // namespace

Descriptor open_file(const std::filesystem::path& path, int flags) {
  const int number = ::open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY, 0600);
  if (const int code = errno; number < 0) fail_system("cannot open " + quote_path(path), code);
  return {number, {}};
}

Descriptor create_memory_file(const char* label, std::int64_t bytes) {
  Descriptor file(::memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");
  if (::ftruncate(file.get(), bytes) != 0) fail_system("cannot size shared memory");
  // Nobody can then take pages from under a mapping, which would be a SIGBUS.
  if (::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) fail_system("cannot seal a memfd");
  return file;
}

std::filesystem::path path_of(int descriptor) { return text("/proc/self/fd/{}", descriptor); }

Descriptor reopen(int descriptor, int flags) {
  const std::filesystem::path path = path_of(descriptor);
  // A child forked before the descriptor has its owner would share the locks taken on it later.
  const ProcessLock lock;
  return {::open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY),
          "cannot reopen a file through /proc/self/fd"};
}

struct stat status_of(int descriptor) {
  struct stat status{};
  if (::fstat(descriptor, &status) != 0) fail_system("fstat");
  return status;
}

void read_at(int descriptor, std::int64_t offset, std::span<std::byte> buffer) {
  while (!buffer.empty()) {
    const ssize_t count = ::pread(descriptor, buffer.data(), buffer.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_system("cannot read");
    if (count == 0) fail<Corrupt>("the file ends {} bytes early", buffer.size());
    buffer = buffer.subspan(static_cast<std::size_t>(count));
    offset += count;
  }
}

std::string read_text_at(int descriptor, std::int64_t offset, std::int64_t bytes) {
  std::string result(static_cast<std::size_t>(bytes), '\0');
  read_at(descriptor, offset, std::as_writable_bytes(std::span(result)));
  return result;
}

void write_at(int descriptor, std::int64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_system("cannot write");
    bytes = bytes.subspan(static_cast<std::size_t>(count));
    offset += count;
  }
}

void write_at(int descriptor, std::int64_t offset, std::string_view bytes) {
  write_at(descriptor, offset, std::as_bytes(std::span(bytes)));
}

AtomicFile::AtomicFile(std::filesystem::path path, mode_t mode) : path_(std::move(path)) {
  const std::filesystem::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
  temporary_ = folder / text(".tensorbus-{:016x}.tmp", random_id());
  // A file with no name leaves nothing behind after a kill, but not every file system has them.
  int number = ::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
  if (number < 0) {
    number = ::open(temporary_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
    named_ = number >= 0;
  }
  if (const int code = errno; number < 0) fail_system("cannot create " + quote_path(path_), code);
  file_ = Descriptor(number, {});
}

AtomicFile::~AtomicFile() {
  if (named_) ::unlink(temporary_.c_str());
}

void AtomicFile::commit() {
  const auto link_as = [this](const std::filesystem::path& name) {
    return ::linkat(AT_FDCWD, path_of(file_.get()).c_str(), AT_FDCWD, name.c_str(),
                    AT_SYMLINK_FOLLOW) == 0;
  };
  // Only replacing a file takes a second name, which a kill before the rename would leave behind.
  if (!named_ && link_as(path_)) return;
  named_ = named_ || link_as(temporary_);
  if (!named_ || ::rename(temporary_.c_str(), path_.c_str()) != 0) {
    const int code = errno;
    fail_system("cannot create " + quote_path(path_), code);
  }
  named_ = false;
}

const std::filesystem::path& private_directory() {
  static const auto* directory = new std::filesystem::path(locate_private_directory());
  return *directory;
}

// The loader may know the library by a relative path, so look before the program can chdir.
[[maybe_unused]] const bool located_at_load = !private_directory().empty();

std::uint64_t random_id() {
  std::uint64_t id = 0;
  while (id == 0) {
    if (::getrandom(&id, sizeof id, 0) < 0 && errno != EINTR) fail_system("getrandom");
  }
  return id;
}

}  // namespace tensorbus::os
