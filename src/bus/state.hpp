#pragma once

#include <filesystem>
#include <memory>
#include <tensorbus/bus.hpp>
#include <vector>

#include "os/fork.hpp"
#include "snapshot/publisher.hpp"

namespace tensorbus {
class ReadCache;
}

namespace tensorbus::detail {

/// The inside of a Bus: a session, and in a forked child a new one.
class BusState : Immovable {
 public:
  BusState(const std::filesystem::path& directory, Duration connect_timeout);

  [[nodiscard]] const std::filesystem::path& directory() const noexcept { return directory_; }
  /// Throws Closed after close().
  [[nodiscard]] std::shared_ptr<Publisher> session();
  [[nodiscard]] const std::shared_ptr<ReadCache>& read_cache() const noexcept { return cache_; }
  /// Adds a writer to those that close() closes.
  void close_later(const std::shared_ptr<Sender>& writer);
  void close();

 private:
  std::filesystem::path directory_;
  Duration connect_timeout_;
  std::shared_ptr<ReadCache> cache_;
  // The process lock guards the rest.
  os::Birthplace birthplace_;
  /// Null once closed.
  std::shared_ptr<Publisher> session_;
  std::vector<std::weak_ptr<Sender>> writers_;
};

}  // namespace tensorbus::detail
