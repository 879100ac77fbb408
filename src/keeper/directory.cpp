#include "keeper/directory.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <tensorbus/bus.hpp>

#include "base/codec.hpp"
#include "base/settings.hpp"
#include "os/byte_lock.hpp"
#include "os/file.hpp"

namespace tensorbus {

namespace fs = std::filesystem;

// Not under $TMPDIR or $XDG_RUNTIME_DIR, which differ between one user's shells and services.
fs::path default_directory() {
  return setting("TENSORBUS_DIR").value_or(text("/tmp/tensorbus-{}", ::geteuid()));
}

namespace keeper {
namespace {

void create_private(const fs::path& path) {
  std::error_code reported_below;
  fs::create_directories(path.parent_path(), reported_below);
  if (::mkdir(path.c_str(), 0700) != 0 && errno != EEXIST)
    fail_system("cannot create its directory");
}

void check_owner(const struct stat& status) {
  if (status.st_uid == ::geteuid()) return;
  fail<PermissionDenied>(
      "it belongs to user {}, and this process runs as user {}; set "
      "TENSORBUS_DIR to a directory of your own",
      status.st_uid, ::geteuid());
}

std::int64_t byte_of(std::string_view name) {
  return static_cast<std::int64_t>(fingerprint(name) >> 2U);
}

}  // namespace

fs::path resolve_directory(const fs::path& path) {
  if (path.native().find('\0') != std::string::npos) {
    fail<InvalidArgument>("the bus directory {} contains a NUL character", quote_path(path));
  }
  std::error_code error;
  const fs::path absolute = fs::absolute(path.empty() ? default_directory() : path, error);
  if (error) fail_system("cannot find the working directory", error.value());
  return absolute.has_filename() ? absolute : absolute.parent_path();
}

Directory::Directory(const fs::path& path, IfAbsent if_absent) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) == 0) {
    // Whoever owns a link can point it elsewhere.
    if (!S_ISLNK(status.st_mode) || status.st_uid != 0) check_owner(status);
  } else if (if_absent == IfAbsent::create) {
    create_private(path);
  }
  descriptor_ = os::Descriptor(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                               "cannot open its directory");
  status = os::status_of(descriptor_.get());
  check_owner(status);
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    fail<PermissionDenied>(
        "other users can write to its directory (mode {:o}); run chmod 700 on it, "
        "or name a new directory inside it",
        status.st_mode & 07777U);
  }
}

fs::path Directory::file(const char* name) const { return os::path_of(descriptor_.get()) / name; }

bool Directory::has_socket() const {
  return ::faccessat(descriptor_.get(), socket_name, F_OK, 0) == 0 || errno != ENOENT;
}

bool Directory::try_lock() const {
  if (::flock(descriptor_.get(), LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK)
    fail_system("cannot lock its directory, which must be on a local file system");
  return false;
}

os::Descriptor Directory::duplicate() const {
  return {::fcntl(descriptor_.get(), F_DUPFD_CLOEXEC, 0), "cannot duplicate a descriptor"};
}

os::Descriptor Directory::open_claims() const {
  return os::reopen(os::open_file(file("claims"), O_RDWR | O_CREAT).get(), O_RDWR);
}

os::Descriptor Directory::try_claim(std::string_view name) const {
  os::Descriptor claims = open_claims();
  if (!os::try_lock_byte(claims.get(), byte_of(name), os::LockMode::exclusive)) claims.close();
  return claims;
}

bool Directory::is_claimed(std::string_view name) const {
  return os::is_byte_locked(open_claims().get(), byte_of(name));
}

}  // namespace keeper
}  // namespace tensorbus
