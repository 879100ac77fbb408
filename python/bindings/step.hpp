#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <tensorbus/tokens.hpp>
#include <vector>

namespace tensorbus::python {

/// What Python gets of a Step. Its arrays share it, and keep no room in the ring.
struct StepCopy {
  struct Arrays {
    std::vector<std::int32_t> counts, tokens, top_tokens;
    std::vector<float> top_logprobs;
    std::optional<std::vector<std::int64_t>> request_ids;
    std::optional<std::vector<SlotState>> states;
    /// The index of each slot's first token, and then the total. Empty until it is needed.
    std::vector<std::size_t> starts;
  };

  explicit StepCopy(const Step& step);

  std::uint64_t sequence;
  std::uint64_t dropped;
  bool stop;
  std::size_t top_k;
  std::shared_ptr<Arrays> arrays;
};

}  // namespace tensorbus::python
