#include "lines.hpp"

#include <fmt/ranges.h>

#include <array>
#include <cmath>

#include "json.hpp"
#include "output.hpp"

namespace tensorbus::cli {
namespace {

constexpr std::size_t binary_bytes_shown = 32;

const char* name_of(SlotState state) {
  constexpr std::array names{"running", "finished", "evicted", "preempted"};
  return names.at(static_cast<std::size_t>(state));
}

std::string_view characters_of(const Message& message) {
  const std::span<const std::byte> bytes = message.bytes();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// " 464 3290", or with the likeliest tokens " 464 (464:-0.11 13:-2.3)"
std::string show_tokens(const Step& step, std::size_t slot) {
  const std::span<const std::int32_t> top_tokens = step.top_tokens(slot);
  const std::span<const float> top_logprobs = step.top_logprobs(slot);
  std::string result;
  std::size_t next = 0;
  for (const std::int32_t token : step.tokens(slot)) {
    result += text(" {}", token);
    for (std::size_t rank = 0; rank < step.top_k(); ++rank, ++next) {
      result += text(" {}{}:{:.3g}", rank == 0 ? "(" : "", top_tokens[next], top_logprobs[next]);
    }
    if (step.top_k() > 0) result += ')';
  }
  return result;
}

Json as_json(std::int64_t value) { return value; }
Json as_json(std::int32_t value) { return value; }
Json as_json(SlotState state) { return name_of(state); }

/// JSON has no such numbers. Python's float() and JavaScript's Number() both read these words.
Json as_json(float value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value < 0 ? "-Infinity" : "Infinity";
  return value;
}

template <class Value>
Json as_json(std::span<const Value> values) {
  Json list = Json::array();
  for (const Value value : values) list.push_back(as_json(value));
  return list;
}

template <class Value>
Json as_rows(std::span<const Value> values, std::size_t width) {
  Json rows = Json::array();
  for (; !values.empty(); values = values.subspan(width)) {
    rows.push_back(as_json(values.first(width)));
  }
  return rows;
}

template <class ForSlot>
Json by_slot(const Step& step, ForSlot for_slot) {
  Json list = Json::array();
  for (std::size_t slot = 0; slot < step.counts().size(); ++slot) list.push_back(for_slot(slot));
  return list;
}

Json describe(const Tensors& tensors) {
  Json list = Json::array();
  for (const auto& [name, tensor] : tensors) {
    list.push_back(
        {{"name", name}, {"dtype", tensor.dtype().name()}, {"shape", as_json(tensor.shape())}});
  }
  return list;
}

}  // namespace

std::string text_line(const Step& step) {
  const auto ids = step.request_ids();
  const auto states = step.states();
  std::string line = text("step {}", step.sequence());
  for (std::size_t slot = 0; slot < step.counts().size(); ++slot) {
    const bool running = !states || (*states)[slot] == SlotState::running;
    if (running && step.counts()[slot] == 0) continue;
    line += ids ? text("  request {}:", (*ids)[slot]) : text("  slot {}:", slot);
    line += show_tokens(step, slot);
    if (!running) line += text(" {}", name_of((*states)[slot]));
  }
  return step.stop() ? line + "  stop" : line;
}

std::string json_line(const Step& step) {
  Json line{{"sequence", step.sequence()}, {"dropped", step.dropped()}, {"stop", step.stop()}};
  line["counts"] = as_json(step.counts());
  line["tokens"] = by_slot(step, [&](std::size_t slot) { return as_json(step.tokens(slot)); });
  if (const auto ids = step.request_ids()) line["request_ids"] = as_json(*ids);
  if (const auto states = step.states()) line["states"] = as_json(*states);
  if (const std::size_t k = step.top_k(); k > 0) {
    line["top_tokens"] =
        by_slot(step, [&](std::size_t slot) { return as_rows(step.top_tokens(slot), k); });
    line["top_logprobs"] =
        by_slot(step, [&](std::size_t slot) { return as_rows(step.top_logprobs(slot), k); });
  }
  return to_line(line);
}

std::string text_line(const Message& message) {
  std::string line = text("message {}", message.sequence());
  if (message.has_tensors()) {
    for (const auto& [name, tensor] : message.tensors()) {
      line += text("  {}: {} [{}]", quoted_text(name), tensor.dtype().name(),
                   fmt::to_string(fmt::join(tensor.shape(), ", ")));
    }
    return line;
  }
  const std::string_view bytes = characters_of(message);
  if (is_utf8(bytes) || bytes.size() <= binary_bytes_shown) return line + "  " + quoted_text(bytes);
  return text("{}  {}, starting {}", line, show_count(bytes.size(), "byte"),
              quoted_text(bytes.substr(0, binary_bytes_shown)));
}

std::string json_line(const Message& message) {
  Json line{{"sequence", message.sequence()}, {"dropped", message.dropped()}};
  if (message.has_tensors()) {
    line["tensors"] = describe(message.tensors());
  } else if (is_utf8(characters_of(message))) {
    line["text"] = characters_of(message);
  } else {
    line["hex"] = hexadecimal(characters_of(message));
  }
  return to_line(line);
}

}  // namespace tensorbus::cli
