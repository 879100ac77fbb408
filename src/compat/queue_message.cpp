#include "compat/queue_message.hpp"

#include <utility>

#include "base/error.hpp"

namespace tensorbus::fastdeploy {
namespace {

using kernels::tb_column_at;
using kernels::tb_step_source;
using system_v::Words;

constexpr std::size_t status_word = 0;
constexpr std::size_t batch_word = 1;
constexpr std::size_t first_slot_word = 2;

constexpr std::size_t speculative_slots = 256;
constexpr std::size_t speculative_width = 6;

constexpr std::int32_t nothing_mark = -1;
constexpr std::int32_t evicted_mark = -3;
constexpr std::int32_t preempted_mark = -9;

bool is_mark(std::int64_t word) {
  return word == nothing_mark || word == evicted_mark || word == preempted_mark;
}

constexpr std::size_t row_of(std::size_t slot) {
  return first_slot_word + speculative_slots + slot * speculative_width;
}

/// The length of a plain message, and of a reschedule message.
std::size_t short_length(QueueFormat format) {
  return first_slot_word + static_cast<std::size_t>(limits_of(format).batch);
}

std::size_t step_length(QueueFormat format) {
  return format == QueueFormat::speculative ? row_of(speculative_slots) : short_length(format);
}

std::int32_t mark_of(std::size_t slot, std::int64_t state) {
  if (state == static_cast<int>(SlotState::running)) return nothing_mark;
  if (state == static_cast<int>(SlotState::evicted)) return evicted_mark;
  if (state == static_cast<int>(SlotState::preempted)) return preempted_mark;
  fail<InvalidArgument>(
      "slot {} has the state {}, and a queue has only running, evicted and preempted; its reader "
      "learns of a finish from the last token",
      slot, state);
}

SlotState state_of(std::int32_t mark) {
  if (mark == evicted_mark) return SlotState::evicted;
  return mark == preempted_mark ? SlotState::preempted : SlotState::running;
}

/// How many tokens the slot has accepted, or a mark.
std::int32_t count_of(const tb_step_source& source, std::uint32_t slot) {
  const std::int64_t count =
      source.counts.address == 0 ? source.width : tb_column_at(&source.counts, slot, 0, 0);
  if (count > source.width || (count < 0 && !is_mark(count))) {
    fail<InvalidArgument>("slot {} has the count {}, and the tokens' width is {}", slot, count,
                          source.width);
  }
  const std::int32_t mark = source.states.address == 0
                                ? nothing_mark
                                : mark_of(slot, tb_column_at(&source.states, slot, 0, 0));
  if (mark == nothing_mark) return static_cast<std::int32_t>(count);
  if (count > 0) {
    fail<InvalidArgument>(
        "slot {} has tokens and is evicted or preempted, and a message holds only one of these; "
        "send the tokens first",
        slot);
  }
  return mark;
}

std::int32_t token_of(const tb_step_source& source, std::uint32_t slot, std::uint32_t place,
                      bool accepted) {
  const std::int64_t token = tb_column_at(&source.tokens, slot, place, 0);
  if (std::in_range<std::int32_t>(token)) return static_cast<std::int32_t>(token);
  if (!accepted) return 0;
  fail<InvalidArgument>("slot {} has the token {}, which is beyond int32", slot, token);
}

// Rejected tokens go too, so that the bytes are those that FastDeploy's writer would send.
void encode_speculative(Words& words, const tb_step_source& source, std::uint32_t slot) {
  const std::int32_t count = words[first_slot_word + slot] = count_of(source, slot);
  for (std::uint32_t place = 0; place < source.width; ++place) {
    words[row_of(slot) + place] = token_of(source, slot, place, std::cmp_less(place, count));
  }
}

void encode_plain(Words& words, const tb_step_source& source, std::uint32_t slot) {
  std::int32_t word = count_of(source, slot);
  if (word == 0) word = nothing_mark;
  if (word > 0) word = token_of(source, slot, 0, true);
  if (word < 0 && !is_mark(word)) {
    fail<InvalidArgument>("slot {} has the token {}, which is negative and no mark", slot, word);
  }
  words[first_slot_word + slot] = word;
}

void check_frame(QueueFormat format, std::span<const std::int32_t> words) {
  if (words.size() != step_length(format) && words.size() != short_length(format)) {
    fail<Corrupt>("a message has {} bytes, and a step {}; give the reader the writer's format",
                  words.size_bytes(), step_length(format) * sizeof(std::int32_t));
  }
  const std::int32_t status = words[status_word];
  if (status == 0 || status == INT32_MIN) fail<Corrupt>("a message has the status {}", status);
  if (words[batch_word] < 0 || words[batch_word] > limits_of(format).batch) {
    fail<Corrupt>("a message has a batch of {}, and room for {}", words[batch_word],
                  limits_of(format).batch);
  }
}

std::span<const std::int32_t> tokens_of(QueueFormat format, std::span<const std::int32_t> words,
                                        std::size_t slot) {
  const std::int32_t word = words[first_slot_word + slot];
  if (is_mark(word)) return {};
  if (word < 0) fail<Corrupt>("slot {} of a message has {}, which is no mark", slot, word);
  if (format != QueueFormat::speculative) return words.subspan(first_slot_word + slot, 1);
  if (word == 0) return {};
  const std::size_t width = words.size() == step_length(format) ? speculative_width : 0;
  if (std::cmp_greater(word, width)) {
    fail<Corrupt>("slot {} of a message has the count {}, and room for {}", slot, word, width);
  }
  return words.subspan(row_of(slot), static_cast<std::size_t>(word));
}

}  // namespace

StepLimits limits_of(QueueFormat format) {
  switch (format) {
    case QueueFormat::speculative: return {speculative_slots, speculative_width};
    case QueueFormat::plain: return {512, 1};
    case QueueFormat::plain_256: return {256, 1};
  }
  fail<InvalidArgument>("{} is no QueueFormat", static_cast<int>(format));
}

Words encode_step(QueueFormat format, std::int32_t message_id, const tb_step_source& source) {
  const bool stop = (source.most.flags & TB_STEP_STOP) != 0 ||
                    (source.stop.address != 0 && tb_column_at(&source.stop, 0, 0, 0) != 0);
  Words words(step_length(format));
  words[status_word] = stop ? -message_id : message_id;
  words[batch_word] = static_cast<std::int32_t>(source.most.batch);
  const auto encode_slot = format == QueueFormat::speculative ? encode_speculative : encode_plain;
  for (std::uint32_t slot = 0; slot < source.most.batch; ++slot) encode_slot(words, source, slot);
  return words;
}

Words encode_states(QueueFormat format, std::int32_t message_id,
                    std::span<const SlotState> states) {
  if (std::ssize(states) > limits_of(format).batch) {
    fail<InvalidArgument>("there are {} states, and the writer has max_batch={}", states.size(),
                          limits_of(format).batch);
  }
  Words words(short_length(format));
  words[status_word] = message_id;
  words[batch_word] = static_cast<std::int32_t>(states.size());
  for (std::size_t slot = 0; slot < states.size(); ++slot) {
    words[first_slot_word + slot] = mark_of(slot, static_cast<int>(states[slot]));
  }
  return words;
}

QueueStep decode_step(QueueFormat format, std::span<const std::int32_t> words) {
  check_frame(format, words);
  QueueStep step{.stop = words[status_word] < 0, .message_id = std::abs(words[status_word])};
  for (std::size_t slot = 0; std::cmp_less(slot, words[batch_word]); ++slot) {
    const std::span<const std::int32_t> tokens = tokens_of(format, words, slot);
    step.tokens.emplace_back(tokens.begin(), tokens.end());
    step.states.push_back(state_of(words[first_slot_word + slot]));
  }
  return step;
}

}  // namespace tensorbus::fastdeploy
