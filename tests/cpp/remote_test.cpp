#include <algorithm>
#include <optional>

#include "support.hpp"

namespace test {
namespace {

const std::string secret = "known to both ends of this test";

class Remote : public OnDevice {
 protected:
  void SetUp() override try {
    OnDevice::SetUp();
    server.emplace(there, "127.0.0.1:0", tb::ServerOptions{.secret = secret});
  } catch (const tb::Unsupported& error) {
    GTEST_SKIP() << error.what();
  }

  [[nodiscard]] tb::RemoteBus connect(const std::string& known = secret) const {
    return tb::RemoteBus({server->address()}, {.secret = known});
  }

  const PrivateBus there;
  std::optional<tb::Server> server;
};
ON_EVERY_DEVICE(Remote);

TEST_P(Remote, PullsACopyThatOutlastsTheServer) {
  const Bytes bytes = random_bytes(5 * mebibyte + 3);
  there.publish("model", {{"w", Buffer(device(), bytes).tensor()}}, {.step = 7});
  const PrivateBus here;
  const tb::RemoteSnapshot snapshot = connect().open("model");
  EXPECT_EQ(snapshot.step(), 7);
  EXPECT_EQ(snapshot.pull(here, {.name = "copy", .device = device()}), 1U);
  server->close();
  EXPECT_ERROR(tb::PeerDied, server->address(), snapshot.pull(here, {.name = "copy"}));
  EXPECT_TRUE(same_bytes(here.read_elsewhere("copy"), bytes));
}

TEST_P(Remote, ReadsOneShardOfAnotherLayout) {
  const Bytes bytes = random_bytes(48);
  there.publish("model", {{"w", Buffer(device(), bytes).tensor().reshape({8, 6})}});
  const Buffer memory(device(), Bytes(24));
  const tb::Layout columns{tb::Mesh({0, 1}), {tb::Shard{1}}};
  connect().open("model").read_into(
      tb::ShardedTensors{{"w", {memory.tensor().reshape({8, 3}), {8, 6}, columns, 1}}});
  Bytes expected;
  std::ranges::copy_if(bytes, std::back_inserter(expected),
                       [index = 0](std::uint8_t) mutable { return index++ % 6 >= 3; });
  EXPECT_EQ(memory.read(), expected);
}

TEST_P(Remote, RefusesAnotherSecretAndAnAbsentName) {
  EXPECT_ERROR(tb::PermissionDenied, "secret", connect("another secret, as long as it"));
  EXPECT_ERROR(tb::NotFound, "no such name", connect().open("absent"));
}

}  // namespace
}  // namespace test
