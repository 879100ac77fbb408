#include "device/module_cache.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "base/codec.hpp"
#include "base/limits.hpp"
#include "base/settings.hpp"
#include "os/file.hpp"

namespace tensorbus {
namespace {

namespace fs = std::filesystem;

// A file is the fingerprint of the rest, the key, and then what was compiled. The extension is the
// format's version, so releases that share a folder leave each other's entries unread.
constexpr const char* extension = ".module1";
constexpr std::uintmax_t most_bytes = 1024 * mebibyte;

fs::path folder_setting() {
  if (const auto folder = setting("TENSORBUS_CACHE_DIR")) return *folder;
  if (const auto folder = setting("XDG_CACHE_HOME")) return fs::path(*folder) / "tensorbus";
  if (const auto home = setting("HOME")) return fs::path(*home) / ".cache" / "tensorbus";
  fail<NotFound>("there is no home folder; set TENSORBUS_CACHE_DIR");
}

/// An entry is code that this process will run.
void check_private(const struct stat& status, const fs::path& path) {
  const bool ours = status.st_uid == ::geteuid() || status.st_uid == 0;
  if (ours && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0) return;
  fail<PermissionDenied>("another user can write {}", quote_path(path));
}

fs::path trusted_folder() {
  fs::path folder = fs::absolute(folder_setting() / "").parent_path();
  if (!fs::exists(folder)) {
    fs::create_directories(folder.parent_path());
    ::mkdir(folder.c_str(), S_IRWXU);
  }
  check_private(os::status_of(os::open_file(folder, O_RDONLY | O_DIRECTORY).get()), folder);
  return folder;
}

void evict_oldest(const fs::path& folder) {
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() != extension) continue;
    std::error_code gone;
    const std::uintmax_t bytes = entry.file_size(gone);
    if (!gone) entries.emplace_back(entry.last_write_time(gone), bytes, entry.path());
  }
  std::ranges::sort(entries, std::greater{});
  std::uintmax_t total = 0;
  for (const auto& [time, bytes, path] : entries) {
    total += bytes;
    if (total > most_bytes) ::unlink(path.c_str());
  }
}

std::string read_checked(const fs::path& path) {
  const os::Descriptor file = os::open_file(path, O_RDONLY | O_NONBLOCK);
  const struct stat status = os::status_of(file.get());
  check_private(status, path);
  if (std::cmp_greater(status.st_size, most_bytes)) fail<Corrupt>("it is too long");
  std::string bytes = os::read_text_at(file.get(), 0, status.st_size);
  const auto expected = decode<std::uint64_t>(bytes);
  if (fingerprint(bytes.erase(0, sizeof expected)) != expected) fail<Corrupt>("it is damaged");
  return bytes;
}

}  // namespace

CacheEntry::CacheEntry(std::string key) : key_(std::move(key)) {
  try {
    path_ = trusted_folder() / text("{:016x}{}", fingerprint(key_), extension);
  } catch (const std::runtime_error& error) {
    log(text("modules are not cached: {}", error.what()));
  }
}

std::optional<Compiled> CacheEntry::read() const try {
  if (path_.empty() || !fs::exists(path_)) return std::nullopt;
  const std::string bytes = read_checked(path_);
  Decoder decoder(bytes);
  if (decoder.next<std::string>() != key_) return std::nullopt;
  return decoder.next<Compiled>();
} catch (const std::runtime_error& error) {
  log(text("the cached module {} is rebuilt: {}", quote_path(path_), error.what()));
  return std::nullopt;
}

void CacheEntry::write(const Compiled& compiled) const try {
  if (path_.empty()) return;
  const std::string contents = encode(key_) + encode(compiled);
  os::AtomicFile file(path_, S_IRUSR | S_IWUSR);
  os::write_at(file.get(), 0, encode(fingerprint(contents)) + contents);
  file.commit();
  evict_oldest(path_.parent_path());
} catch (const std::runtime_error& error) {
  log(text("a module is not cached: {}", error.what()));
}

}  // namespace tensorbus
