// Host access, through the one kernel that needs all of it.
#include <array>
#include <tensorbus/bus.hpp>

#include "conform/checks.hpp"

namespace tensorbus::conformance {
namespace {

using namespace std::chrono_literals;

constexpr std::array<std::int32_t, 4> tokens{11, 12, 13, 14};

Tensor tokens_on(Device device) { return from_blob(tokens.data(), {4}, int32).copy_to(device); }

// The ring holds one step, so a kernel has to see the host's writes while it runs.
void stream_steps(const Bus& bus, Device device) {
  const TokenWriter writer = bus.token_writer("steps", {.max_batch = 1, .capacity = 128});
  const TokenReader reader = bus.token_reader("steps");
  const Tensor source = tokens_on(device);
  for (std::int64_t at = 0; at < source.size(); ++at) writer.send(source.slice(0, at, at + 1));
  for (const std::int32_t token : tokens) {
    const std::int32_t seen = reader.receive(20s).tokens(0).front();
    expect(seen == token, "a kernel wrote {} to the host, not {}", seen, token);
  }
  writer.close();
}

void overfill(const Bus& bus, Device device) {
  const TokenWriter writer = bus.token_writer("full", {.max_batch = 1, .capacity = 128});
  const Tensor token = tokens_on(device).slice(0, 0, 1);
  writer.send(token);
  const auto start = std::chrono::steady_clock::now();
  writer.send(token, {}, {.timeout = 50ms});
  try {
    writer.close();
  } catch (const Timeout&) {
    const Duration waited = std::chrono::steady_clock::now() - start;
    expect(waited >= 45ms, "tb_nanoseconds() counted 0.05 s in {} s", waited.count());
    return;
  }
  fail<Error>("a kernel did not report a full ring");
}

}  // namespace

void check_token_stream(Rig& rig) {
  const Bus bus(rig.session().folder() / "bus");
  stream_steps(bus, rig.device());
  overfill(bus, rig.device());
  bus.close();
  stop(bus.directory());
}

}  // namespace tensorbus::conformance
