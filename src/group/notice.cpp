#include "group/notice.hpp"

#include <fcntl.h>

#include <algorithm>
#include <map>

#include "base/codec.hpp"
#include "base/settings.hpp"
#include "os/byte_lock.hpp"
#include "os/file.hpp"
#include "os/fork.hpp"

namespace tensorbus::group {
namespace {

/// A rank locks the byte of its slot's number, writes the slot, and then locks that byte plus this.
constexpr std::int64_t written = std::int64_t{1} << 32U;
/// A read that meets a write is tried again.
constexpr int most_reads = 3;

os::Descriptor open_notices(const keeper::Directory& directory) {
  return os::open_file(directory.file("groups"), O_RDWR | O_CREAT);
}

std::optional<Notice::Contents> read_slot(int file, std::int64_t slot) try {
  const std::string bytes = os::read_text_at(file, slot * Notice::slot_bytes, Notice::slot_bytes);
  Decoder decoder(bytes);
  const auto record = decoder.next<std::string>();
  if (decoder.next<std::uint64_t>() != fingerprint(record) ||
      decode<std::uint32_t>(record) != Notice::Contents::current_format) {
    return std::nullopt;
  }
  return decode<Notice::Contents>(record);
} catch (const Corrupt&) {
  return std::nullopt;
}

}  // namespace

void Notice::post(const keeper::Directory& directory) noexcept try {
  os::Descriptor file = os::reopen(open_notices(directory).get(), O_RDWR);
  std::int64_t slot = contents_.rank;
  while (!os::try_lock_byte(file.get(), slot, os::LockMode::exclusive)) {
    if (++slot == written) return;
  }
  const os::ProcessLock lock;
  file_ = std::move(file);
  slot_ = slot;
  write();
  std::ignore = os::try_lock_byte(file_.get(), written + slot_, os::LockMode::exclusive);
} catch (const std::exception& error) {
  log(text("the group will not be listed: {}", error.what()));
}

void Notice::write() const noexcept try {
  if (!file_) return;
  const std::string record = encode(contents_);
  std::string bytes = encode(record) + encode(fingerprint(record));
  bytes.resize(slot_bytes);
  os::write_at(file_.get(), slot_ * slot_bytes, bytes);
} catch (const std::exception& error) {
  log(text("the group's listing is out of date: {}", error.what()));
}

void Notice::take_down() noexcept {
  const os::ProcessLock lock;
  file_.close();
}

void Notice::mark_failed() noexcept {
  const os::ProcessLock lock;
  if (!std::exchange(contents_.failed, true)) write();
}

std::shared_ptr<const void> Notice::count(const std::string& device, std::int64_t bytes) {
  const auto add = [self = shared_from_this(), device](std::int64_t more) {
    const os::ProcessLock lock;
    DeviceBytes& memory = self->contents_.memory;
    memory[device] += static_cast<std::uint64_t>(more);
    if (memory[device] == 0) memory.erase(device);
    self->write();
  };
  add(bytes);
  return {this, [add, bytes](const void*) { add(-bytes); }};
}

std::vector<GroupUsage> list_groups(const keeper::Directory& directory) {
  const os::Descriptor file = open_notices(directory);
  std::map<std::pair<std::string, std::uint64_t>, GroupUsage> groups;
  for (const std::int64_t byte : os::locked_bytes(file.get(), written)) {
    if (byte >= 2 * written) break;
    std::optional<Notice::Contents> notice;
    for (int read = 0; read < most_reads && !notice; ++read) {
      notice = read_slot(file.get(), byte - written);
    }
    if (!notice) continue;
    const auto& [format, name, id, rank, size, pid, failed, memory] = *notice;
    GroupUsage& group = groups.try_emplace({name, id}, GroupUsage{name, id, size}).first->second;
    group.failed |= failed;
    group.ranks.push_back({rank, pid, memory});
  }
  std::vector<GroupUsage> listed;
  listed.reserve(groups.size());
  for (auto& [key, group] : groups) {
    std::ranges::sort(group.ranks, {}, &RankUsage::rank);
    listed.push_back(std::move(group));
  }
  return listed;
}

}  // namespace tensorbus::group
