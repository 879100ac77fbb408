// Failures that a test has asked for.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "common/system.hpp"

namespace tensorbus::plugin::sim {

struct PlannedFailures {
  struct Plan {
    std::int32_t skip;
    tb_status status;
  };

  std::mutex mutex;
  std::map<std::string, Plan, std::less<>> by_entry;
};

inline void plan_failure(const char* entry, std::int32_t skip, tb_status status) {
  auto& planned = process_state<PlannedFailures>();
  const std::scoped_lock lock(planned.mutex);
  planned.by_entry.erase(entry);
  if (status != TB_OK) planned.by_entry[entry] = {.skip = skip, .status = status};
}

inline void fail_if_planned(std::string_view entry) {
  auto& planned = process_state<PlannedFailures>();
  const std::scoped_lock lock(planned.mutex);
  const auto plan = planned.by_entry.find(entry);
  if (plan == planned.by_entry.end() || plan->second.skip-- > 0) return;
  const tb_status status = plan->second.status;
  planned.by_entry.erase(plan);
  throw Failure(status, "injected failure of " + std::string(entry));
}

}  // namespace tensorbus::plugin::sim
