#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/immovable.hpp"
#include "device/backend.hpp"

namespace tensorbus::resharding {

/// Allocates a team's results, and keeps some host memory of those that were dropped for the next:
/// making a page can take as long as filling it. A result may outlive it.
class ResultMemory : Immovable {
 public:
  ResultMemory();

  [[nodiscard]] std::shared_ptr<std::byte> allocate(Backend& backend, std::int64_t bytes);

 private:
  class Shelf;

  std::shared_ptr<Shelf> shelf_;
};

}  // namespace tensorbus::resharding
