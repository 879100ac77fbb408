#include "keeper/ledger.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>

#include "base/codec.hpp"
#include "base/limits.hpp"
#include "os/byte_lock.hpp"
#include "os/file.hpp"
#include "os/mapping.hpp"

namespace tensorbus::keeper {
namespace {

// The file's layout. Each field is 64 bits.
constexpr std::int64_t version_at = 0;
constexpr std::int64_t spent_at = 8;
constexpr std::int64_t version_id_at = 16;
constexpr std::int64_t retired_at = 24;
constexpr std::int64_t readers_at = 32;  // sessions, up to the first zero
constexpr std::int64_t manifest_at = readers_at + 8 * std::int64_t{limits::counted_readers};

constexpr std::int64_t publisher_byte = 0;
constexpr std::int64_t first_reader_byte = 1;

}  // namespace

Ledger Ledger::create() {
  return Ledger(os::share(os::create_memory_file("tensorbus-ledger", manifest_at)));
}

Ledger::Ledger(os::SharedDescriptor file) : file_(std::move(file)) {
  os::check_mappable(file_->get(), manifest_at);
}

Ledger Ledger::reopen() const { return Ledger(os::share(os::reopen(file_->get(), O_RDWR))); }

void Ledger::write_manifest(std::string_view manifest) const {
  if (manifest.size() > limits::manifest_bytes) {
    fail<InvalidArgument>("its names, shapes and metadata take {}, and the limit is {}",
                          show_bytes(manifest.size()), show_bytes(limits::manifest_bytes));
  }
  os::write_at(file_->get(), manifest_at, manifest);
}

std::string Ledger::manifest() const {
  const std::int64_t bytes = os::size_of(file_->get()) - manifest_at;
  if (bytes > std::int64_t{limits::manifest_bytes})
    fail<Corrupt>("its manifest has {} bytes", bytes);
  return os::read_text_at(file_->get(), manifest_at, bytes);
}

void Ledger::set_version(std::uint64_t version) const {
  os::write_at(file_->get(), version_at, encode(version));
}

std::uint64_t Ledger::word_at(std::int64_t offset) const {
  return decode<std::uint64_t>(os::read_text_at(file_->get(), offset, 8));
}

std::uint64_t Ledger::version() const { return word_at(version_at); }

void Ledger::set_version_id(std::uint64_t id) const {
  os::write_at(file_->get(), version_id_at, encode(id));
}

std::uint64_t Ledger::version_id() const { return word_at(version_id_at); }

void Ledger::retire() const {
  if (version() == 0) set_version(withdrawn);
  os::write_at(file_->get(), retired_at, encode(std::uint64_t{1}));
}

bool Ledger::retired() const { return word_at(retired_at) != 0; }

void Ledger::mark_spent() const {
  os::write_at(reopen().file_->get(), spent_at, encode(std::uint64_t{1}));
}

bool Ledger::spent() const { return word_at(spent_at) != 0; }

void Ledger::add_reader(std::uint64_t session) const {
  const os::Mapping mapping(reopen().file_->get(), manifest_at, PROT_READ | PROT_WRITE);
  auto* words = static_cast<std::uint64_t*>(mapping.address());
  for (std::uint64_t& slot : std::span(words + readers_at / 8, limits::counted_readers)) {
    std::uint64_t found = 0;
    if (std::atomic_ref(slot).compare_exchange_strong(found, session) || found == session) return;
  }
}

std::uint32_t Ledger::reader_count() const {
  std::vector<std::uint64_t> slots(limits::counted_readers);
  os::read_at(file_->get(), readers_at, std::as_writable_bytes(std::span(slots)));
  return static_cast<std::uint32_t>(std::ranges::find(slots, 0U) - slots.begin());
}

os::SharedDescriptor Ledger::pin(std::int64_t byte) const {
  os::Descriptor pinned = os::reopen(file_->get(), O_RDONLY);
  if (!os::try_lock_byte(pinned.get(), byte, os::LockMode::shared)) {
    fail<Corrupt>("another process has locked its ledger");
  }
  return os::share(std::move(pinned));
}

os::SharedDescriptor Ledger::pin_for_reader(std::int32_t pid) const {
  return pin(first_reader_byte + std::max(pid, 0));
}

os::SharedDescriptor Ledger::pin_for_publisher() const { return pin(publisher_byte); }

bool Ledger::pinned() const { return os::any_byte_locked(file_->get()); }

bool Ledger::pinned_by_readers() const {
  return os::any_byte_locked(file_->get(), first_reader_byte);
}

std::vector<std::int32_t> Ledger::reader_pids() const {
  std::vector<std::int32_t> pids;
  for (const std::int64_t byte : os::locked_bytes(file_->get(), first_reader_byte)) {
    pids.push_back(static_cast<std::int32_t>(byte - first_reader_byte));
  }
  return pids;
}

}  // namespace tensorbus::keeper
