#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <tuple>

#include "os/descriptor.hpp"

namespace tensorbus::keeper {

/// The values are stored, so they never change.
enum class Fate : std::uint8_t {
  current = 0,
  /// It was current when a keeper died, and nobody has brought it back yet.
  lost = 1,
  removed = 2,
  publisher_closed = 3,
  publisher_ended = 4,
  bus_stopped = 5,
  read_to_end = 6,
};

/// The newest thing that happened to a name.
struct History {
  std::uint64_t version = 0;
  /// The version's id, or for `removed` the request's.
  std::uint64_t id = 0;
  Fate fate = Fate::current;
  std::int32_t publisher_pid = 0;
  /// Orders all records, so that the oldest can be forgotten.
  std::uint64_t sequence = 0;

  [[nodiscard]] bool may_return() const noexcept {
    return fate == Fate::current || fate == Fate::lost;
  }

  static auto fields(auto& self) {
    return std::tie(self.version, self.id, self.fate, self.publisher_pid, self.sequence);
  }
};

/// Every name's history, in a file that outlives the keeper. A record is written before anyone is
/// told of it. Nothing is synced: the memory that it speaks of does not survive the machine either.
class Journal {
 public:
  using Names = std::map<std::string, History, std::less<>>;

  /// Reads what is there, up to any record that a kill cut short.
  explicit Journal(std::filesystem::path path);

  [[nodiscard]] const Names& names() const noexcept { return names_; }
  [[nodiscard]] const History* find(std::string_view name) const;
  [[nodiscard]] std::uint64_t next_version(std::string_view name) const;

  /// If it throws, nothing has changed.
  void record(const std::string& name, History history);

 private:
  void read();
  void forget_oldest();
  void rewrite();

  std::filesystem::path path_;
  os::Descriptor file_;
  std::int64_t end_ = 0;
  /// Before the next rewrite. It starts above the number of names, so rewriting costs each little.
  std::size_t records_left_ = 0;
  std::uint64_t sequence_ = 0;
  /// No forgotten name got beyond this version, so new names start above it.
  std::uint64_t floor_ = 0;
  Names names_;
};

}  // namespace tensorbus::keeper
