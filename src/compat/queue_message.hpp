// The words of a queue's messages: a status, the batch, one for each slot, and in a speculative
// message each slot's tokens. A slot's word is a mark, or else its count or its plain token.
#pragma once

#include <tensorbus/token_queue.hpp>

#include "channel/step_source.hpp"
#include "compat/system_v.hpp"

namespace tensorbus::fastdeploy {

[[nodiscard]] StepLimits limits_of(QueueFormat format);

/// The source's tensors are on the host, and within the format's limits.
[[nodiscard]] system_v::Words encode_step(QueueFormat format, std::int32_t message_id,
                                          const kernels::tb_step_source& source);
[[nodiscard]] system_v::Words encode_states(QueueFormat format, std::int32_t message_id,
                                            std::span<const SlotState> states);

[[nodiscard]] QueueStep decode_step(QueueFormat format, std::span<const std::int32_t> words);

}  // namespace tensorbus::fastdeploy
