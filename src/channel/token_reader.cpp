#include <algorithm>
#include <cstring>
#include <tensorbus/tokens.hpp>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "channel/receiver.hpp"

namespace tensorbus {

/// The inside of a Step.
struct detail::ReceivedStep {
  void read();
  /// Gives the sum of the counts.
  std::uint64_t find_starts(std::span<const std::uint32_t> counts);

  template <class T>
  [[nodiscard]] std::span<const T> part(std::uint64_t offset, std::size_t count) const {
    return {reinterpret_cast<const T*>(delivery.payload().data() + offset), count};
  }

  /// The values of one slot's tokens, or of all.
  template <class T>
  [[nodiscard]] std::span<const T> by_token(std::uint64_t offset, std::size_t depth,
                                            std::optional<std::size_t> slot) const {
    const auto all = part<T>(offset, header.tokens * depth);
    if (!slot) return all;
    if (*slot >= header.batch) {
      fail<InvalidArgument>("there is no slot {} in a batch of {}", *slot, header.batch);
    }
    if (!starts) return all.subspan(*slot * even_count * depth, even_count * depth);
    return all.subspan(starts[*slot] * depth, (starts[*slot + 1] - starts[*slot]) * depth);
  }

  Delivery delivery;
  kernels::tb_step_header header{};
  kernels::tb_step_layout at{};
  /// Every slot's count, if all have the same, as in plain decoding.
  std::size_t even_count = 0;
  /// Otherwise a checked copy: the index of each slot's first token, and then the total.
  std::unique_ptr<std::uint32_t[]> starts;
};

using detail::ReceivedStep;

void ReceivedStep::read() {
  const std::span<const std::byte> payload = delivery.payload();
  const auto check = [this](bool sound) {
    if (!sound) fail<Corrupt>("step {} is damaged", delivery.header.sequence);
  };
  check(payload.size() >= sizeof header);
  std::memcpy(&header, payload.data(), sizeof header);
  check(header.batch <= limits::step_batch &&
        std::uint64_t{header.tokens} * header.top_k <= payload.size());
  at = kernels::tb_lay_out_step(header);
  check(at.bytes == payload.size());
  check(find_starts(part<std::uint32_t>(at.counts, header.batch)) == header.tokens);
}

std::uint64_t ReceivedStep::find_starts(std::span<const std::uint32_t> counts) {
  if (counts.empty()) return 0;
  if (std::memcmp(counts.data(), counts.data() + 1, counts.size_bytes() - sizeof counts[0]) == 0) {
    even_count = counts.front();
    return even_count * counts.size();
  }
  starts = std::make_unique_for_overwrite<std::uint32_t[]>(counts.size() + 1);
  std::uint32_t* start = starts.get();
  std::uint64_t total = 0;
  for (const std::uint32_t count : counts) {
    *start++ = static_cast<std::uint32_t>(total);
    total += count;
  }
  *start = header.tokens;
  return total;
}

std::uint64_t Step::sequence() const noexcept { return step_->delivery.header.sequence; }
std::uint64_t Step::dropped() const noexcept { return step_->delivery.header.dropped; }
bool Step::stop() const noexcept { return (step_->header.flags & TB_STEP_STOP) != 0; }
std::size_t Step::top_k() const noexcept { return step_->header.top_k; }

std::span<const std::int32_t> Step::counts() const {
  return step_->part<std::int32_t>(step_->at.counts, step_->header.batch);
}

std::span<const std::int32_t> Step::tokens(std::optional<std::size_t> slot) const {
  return step_->by_token<std::int32_t>(step_->at.tokens, 1, slot);
}

std::optional<std::span<const std::int64_t>> Step::request_ids() const {
  if ((step_->header.flags & TB_STEP_HAS_IDS) == 0) return std::nullopt;
  return step_->part<std::int64_t>(step_->at.ids, step_->header.batch);
}

std::optional<std::span<const SlotState>> Step::states() const {
  if ((step_->header.flags & TB_STEP_HAS_STATES) == 0) return std::nullopt;
  const auto states = step_->part<SlotState>(step_->at.states, step_->header.batch);
  if (std::ranges::any_of(states, [](SlotState state) { return state > SlotState::preempted; })) {
    fail<Corrupt>("the states of step {} are damaged", sequence());
  }
  return states;
}

std::span<const std::int32_t> Step::top_tokens(std::optional<std::size_t> slot) const {
  return step_->by_token<std::int32_t>(step_->at.top_tokens, top_k(), slot);
}

std::span<const float> Step::top_logprobs(std::optional<std::size_t> slot) const {
  return step_->by_token<float>(step_->at.top_logprobs, top_k(), slot);
}

Step TokenReader::receive(Duration timeout) const {
  return in_context("receive from", receiver_->name(), [&] {
    auto step = std::make_shared<ReceivedStep>();
    if (!receiver_->receive(step->delivery, timeout)) receiver_->fail_timed_out();
    step->read();
    return Step(std::move(step));
  });
}

std::optional<Step> TokenReader::try_receive() const {
  return in_context("receive from", receiver_->name(), [&]() -> std::optional<Step> {
    auto step = std::make_shared<ReceivedStep>();
    if (!receiver_->receive(step->delivery, Duration::zero())) return std::nullopt;
    step->read();
    return Step(std::move(step));
  });
}

int TokenReader::descriptor() const { return receiver_->descriptor(); }
std::uint64_t TokenReader::dropped() const { return receiver_->dropped(); }
void TokenReader::close() const { receiver_->close(); }

}  // namespace tensorbus
