#pragma once

#include <memory>
#include <string>
#include <tensorbus/remote.hpp>
#include <vector>

#include "os/fork.hpp"
#include "remote/wire.hpp"
#include "snapshot/read_cache.hpp"

namespace tensorbus::detail {

/// The inside of a RemoteBus. It keeps idle connections, because one takes milliseconds to make.
class Dialer : Immovable {
 public:
  Dialer(const std::vector<std::string>& addresses, const RemoteOptions& options);

  [[nodiscard]] std::size_t host_count() const noexcept { return addresses_.size(); }
  [[nodiscard]] std::string address(std::size_t host) const { return addresses_[host].show(); }
  [[nodiscard]] ReadCache& cache() noexcept { return cache_; }
  /// What it counts as among a version's readers. A forked child has another.
  [[nodiscard]] std::uint64_t session();

  /// A forked child never destroys it.
  [[nodiscard]] std::shared_ptr<remote::Wire> borrow(std::size_t host);
  /// Has the host let go of what it holds, and keeps the connection if it is sound.
  void give_back(std::size_t host, std::shared_ptr<remote::Wire> wire) noexcept;

  /// Runs the body, and names the host before any error.
  template <class Body>
  decltype(auto) at(std::size_t host, Body&& body) const try {
    return std::forward<Body>(body)();
  } catch (const Error& error) {
    fail_as(error.kind(), text("{}: {}", address(host), error.what()));
  }

 private:
  /// Takes the process lock.
  void forget_parent();
  [[nodiscard]] std::shared_ptr<remote::Wire> take_idle(std::size_t host);

  std::vector<net::Address> addresses_;
  std::string secret_;
  Duration patience_;
  ReadCache cache_;
  // The process lock guards the rest.
  os::Birthplace birthplace_;
  std::uint64_t session_;
  std::vector<std::vector<std::shared_ptr<remote::Wire>>> idle_;
};

}  // namespace tensorbus::detail
