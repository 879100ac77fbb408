// How ranks on several hosts find each other. One process listens, each rank tells it where it is,
// and once all have, it tells them all and stops listening.
#pragma once

#include <atomic>
#include <string>
#include <thread>
#include <vector>

#include "base/immovable.hpp"
#include "keeper/connection.hpp"
#include "net/gate.hpp"

namespace tensorbus::group {

struct Rendezvous {
  /// The registrar's.
  net::Address address;
  std::string secret;
  /// Tells apart launches that have those two in common.
  std::string job{};
};

struct Whereabouts {
  /// Ranks are on one host if both are the same.
  std::string machine;
  std::string bus;
  /// Where it waits for the ranks above it to call.
  net::Address gate;

  static auto fields(auto& self) { return std::tie(self.machine, self.bus, self.gate); }
};

struct Enrolment {
  static constexpr keeper::Kind kind{83};
  std::uint32_t format = 0;
  std::string job;
  std::int32_t rank = 0;
  std::int32_t size = 0;
  Whereabouts where{};

  static auto fields(auto& self) {
    return std::tie(self.format, self.job, self.rank, self.size, self.where);
  }
};

struct Roll {
  static constexpr keeper::Kind kind{84};
  /// The id of the whole group's team.
  std::uint64_t team = 0;
  std::vector<Whereabouts> ranks{};

  static auto fields(auto& self) { return std::tie(self.team, self.ranks); }
};

/// Asked by a rank whose time has run out. It is answered with a Failure.
using WhoIsMissing = keeper::Bare<keeper::Kind{85}>;

inline constexpr std::size_t largest_control_message = std::size_t{1} << 20U;

/// It works on a thread of its own.
class Registrar : Immovable {
 public:
  explicit Registrar(const Rendezvous& rendezvous);
  ~Registrar();

  [[nodiscard]] const net::Address& address() const noexcept { return address_; }
  /// Lets it go on until the group has formed, or nobody has been there for ten minutes.
  void detach() { thread_.detach(); }

 private:
  net::Address address_;
  std::shared_ptr<std::atomic<bool>> stopped_ = std::make_shared<std::atomic<bool>>(false);
  std::thread thread_;
};

/// Waits for all the ranks. If the time runs out, the error names those that have not come.
[[nodiscard]] Roll enrol(keeper::Connection& registrar, const Enrolment& own, Deadline deadline);

}  // namespace tensorbus::group
