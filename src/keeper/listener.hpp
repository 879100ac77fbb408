#pragma once

#include <utility>

#include "keeper/directory.hpp"

namespace tensorbus::keeper {

/// The keeper's hold on a bus's directory: its lock and its socket.
class Listener {
 public:
  explicit Listener(Directory locked) noexcept : directory_(std::move(locked)) {}

  [[nodiscard]] const Directory& directory() const noexcept { return directory_; }

  /// Writes keeper.pid first.
  void listen();
  [[nodiscard]] int socket() const noexcept { return socket_.get(); }
  /// Closed if nobody is waiting. It turns away other users, and whoever it has no room for.
  [[nodiscard]] os::Descriptor accept();

  /// Readable when a file has left the directory.
  [[nodiscard]] int deletions() const noexcept { return deletions_.get(); }
  /// Whether someone has deleted the socket, so that no client could reach this keeper again.
  [[nodiscard]] bool abandoned() const;
  /// Tells holders not to start another keeper.
  void remove_socket() const noexcept;

 private:
  Directory directory_;
  os::Descriptor socket_;
  os::Descriptor deletions_;
  os::Descriptor reserve_;
};

}  // namespace tensorbus::keeper
