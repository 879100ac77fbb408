// What plugins take from the operating system.
#pragma once

#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "common/boundary.hpp"

namespace tensorbus::plugin {

/// The process's one State. It is never destroyed, because threads call in during exit. A forked
/// child gets a new one, because the threads that may hold the old one's lock are not there.
template <class State>
State& process_state() {
  static State* state = nullptr;
  [[maybe_unused]] static const int registered = [] {
    constexpr auto renew = [] { state = new State; };
    renew();
    return ::pthread_atfork(nullptr, nullptr, renew);
  }();
  return *state;
}

[[noreturn]] inline void fail_system(const char* action, int code = errno) {
  throw Failure(code == ENOMEM ? TB_OUT_OF_MEMORY : TB_DEVICE_ERROR,
                std::string(action) + ": " + std::generic_category().message(code));
}

inline void require(bool condition, const char* problem) {
  if (!condition) throw Failure(TB_INVALID_ARGUMENT, problem);
}

/// Text that changes when the file is replaced. Empty if there is none.
inline std::string identify_file(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return {};
  return path + ' ' + std::to_string(status.st_size) + ' ' + std::to_string(status.st_mtim.tv_sec) +
         '.' + std::to_string(status.st_mtim.tv_nsec) + '\n';
}

class File {
 public:
  /// Owns the result of the call that `action` describes, or throws if that failed.
  File(int descriptor, const char* action) : descriptor_(descriptor) {
    if (descriptor < 0) fail_system(action);
  }
  File(File&& other) noexcept : descriptor_(other.release()) {}
  ~File() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  [[nodiscard]] static File in_memory(const std::string& name, std::string_view contents = {}) {
    File file(::memfd_create(name.c_str(), MFD_CLOEXEC), "create a memory file");
    const auto written = ::pwrite(file.get(), contents.data(), contents.size(), 0);
    if (std::cmp_not_equal(written, contents.size())) fail_system("write a memory file");
    return file;
  }

  [[nodiscard]] int get() const noexcept { return descriptor_; }
  [[nodiscard]] int release() noexcept { return std::exchange(descriptor_, -1); }
  [[nodiscard]] std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

  [[nodiscard]] std::uint64_t size() const {
    struct stat status{};
    if (::fstat(descriptor_, &status) != 0) fail_system("measure a file");
    return static_cast<std::uint64_t>(status.st_size);
  }

  [[nodiscard]] std::string contents() const {
    std::string bytes(size(), '\0');
    const auto count = ::pread(descriptor_, bytes.data(), bytes.size(), 0);
    if (std::cmp_not_equal(count, bytes.size())) fail_system("read a file");
    return bytes;
  }

 private:
  int descriptor_;
};

}  // namespace tensorbus::plugin
