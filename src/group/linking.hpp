#pragma once

#include <map>
#include <string>
#include <vector>

#include "group/bridge.hpp"
#include "group/registrar.hpp"
#include "group/world.hpp"

namespace tensorbus::group {

/// What each end of a link first says.
struct Caller {
  static constexpr keeper::Kind kind{86};
  std::uint64_t team = 0;
  std::int32_t rank = 0;

  static auto fields(auto& self) { return std::tie(self.team, self.rank); }
};

/// How often a joining rank looks whether those that it waits for are still there.
inline constexpr Duration look_period = std::chrono::milliseconds(100);

/// For a rank that is on the roll.
[[noreturn]] void fail_gone(int rank);

/// Links a rank to every rank on another host. It calls those below it, in order, and then waits
/// for those above. So none waits in a ring.
class Linking {
 public:
  Linking(World& world, const Roll& roll, Deadline deadline) noexcept
      : world_(world), roll_(roll), deadline_(deadline) {}

  void call_lower(const std::string& secret);
  void await_higher(net::Gate& gate);
  /// Takes one connection, whose other end has proved that it knows the secret.
  void link(os::Descriptor socket);
  /// Gives the world all the links.
  void build_bridge();

 private:
  [[nodiscard]] os::Descriptor call(int rank, const std::string& secret) const;
  void check_there(int rank) const;
  [[nodiscard]] std::vector<int> owners_of_lifelines(int other) const;
  [[nodiscard]] bool is_linked(int rank);

  World& world_;
  const Roll& roll_;
  Deadline deadline_;
  std::shared_ptr<net::Port> port_;
  Bridge::Wires wires_;
  /// By the other rank.
  std::map<int, std::vector<int>> lifelines_to_come_;
};

}  // namespace tensorbus::group
