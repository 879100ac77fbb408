// Streams that write and wait for flags. A wait that never ends runs into the time limit.
#include <atomic>
#include <thread>

#include "base/deadline.hpp"
#include "conform/checks.hpp"
#include "device/registry.hpp"
#include "memory/segment.hpp"

namespace tensorbus::conformance {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t flag_bytes = 65536;
constexpr std::uint64_t released = std::uint64_t{1} << 32U;

class Flags {
 public:
  Flags(Rig& rig, const std::shared_ptr<Segment>& segment) : rig_(rig), segment_(segment) {
    void* address = nullptr;
    rig.call(&tb_plugin::register_host, segment->address(), std::uint64_t{flag_bytes}, &address);
    on_device_ = static_cast<std::uint64_t*>(address);
    rig.call_later(&tb_plugin::unregister_host, segment->address());
    rig.keep(segment);
  }
  explicit Flags(Rig& rig) : Flags(rig, Segment::allocate(host_backend(), flag_bytes)) {}

  [[nodiscard]] std::atomic_ref<std::uint64_t> operator[](std::size_t flag) const {
    return std::atomic_ref(reinterpret_cast<std::uint64_t*>(segment_->address())[flag]);
  }

  [[nodiscard]] tb_flag_step step(tb_flag_action action, std::size_t flag) const {
    return {on_device_ + flag, action, 0};
  }

  void queue(const std::vector<tb_flag_step>& steps, void* stream) const {
    rig_.call(&tb_plugin::queue_flags, steps.data(), std::uint64_t{steps.size()}, stream);
  }

  void await(std::size_t flag) const {
    poll_until(Deadline::never(), [&] { return (*this)[flag].load() != 0; });
  }

  [[nodiscard]] os::SharedDescriptor descriptor() const {
    return segment_->share().parts.front().descriptor;
  }

 private:
  Rig& rig_;
  std::shared_ptr<Segment> segment_;
  std::uint64_t* on_device_ = nullptr;
};

void set_from_elsewhere(Rig& rig, const Message& message) {
  const Share share{&host_backend(), flag_bytes, {{message.descriptor, flag_bytes}}};
  const Flags flags(rig, Segment::open(share, TB_ACCESS_WRITE));
  rig.keep_busy(nullptr);
  flags.queue({flags.step(TB_FLAG_SET, 0)}, nullptr);
  rig.call(&tb_plugin::synchronize_stream, nullptr);
}

}  // namespace

// There are more steps than one of CUDA's batches takes.
void check_flag_writes(Rig& rig) {
  constexpr std::size_t count = 300;
  const Flags flags(rig);
  std::vector<tb_flag_step> steps;
  for (std::size_t flag = 0; flag < count; ++flag) {
    flags[flag] = released * flag + 7;
    steps.push_back(flags.step(flag % 2 == 0 ? TB_FLAG_SET : TB_FLAG_CLEAR, flag));
    steps.push_back(flags.step(flag % 2 == 0 ? TB_FLAG_CLEAR : TB_FLAG_SET, flag));
  }
  flags.queue(steps, nullptr);
  rig.call(&tb_plugin::synchronize_stream, nullptr);
  for (std::size_t flag = 0; flag < count; ++flag) {
    const std::uint64_t seen = flags[flag];
    const std::uint64_t expected = released * flag + flag % 2;
    expect(seen == expected, "flag {} became {:#x}, not {:#x}", flag, seen, expected);
  }
}

void check_flag_waits(Rig& rig) {
  const Flags flags(rig);
  void* stream = rig.stream();
  for (const std::uint64_t value : {std::uint64_t{1}, released}) {
    flags[0] = flags[1] = flags[2] = 0;
    flags.queue(
        {flags.step(TB_FLAG_SET, 0), flags.step(TB_FLAG_WAIT, 1), flags.step(TB_FLAG_SET, 2)},
        stream);
    flags.await(0);
    std::this_thread::sleep_for(20ms);
    expect(flags[2] == 0, "a stream passed a flag that was zero");
    flags[1] = value;
    flags.await(2);
  }
}

void check_flag_order(Rig& rig) {
  const Flags flags(rig);
  const Bytes contents = random_bytes(flag_bytes, 1);
  const std::byte* source = rig.upload(contents);
  std::byte* destination = rig.upload(Bytes(flag_bytes));
  void* stream = rig.stream();
  rig.keep_busy(stream);
  rig.call(&tb_plugin::copy, destination, source, contents.size(), TB_DEVICE_TO_DEVICE, stream);
  flags.queue({flags.step(TB_FLAG_SET, 0)}, stream);
  flags.queue({flags.step(TB_FLAG_WAIT, 0)}, nullptr);
  expect_bytes(rig.read(destination, contents.size()), contents, "after a flag of another stream");
}

void check_flags_across_processes(Rig& rig) {
  const Flags flags(rig);
  flags.queue({flags.step(TB_FLAG_WAIT, 0), flags.step(TB_FLAG_SET, 1)}, rig.stream());
  rig.session().ask_peer(set_from_elsewhere, {"", flags.descriptor()});
  flags.await(1);
}

}  // namespace tensorbus::conformance
