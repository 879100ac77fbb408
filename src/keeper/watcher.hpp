#pragma once

#include <filesystem>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "keeper/connection.hpp"
#include "sync/liveness.hpp"

namespace tensorbus::keeper {

/// All that it takes to give a version back to a keeper.
struct Holding {
  Entry entry;
  os::Descriptors descriptors;
  /// A publisher's, kept for as long as the version is current.
  std::shared_ptr<const void> attachment{};
};

/// A session's background thread. It holds the session's heartbeat, offers every holding to each
/// new keeper, and drops publications once they are retired. It runs until its handle has gone and
/// none of its publications is current. The process lock guards what both sides touch.
class Watcher : Immovable {
 public:
  [[nodiscard]] static std::shared_ptr<Watcher> start(const std::filesystem::path& directory,
                                                      const Hello& hello);
  Watcher(std::filesystem::path directory, const Hello& hello);

  [[nodiscard]] const os::SharedDescriptor& liveness() const noexcept {
    return heartbeat_.descriptor();
  }

  /// For as long as the reader keeps the holding.
  void add_reading(const std::shared_ptr<const Holding>& holding);
  /// Until the version is retired.
  void add_publication(std::shared_ptr<const Holding> holding);
  void drop_publication(std::uint64_t id);
  /// Tells peers that the session has closed, and drops the publications that do not persist.
  void close();
  /// Has the keeper look for names that have ended, without waiting for it.
  void ask_for_sweep();

 private:
  using Holdings = std::vector<std::weak_ptr<const Holding>>;

  void run(std::promise<void> started) noexcept;
  void step();
  void connect();
  void talk(Connection& connection);
  [[nodiscard]] Holdings all_holdings();
  [[nodiscard]] bool finished() const;
  void wake() const noexcept;
  void sleep(int milliseconds) const noexcept;

  std::filesystem::path directory_;
  Hello hello_;
  sync::Heartbeat heartbeat_;
  os::Descriptor wakeups_;
  std::optional<Connection> connection_;  // only the thread touches this

  Holdings readings_;
  std::map<std::uint64_t, std::shared_ptr<const Holding>> publications_;
  /// Not yet offered to this keeper, which may be newer than the one that they came from.
  Holdings unoffered_;
  bool closing_ = false;
  bool has_handle_ = true;
};

}  // namespace tensorbus::keeper
