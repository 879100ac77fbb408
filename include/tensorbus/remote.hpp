// Snapshots and channels on other hosts. It needs a build with UCX, and else throws Unsupported.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tensorbus/api.hpp>
#include <tensorbus/bus.hpp>
#include <vector>

namespace tensorbus {

namespace detail {
class Dialer;
class Offered;
class Service;
}  // namespace detail

struct ServerOptions {
  /// If absent, $TENSORBUS_SECRET, else the contents of the file that $TENSORBUS_SECRET_FILE names.
  std::optional<std::string> secret{};
};

/// Lets those who know the secret read every name on a bus. It works on threads of its own, until
/// its last copy goes.
class TB_API Server {
 public:
  /// The address is "HOST:PORT". With port 0 the system chooses one.
  Server(const Bus& bus, std::string_view address, const ServerOptions& options = {});

  /// With the port that it has.
  [[nodiscard]] const std::string& address() const noexcept;
  /// Its clients get PeerDied.
  void close() const;

 private:
  std::shared_ptr<detail::Service> service_;
};

struct RemoteOptions {
  /// As in ServerOptions.
  std::optional<std::string> secret{};
  /// Covers connecting, and afterwards each silence of a host.
  Duration timeout = std::chrono::seconds(10);
};

/// The fields are those of OpenOptions.
struct RemoteOpenOptions {
  std::optional<std::uint64_t> newer_than{};
  Duration timeout = Duration::zero();
};

struct PullOptions {
  /// If absent, the one that it has on its own host.
  std::optional<std::string> name{};
  Device device{};
  bool persist = true;
  Progress progress{};
};

/// One version of a name on other hosts, which hold it until the last copy of this goes. If a
/// transfer fails or is interrupted, open the name again.
class TB_API RemoteSnapshot {
 public:
  [[nodiscard]] const std::string& name() const noexcept;
  /// As the first host numbers it.
  [[nodiscard]] std::uint64_t version() const noexcept;
  [[nodiscard]] std::optional<std::int64_t> step() const noexcept;
  [[nodiscard]] const Metadata& metadata() const noexcept;
  /// The global shape and the dtype of each tensor.
  [[nodiscard]] TensorSpecs specs() const;

  /// As Snapshot::read_into. Only the elements that the destinations hold are fetched. If a host is
  /// lost meanwhile, they are left partly written.
  void read_into(const Destinations& destinations, const CopyOptions& options = {}) const;
  void read_into(const Tensors& destinations, const CopyOptions& options = {}) const {
    read_into(Destinations(destinations), options);
  }
  void read_into(const ShardedTensors& destinations, const CopyOptions& options = {}) const {
    read_into(Destinations(destinations), options);
  }

  /// Makes a copy the name's next version on that bus, atomically, and returns its number there.
  std::uint64_t pull(const Bus& bus, const PullOptions& options = {}) const;

 private:
  friend class RemoteBus;
  explicit RemoteSnapshot(std::shared_ptr<detail::Offered> offered) noexcept
      : offered_(std::move(offered)) {}

  std::shared_ptr<detail::Offered> offered_;
};

/// The bus that a Server offers, or those of the several hosts that a trainer runs on. It is safe
/// to use from many threads, and connects again after a failure. A forked child cannot use it.
class TB_API RemoteBus {
 public:
  explicit RemoteBus(const std::vector<std::string>& addresses, const RemoteOptions& options = {});

  /// Of several hosts, it joins versions that have one step and one run.
  [[nodiscard]] RemoteSnapshot open(std::string_view name,
                                    const RemoteOpenOptions& options = {}) const;

  /// As those of Bus, for a channel on the first host. Losing that host ends it with PeerDied.
  [[nodiscard]] Reader reader(std::string_view name, const ReaderOptions& options = {}) const;
  [[nodiscard]] TokenReader token_reader(std::string_view name,
                                         const ReaderOptions& options = {}) const;

 private:
  std::shared_ptr<detail::Dialer> dialer_;
};

}  // namespace tensorbus
