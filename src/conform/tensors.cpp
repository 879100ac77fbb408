// The device as users get it, through the public API alone.
#include <tensorbus/bus.hpp>

#include "conform/checks.hpp"

namespace tensorbus::conformance {
namespace {

constexpr std::int64_t rows = 23;
constexpr std::int64_t columns = 14;

Bytes sample(std::uint64_t seed) { return random_bytes(rows * columns, seed); }

Tensor on_device(const Rig& rig, const Bytes& bytes) {
  return from_blob(bytes.data(), {rows, columns}, uint8).copy_to(rig.device());
}

Bytes bytes_of(const Tensor& tensor) {
  const Tensor host = tensor.copy_to(Device());
  const auto* bytes = static_cast<const std::byte*>(host.data<const void>());
  return {bytes, bytes + host.nbytes()};
}

void read_snapshot(Rig& rig, const Message& /*message*/) {
  const Bus bus(rig.session().folder() / "bus");
  const Snapshot snapshot = bus.open("conform");
  for (const auto& [name, tensor] : snapshot) {
    expect(tensor.device() == rig.device(), "{} arrived on {}", name, tensor.device().name());
  }
  expect_bytes(bytes_of(snapshot["from device"]), sample(snapshot.version()), "a device's tensor");
  expect_bytes(bytes_of(snapshot["from host"]), sample(0), "a host's tensor");
}

}  // namespace

void check_tensor_copies(Rig& rig) {
  const Bytes input = sample(0);
  const Tensor tensor = on_device(rig, input);
  expect_bytes(bytes_of(tensor), input, "a tensor");

  Bytes expected;
  for (std::size_t column = 1; column < columns; column += 2) {
    for (std::size_t row = 0; row < rows; ++row) expected.push_back(input[row * columns + column]);
  }
  const Stream stream = Stream::create(rig.device());
  const Tensor view = tensor.slice(1, 1, columns, 2).permute({1, 0});
  expect_bytes(bytes_of(view.copy_to(rig.device(), stream)), expected, "a transposed slice");

  fill_bytes(tensor, 9, stream);
  stream.synchronize();
  expect_bytes(bytes_of(tensor), Bytes(input.size(), std::byte{9}), "a filled tensor");
}

void check_snapshots(Rig& rig) {
  const Bus bus(rig.session().folder() / "bus");
  const Bytes from_host = sample(0);
  for (std::uint64_t version = 1; version <= 2; ++version) {
    bus.publish("conform",
                {{"from device", on_device(rig, sample(version))},
                 {"from host", from_blob(from_host.data(), {rows, columns}, uint8)}},
                {.device = rig.device()});
    rig.session().ask_peer(read_snapshot);
  }
  bus.close();
  stop(bus.directory());
  if (!rig.device().supports(Capability::sharing)) rig.note("by copies");
}

}  // namespace tensorbus::conformance
