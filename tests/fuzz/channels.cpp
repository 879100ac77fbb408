// A ring as its readers and a listing find it, and the steps and tensors that it carries.
#include <sys/eventfd.h>

#include <cstring>

#include "channel/bundle.hpp"
#include "channel/naming.hpp"
#include "os/file.hpp"
#include "os/mapping.hpp"
#include "peers.hpp"

namespace tensorbus::fuzz {
namespace {

constexpr std::int64_t capacity = 512;
constexpr ReaderOptions at_once{.timeout = Duration::zero()};

void send_steps(const TokenWriter& writer) {
  std::array<std::int32_t, 4> tokens{5, 6, 7, 8};
  std::array<std::int32_t, 2> counts{2, 1};
  std::array<float, 4> chances{};
  const Tensor square = from_blob(tokens.data(), {2, 2}, int32);
  const Tensor pair = from_blob(counts.data(), {2}, int32);
  writer.send(square);
  writer.send(square, pair,
              {.request_ids = pair,
               .states = pair,
               .top_tokens = square.reshape({2, 2, 1}),
               .top_logprobs = from_blob(chances.data(), {2, 2, 1}, float32),
               .stop = true});
}

/// Gives the bytes that it has read.
std::size_t read(const Step& step) {
  std::size_t total = 0;
  const auto read_all = [&](auto values) {
    touch(std::as_bytes(values));
    total += values.size_bytes();
  };
  read_all(step.counts());
  if (const auto ids = step.request_ids()) read_all(*ids);
  if (const auto states = step.states()) read_all(*states);
  const auto all = step.tokens();
  const std::int32_t* next = all.data();
  for (std::size_t slot = 0; slot < step.counts().size(); ++slot) {
    check(step.tokens(slot).data() == next && std::ssize(step.tokens(slot)) == step.counts()[slot],
          "a slot's tokens follow the last's, and are as many as its count");
    next += step.counts()[slot];
    read_all(step.tokens(slot));
    read_all(step.top_tokens(slot));
    read_all(step.top_logprobs(slot));
  }
  check(next == all.data() + all.size(), "the slots have all the tokens");
  return total;
}

std::string image_of(const std::string& name) {
  const auto found = client().open({.name = name}, {});
  const Ring ring(std::span(found.descriptors).subspan(keeper::first_memory_descriptor));
  return {reinterpret_cast<const char*>(ring.at(0)),
          ring.shape().area_at + ring.shape().area_bytes};
}

Strings ring_seeds() {
  const Lease messages("messages");
  const Lease steps("steps");
  const Writer writer = bus().writer("messages", {.capacity = capacity});
  writer.send("short");
  writer.send(Tensors{{"a", sample_tensors().at("a")}});
  writer.send(std::string(100, 'x'));
  const TokenWriter stream =
      bus().token_writer("steps", {.max_batch = 2, .max_tokens = 2, .capacity = capacity});
  send_steps(stream);
  stream.close();
  return {image_of("messages"), image_of("steps")};
}

/// A message that is a byte too long for its slot, and one that is for the area.
Strings ring_hard_cases() {
  const std::string image = ring_seeds()[0];
  kernels::tb_ring_header header{};
  image.copy(reinterpret_cast<char*>(&header), sizeof header);
  const std::size_t at = header.shape.slots_at + offsetof(kernels::tb_slot_header, bytes);
  const auto with = [&](std::uint64_t bytes, std::uint32_t in_slot) {
    return std::string(image).replace(at, 16, encode(bytes) + encode(0U) + encode(in_slot));
  };
  return {with(TB_SLOT_PAYLOAD + 1, 1), with(capacity + 1, 0)};
}

void read(const Message& message, const kernels::tb_ring_shape& shape) {
  if (message.has_tensors()) {
    for (const auto& [name, tensor] : message.tensors()) touch(tensor);
    return;
  }
  const std::span bytes = message.bytes();
  const auto start =
      static_cast<std::uint64_t>(bytes.data() - Segment::around(bytes.data())->address());
  const std::uint64_t end =
      start < shape.area_at ? (start / 128 + 1) * 128 : shape.area_at + shape.area_bytes;
  check(start >= shape.slots_at && bytes.size() <= end - start,
        "a message is in a slot or the area");
  touch(bytes);
}

void run_ring(std::string_view input) {
  kernels::tb_ring_header header{};
  input.copy(reinterpret_cast<char*>(&header), sizeof header);
  os::Descriptors descriptors{keeper::Ledger::create().descriptor(),
                              memory_file(input, os::page_bytes())};
  while (descriptors.size() < 2 + std::min(header.shape.readers, 4U)) {
    descriptors.push_back(os::share({::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"}));
  }
  const Lease lease("ring");
  static_cast<void>(
      client().commit({.name = "ring", .type = keeper::Type::channel}, descriptors, nullptr));
  static_cast<void>(bus().describe("ring"));
  try {
    if (header.has_steps != 0) {
      const TokenReader reader = bus().token_reader("ring", at_once);
      while (const auto step = reader.try_receive()) read(*step);
    } else {
      const Reader reader = bus().reader("ring", at_once);
      while (const auto message = reader.try_receive()) read(*message, header.shape);
    }
  } catch (const Closed&) {  // it was read to its end
  }
}

Strings step_seeds() {
  const Lease lease("steps");
  const TokenWriter writer = bus().token_writer("steps");
  send_steps(writer);
  const auto receiver = attach_to_channel(client(), "steps", at_once, true);
  Strings seeds;
  for (int count = 0; count < 2; ++count) {
    Delivery delivery;
    check(receiver->receive(delivery, Duration::zero()), "a step has come");
    seeds.emplace_back(reinterpret_cast<const char*>(delivery.data), delivery.header.bytes);
  }
  return seeds;
}

void run_step(std::string_view input) {
  static const auto sender = create_channel(client(), "stream", {}, true);
  static const TokenReader reader = bus().token_reader("stream");
  {
    Sender::Turn turn(*sender, Duration::zero());
    input.copy(reinterpret_cast<char*>(turn.claim(input.size()).data()), input.size());
    turn.commit(input.size(), TB_CONTENT_STEP, {});
  }
  check(read(reader.receive()) <= input.size(), "a step is no more than its message");
}

Strings bundle_seeds() {
  Strings seeds;
  for (const Tensors& tensors : {sample_tensors(), Tensors{{"a", sample_tensors().at("a")}}}) {
    const Bundle bundle(tensors);
    bundle.write_table(std::as_writable_bytes(std::span(seeds.emplace_back(bundle.bytes(), '\0'))));
  }
  return seeds;
}

void run_bundle(std::string_view input) {
  const std::span payload = std::as_bytes(std::span(input));
  for (const auto& [name, tensor] : Bundle::read(payload).tensors_in(payload.data(), false, {})) {
    const std::ptrdiff_t start = View::of(tensor).data - payload.data();
    check(start > 0 && start % 64 == 0 &&
              View::of(tensor).geometry.nbytes() <= std::ssize(payload) - start,
          "a tensor lies inside its message");
  }
}

[[maybe_unused]] const bool added = add_targets({
    {"bundle", {bundle_seeds, run_bundle, 2000}},
    {"ring", {ring_seeds, run_ring, 300, ring_hard_cases}},
    {"step", {step_seeds, run_step, 2000}},
});

}  // namespace
}  // namespace tensorbus::fuzz
