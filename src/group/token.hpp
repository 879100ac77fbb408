#pragma once

#include <array>
#include <cstdint>
#include <tensorbus/group.hpp>
#include <tuple>

#include "net/address.hpp"
#include "net/module.hpp"

namespace tensorbus::group {

/// The start of a UniqueId. The rest is zeros, which a later format may use.
struct Token {
  std::array<char, 4> magic{'t', 'b', 'i', 'd'};
  std::uint32_t format = 1;
  std::array<std::uint64_t, 2> random{};
  /// With no host here, the ranks share a bus.
  net::Address registrar{};
  ucx::Digest secret{};

  static auto fields(auto& self) {
    return std::tie(self.magic, self.format, self.random, self.registrar, self.secret);
  }
};

[[nodiscard]] Token read_token(const UniqueId& id);

}  // namespace tensorbus::group
