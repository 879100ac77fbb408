#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <tuple>

namespace tensorbus {

/// What a compiler gives.
struct Compiled {
  std::string image;
  std::string log;

  static auto fields(auto& self) { return std::tie(self.image, self.log); }
};

/// One key's place in the cache on disk. An entry holds its whole key, so a collision of names is a
/// miss, and appears whole or not at all, so processes need no lock. Trouble is logged, not thrown.
class CacheEntry {
 public:
  explicit CacheEntry(std::string key);

  [[nodiscard]] std::optional<Compiled> read() const;
  void write(const Compiled& compiled) const;

 private:
  std::string key_;
  /// Empty if there is no folder to trust.
  std::filesystem::path path_;
};

}  // namespace tensorbus
