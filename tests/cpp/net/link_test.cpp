// The control socket and the link, over loopback.
#include "net/link.hpp"

#include <gtest/gtest.h>

#include <future>
#include <random>

#include "net/gate.hpp"
#include "os/socket.hpp"
#include "support.hpp"

namespace {

using namespace std::chrono_literals;
using namespace tb::net;

const std::string secret = "a secret that is long enough";

tb::Deadline soon() { return tb::Deadline::after(60s); }

class Network : public testing::Test {
 protected:
  /// Serves the gate until the caller has returned, and gives the sockets that were let in.
  std::vector<tb::os::Descriptor> serve(const std::function<void()>& caller) {
    auto calling = std::async(std::launch::async, caller);
    std::vector<tb::os::Descriptor> admitted;
    while (calling.wait_for(0s) != std::future_status::ready) {
      for (auto& socket : gate_.serve(1ms)) admitted.push_back(std::move(socket));
    }
    calling.get();
    return admitted;
  }

  /// Each side runs on a thread of its own.
  void link(const std::function<void(Link&)>& one, const std::function<void(Link&)>& other) {
    tb::os::Descriptor caller;
    auto admitted = serve([&] { caller = knock(gate_.address(), secret, soon()); });
    const auto run = [](tb::os::Descriptor socket, const std::function<void(Link&)>& body) {
      auto port = std::make_shared<Port>(socket.get());
      Link made(std::move(port), {std::move(socket), 1 << 16}, soon());
      body(made);
    };
    auto first = std::async(std::launch::async, run, std::move(caller), one);
    run(std::move(admitted.at(0)), other);
    first.get();
  }

  Gate gate_{Address{"127.0.0.1"}, secret};
};

TEST(Addresses, AreReadAndShown) {
  for (const char* words : {"host:1", "10.0.0.1:65535", "[::1]:0"}) {
    EXPECT_EQ(Address::parse(words).show(), words);
  }
  for (const char* words : {"", "host", ":1", "host:", "host:65536", "host:-1", "::1:2", "a:1 "}) {
    EXPECT_ERROR(tb::InvalidArgument, "is not an address", Address::parse(words));
  }
}

TEST_F(Network, OnlyTheSecretOpensTheGate) {
  EXPECT_TRUE(serve([&] {
                EXPECT_ERROR(tb::PermissionDenied, "another secret",
                             knock(gate_.address(), secret + "!", soon()));
              }).empty());
  EXPECT_EQ(serve([&] { static_cast<void>(knock(gate_.address(), secret, soon())); }).size(), 1U);
  EXPECT_ERROR(tb::InvalidArgument, "from 16", find_secret("short"));
}

TEST_F(Network, GarbageAndSilenceKeepNobodyOut) {
  const auto admitted = serve([&] {
    std::mt19937 random(1);
    std::vector<tb::os::Descriptor> strangers;
    for (std::size_t count = 0; count < 300; ++count) {
      std::string bytes(count % 100 * (count % 7 == 0 ? 500 : 1), '\0');
      for (char& byte : bytes) byte = static_cast<char>(random());
      if (count % 2 == 0) bytes.insert(0, std::string("tbus\1\0\0\0", 8));
      strangers.push_back(connect_to(gate_.address(), soon()));
      static_cast<void>(tb::os::send_some(strangers.back().get(), bytes, {}));
    }
    static_cast<void>(knock(gate_.address(), secret, soon()));
  });
  EXPECT_EQ(admitted.size(), 1U);
}

TEST_F(Network, MessagesOfAnySizeArriveWholeAndInOrder) {
  std::vector<std::byte> sent(5 << 20);
  std::mt19937 random(2);
  for (std::byte& byte : sent) byte = static_cast<std::byte>(random());
  const std::vector<std::size_t> sizes{sent.size(), 0, 1, 70'000, 8000, 1 << 20, 3};
  link(
      [&](Link& sender) {
        std::vector<Transfer> transfers;
        transfers.reserve(sizes.size());
        for (const std::size_t size : sizes)
          transfers.push_back(sender.send(std::span(sent).last(size)));
        for (const Transfer& transfer : transfers) ASSERT_TRUE(sender.wait(transfer, soon()));
        EXPECT_ERROR(tb::PeerDied, "", sender.wait(sender.receive(sent), soon()));
      },
      [&](Link& receiver) {
        std::vector<std::byte> got(sent.size());
        for (const std::size_t size : sizes) {
          const Transfer transfer = receiver.receive(got);
          ASSERT_TRUE(receiver.wait(transfer, soon()));
          EXPECT_TRUE(std::ranges::equal(std::span(got).first(transfer.bytes()),
                                         std::span(sent).last(size)));
        }
        EXPECT_FALSE(receiver.wait(receiver.receive(got), tb::Deadline::after(20ms)));
      });
}

}  // namespace
