#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <list>
#include <memory>

#include "keeper/connection.hpp"
#include "keeper/ledger.hpp"
#include "keeper/watcher.hpp"
#include "os/fork.hpp"

namespace tensorbus::keeper {

/// One session's requests. Each call has a connection to itself, so one thread's wait holds up no
/// other. A call that finds the keeper gone starts another and asks again.
class Client : Immovable {
 public:
  Client(std::filesystem::path directory, Duration connect_timeout);

  [[nodiscard]] const std::filesystem::path& directory() const noexcept { return directory_; }
  [[nodiscard]] const std::shared_ptr<Watcher>& watcher() const noexcept { return watcher_; }

  [[nodiscard]] std::uint64_t session() const noexcept { return hello_.session; }

  /// Throws Closed after close(), or in a forked child.
  void check_open() const;
  void close();

  /// Fills in what the entry says of itself and its publisher. `descriptors` are the ledger and
  /// then the memory.
  [[nodiscard]] std::uint64_t commit(Entry entry, os::Descriptors descriptors,
                                     std::shared_ptr<const void> attachment);

  struct Found {
    Status status;
    /// The first part's come first.
    os::Descriptors descriptors;
    bool has_memory = true;

    [[nodiscard]] std::vector<Holding> parts() const;
  };

  /// With no deadline it does not wait.
  [[nodiscard]] Found open(Open request, std::optional<Deadline> deadline);
  [[nodiscard]] Listed list();
  /// Fills in the request's id.
  void remove(Remove request, Deadline deadline);
  /// Discards this session's waiting parts of the name, of which `last` is the newest. Its ledger
  /// then says whether it had joined a version first.
  void withdraw(const std::string& name, const Ledger& last);

 private:
  [[nodiscard]] Frame call(const std::function<Frame()>& request, Deadline wait);
  [[nodiscard]] Frame call(const Frame& request);
  [[nodiscard]] Connection connect();
  [[nodiscard]] Connection borrow();
  void give_back(Connection connection);

  std::filesystem::path directory_;
  Duration connect_timeout_;
  Hello hello_;
  os::Birthplace birthplace_;
  std::shared_ptr<Watcher> watcher_;
  std::list<Connection> idle_;  // guarded by the process lock
  std::atomic<std::uint64_t> commits_{0};
  std::atomic<bool> closed_{false};
};

}  // namespace tensorbus::keeper
