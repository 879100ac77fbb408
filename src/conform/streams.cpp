// Nothing here asks that work be late, only that it has ended when the plugin says so.
#include "base/deadline.hpp"
#include "conform/checks.hpp"

namespace tensorbus::conformance {
namespace {

constexpr std::size_t size = 4096;
constexpr std::uint8_t rounds = 4;

/// A value on its way to the host, through device memory.
class Relay {
 public:
  // A copy to pageable memory may wait for its stream, and so hide a fault.
  explicit Relay(Rig& rig)
      : rig_(rig),
        device_(rig.upload(Bytes(size))),
        host_(rig.device().supports(Capability::pinned_memory) ? rig.pinned(Bytes(size))
                                                               : rig.host(Bytes(size))) {}

  void produce(std::uint8_t value, void* stream) {
    rig_.keep_busy(stream);
    rig_.call(&tb_plugin::fill, device_, value_ = value, size, stream);
  }

  void consume(void* stream) {
    rig_.call(&tb_plugin::copy, host_.data(), device_, size, TB_DEVICE_TO_HOST, stream);
  }

  void expect_arrival(std::string_view when) const {
    expect_bytes(host_, Bytes(size, std::byte{value_}), when);
  }

 private:
  Rig& rig_;
  std::byte* device_;
  std::span<std::byte> host_;
  std::uint8_t value_ = 0;
};

void await(Rig& rig, void* event) {
  poll_until(Deadline::never(), [&] {
    const tb_status status = rig.backend().attempt(&tb_plugin::query_event, event);
    if (status != TB_NOT_READY) rig.backend().check(status);
    return status == TB_OK;
  });
}

/// Tries a way to wait, on the default stream and on a new one in turn.
void check_wait(Rig& rig, std::string_view when, const std::function<void(void*)>& wait) {
  Relay relay(rig);
  void* const created = rig.stream();
  for (std::uint8_t round = 1; round <= rounds; ++round) {
    void* stream = round % 2 == 0 ? nullptr : created;
    relay.produce(round, stream);
    relay.consume(stream);
    wait(stream);
    relay.expect_arrival(when);
  }
}

/// Each copy reads what the one before it wrote.
void check_chain(Rig& rig, void* stream, std::uint64_t seed) {
  constexpr std::size_t links = 16;
  const Bytes input = random_bytes(size, seed);
  std::byte* chain = rig.allocate(size * (links + 1));
  const std::span output = rig.host(Bytes(size));
  rig.call(&tb_plugin::fill, chain, std::uint8_t{0}, size * (links + 1), stream);
  rig.call(&tb_plugin::copy, chain, rig.host(input).data(), size, TB_HOST_TO_DEVICE, stream);
  for (std::size_t link = 0; link < links; ++link, chain += size) {
    rig.call(&tb_plugin::copy, chain + size, chain, size, TB_DEVICE_TO_DEVICE, stream);
  }
  rig.call(&tb_plugin::copy, output.data(), chain, size, TB_DEVICE_TO_HOST, stream);
  rig.call(&tb_plugin::synchronize_stream, stream);
  expect_bytes(output, input, "a chain of copies on one stream");
}

}  // namespace

void check_stream_order(Rig& rig) {
  check_wait(rig, "after synchronize_stream",
             [&](void* stream) { rig.call(&tb_plugin::synchronize_stream, stream); });
  void* stream = rig.stream();
  rig.keep_busy(stream);
  check_chain(rig, stream, 0);
}

void check_device_synchronization(Rig& rig) {
  check_wait(rig, "after synchronize_device",
             [&](void*) { rig.call(&tb_plugin::synchronize_device); });
}

void check_events(Rig& rig) {
  void* event = rig.event();
  check_wait(rig, "after query_event said that the work had ended", [&](void* stream) {
    rig.call(&tb_plugin::record_event, event, stream);
    await(rig, event);
  });
}

void check_stream_waits(Rig& rig) {
  Relay relay(rig);
  void* event = rig.event();
  void* first = rig.stream();
  void* second = rig.stream();
  for (std::uint8_t round = 1; round <= rounds; ++round) {
    void* producer = round == 2 ? nullptr : first;
    void* consumer = round == 3 ? nullptr : second;
    relay.produce(round, producer);
    rig.call(&tb_plugin::record_event, event, producer);
    rig.call(&tb_plugin::stream_wait_event, consumer, event);
    relay.consume(consumer);
    rig.call(&tb_plugin::synchronize_stream, consumer);
    relay.expect_arrival("on a stream that waited for another's event");
  }
}

void check_device_events(Rig& rig) {
  void* event = rig.event();
  if (rig.backend().attempt(&tb_plugin::record_device_event, event) == TB_UNSUPPORTED) {
    throw NotOffered("record_device_event gives TB_UNSUPPORTED");
  }
  check_wait(rig, "after an event of the whole device", [&](void*) {
    rig.call(&tb_plugin::record_device_event, event);
    await(rig, event);
  });
}

void check_threads(Rig& rig) {
  on_threads(rig, 4, [](Rig& own, int number) {
    for (std::uint64_t round = 0; round < 8; ++round) {
      void* stream = round % 4 == 0 ? nullptr : own.stream();
      check_chain(own, stream, static_cast<std::uint64_t>(number) * 100 + round);
      void* event = own.event();
      own.call(&tb_plugin::record_event, event, stream);
      await(own, event);
    }
  });
}

}  // namespace tensorbus::conformance
