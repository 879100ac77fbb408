#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "snapshot/read_plan.hpp"

namespace tensorbus {

/// What a Bus has worked out in reading, for versions to come. It holds none of their memory.
class ReadCache : Immovable {
 public:
  [[nodiscard]] std::shared_ptr<const Index> index(const std::string& name,
                                                   std::span<const Manifest> parts);
  /// Its sources are relative to the segments, in their order.
  [[nodiscard]] std::shared_ptr<ReadPlan> plan(const ReadPlan::Question& question);
  void clear();

 private:
  struct Named {
    std::string name;
    std::shared_ptr<const Index> index;
  };

  // The last that was used comes first. The process lock guards both.
  std::vector<std::shared_ptr<const Named>> indexes_;
  std::vector<std::shared_ptr<ReadPlan>> plans_;
};

}  // namespace tensorbus
