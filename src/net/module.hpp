#pragma once

#include "base/error.hpp"
#include "plugins/ucx/module.hpp"

namespace tensorbus::net {

/// Loads it on first use. Throws Unsupported, with the remedy, if it was not built or cannot load.
[[nodiscard]] ucx::Module& ucx_module();

/// What each end takes of a message, to find damage.
[[nodiscard]] inline std::uint64_t checksum_of(std::span<const std::byte> bytes) {
  return ucx_module().checksum(bytes, 0);
}

/// Runs a body that calls the module, whose failures become errors of that kind.
template <class Kind, class Body>
decltype(auto) translating(Body body) {
  try {
    return body();
  } catch (const Error&) {
    throw;
  } catch (const std::runtime_error& error) {
    throw Kind(error.what());
  }
}

}  // namespace tensorbus::net
