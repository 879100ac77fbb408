#include <future>

#include "support.hpp"

namespace test {
namespace {

/// A global tensor of 8 by 6 bytes, which two ranks publish by rows.
class WeightSync : public OnDevice {
 protected:
  std::uint64_t publish(int rank, const Bytes& whole, tb::PublishOptions options) const {
    const auto half = whole.begin() + 24L * rank;
    const tb::Tensor local = Buffer(device(), {half, half + 24}).tensor().reshape({4, 6});
    options.part = rank;
    options.parts = 2;
    return bus.publish("policy", {{"w", tb::Sharded{local, {8, 6}, rows, rank}}}, options);
  }

  static Bytes right_half(const Bytes& whole) {
    Bytes half;
    for (std::size_t index = 0; index < whole.size(); ++index) {
      if (index % 6 >= 3) half.push_back(whole[index]);
    }
    return half;
  }

  const PrivateBus bus;
  const tb::Layout rows{tb::Mesh({0, 1}), {tb::Shard{0}}};
  const tb::Layout columns{tb::Mesh({0, 1}), {tb::Shard{1}}};
};
ON_EVERY_DEVICE(WeightSync);
ALSO_ON_OPENCL(WeightSync);

TEST_P(WeightSync, FillsTheSameMemoryWithEachStep) {
  const Buffer memory(device(), Bytes(24));
  const tb::Destinations kept(
      tb::ShardedTensors{{"w", {memory.tensor().reshape({8, 3}), {8, 6}, columns, 1}}});
  for (std::uint32_t step = 1; step <= 3; ++step) {
    const Bytes whole = random_bytes(48, step);
    EXPECT_EQ(publish(1, whole, {.step = step, .checksum = true}), 0U);
    EXPECT_EQ(publish(0, whole, {.step = step, .checksum = true}), step);
    const tb::Snapshot snapshot = bus.open("policy");
    snapshot.verify();
    snapshot.read_into(kept);
    EXPECT_EQ(memory.read(), right_half(whole));
  }
}

TEST_P(WeightSync, HandsOutShardsButNoWholeTensor) {
  const Bytes whole = random_bytes(48);
  for (const int rank : {0, 1}) publish(rank, whole, {});
  const tb::Snapshot snapshot = bus.open("policy");
  EXPECT_ERROR(tb::Unsupported, "is sharded", snapshot["w"]);
  EXPECT_ERROR(tb::Unsupported, "is sharded", snapshot.tensors());
  const tb::Sharded second = snapshot.shards("w").at(1);
  EXPECT_EQ(second.layout, rows);
  EXPECT_EQ(bytes_of(second.local.value()), Bytes(whole.begin() + 24, whole.end()));
  EXPECT_EQ(bus.describe("policy").tensors.at(0).shape, (tb::Shape{8, 6}));
}

TEST_P(WeightSync, ServesThreadsThatShareOnePlan) {
  const Bytes whole = random_bytes(48);
  for (const int rank : {0, 1}) publish(rank, whole, {});
  const Buffer shared(device(), Bytes(48));
  const auto read = [&] {
    const Buffer own(device(), Bytes(48));
    for (int turn = 0; turn < 20; ++turn) {
      const tb::Snapshot snapshot = bus.open("policy");
      snapshot.read_into({{"w", own.tensor().reshape({8, 6})}});
      snapshot.read_into({{"w", shared.tensor().reshape({8, 6})}});
    }
    return own.read();
  };
  bus.open("policy").read_into({{"w", shared.tensor().reshape({8, 6})}});
  auto other = std::async(std::launch::async, read);
  EXPECT_EQ(read(), whole);
  EXPECT_EQ(other.get(), whole);
  EXPECT_EQ(shared.read(), whole);
}

}  // namespace
}  // namespace test
