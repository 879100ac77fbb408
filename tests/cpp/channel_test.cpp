#include <poll.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <future>
#include <random>

#include "channel/format.hpp"
#include "support.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

std::span<const std::byte> view(const Bytes& bytes) { return std::as_bytes(std::span(bytes)); }

Bytes contents(const tb::Message& message) {
  const auto* first = reinterpret_cast<const std::uint8_t*>(message.bytes().data());
  return {first, first + message.bytes().size()};
}

std::string words(const tb::Message& message) {
  const Bytes bytes = contents(message);
  return {bytes.begin(), bytes.end()};
}

bool is_readable(int descriptor, int milliseconds = 0) {
  pollfd watched{descriptor, POLLIN, 0};
  return ::poll(&watched, 1, milliseconds) == 1;
}

class Channels : public testing::Test {
 protected:
  PrivateBus bus;
};

// A model of which messages are held says when there must be room, and the bytes say the rest.
TEST_F(Channels, KeepEveryHeldMessageWholeThroughAnyMixOfSizesAbortsAndReleases) {
  for (const std::int64_t capacity : {1, 80, 81, 200, 1000, 4096}) {
    const tb::Writer writer = bus.writer("c", {.capacity = capacity});
    const tb::Reader reader = bus.reader("c");
    std::mt19937_64 random(static_cast<std::uint64_t>(capacity));
    std::deque<std::pair<tb::Message, Bytes>> held;
    for (int round = 0; round < 3000; ++round) {
      const auto most = static_cast<std::uint64_t>(capacity) >> (random() % 4);
      Bytes bytes = random_bytes(random() % 5 == 0 ? most : random() % (most + 1), random());
      try {
        tb::Claim claim = writer.claim(bytes.size(), {.timeout = 0s});
        std::ranges::copy(view(bytes), claim.bytes().begin());
        if (random() % 8 == 0) continue;
        if (random() % 4 == 0) bytes.resize(bytes.size() / 3);
        claim.commit(bytes.size());
        held.emplace_back(reader.receive(0s), bytes);
      } catch (const tb::Timeout&) {
        ASSERT_FALSE(held.empty());
        held.erase(held.begin() + static_cast<std::ptrdiff_t>(random() % held.size()));
      }
      for (const auto& [message, sent] : held) ASSERT_TRUE(same_bytes(contents(message), sent));
    }
  }
}

TEST_F(Channels, GiveEachReaderEveryMessageInOrderWhileBothSidesSleepAndWake) {
  constexpr std::uint64_t count = 20000;
  const auto message = [](std::uint64_t index) { return random_bytes(index * 7 % 300, index); };
  const tb::Writer writer = bus.writer("c", {.capacity = 700, .readers = 3});
  const auto read = [&](int index) {
    const tb::Reader reader = bus.reader("c", {.index = index});
    for (std::uint64_t at = 0; at < count; ++at) {
      while (index == 0 && !is_readable(reader.descriptor(), 20000)) ADD_FAILURE();
      const tb::Message received = reader.receive(20s);
      ASSERT_EQ(received.sequence(), at);
      ASSERT_TRUE(same_bytes(contents(received), message(at)));
    }
    EXPECT_ERROR(tb::Closed, "closed", reader.receive(20s));
  };
  std::vector<std::future<void>> readers;
  readers.reserve(3);
  for (const int index : {0, 1, 2}) readers.push_back(std::async(std::launch::async, read, index));
  for (std::uint64_t at = 0; at < count; ++at) writer.send(view(message(at)), {.timeout = 20s});
  writer.close();
  for (auto& reader : readers) reader.get();
  EXPECT_TRUE(bus.list().empty());
}

TEST_F(Channels, NameTheSlowestReaderWhenFull) {
  const tb::Writer writer = bus.writer("c", {.capacity = 128, .readers = 2});
  writer.send("first");
  EXPECT_EQ(words(bus.reader("c").receive()), "first");
  EXPECT_ERROR(tb::Timeout, "reader 1", writer.send("second", {.timeout = 1ms}));
  EXPECT_ERROR(tb::InvalidArgument, "capacity is 128", writer.send(view(Bytes(129))));
  const auto status = bus.describe("c").listing.channel.value();
  EXPECT_EQ(status.readers.at(0).backlog, 0U);
  EXPECT_EQ(status.readers.at(1).backlog, 1U);
}

TEST_F(Channels, TellTheReaderOfEveryDrop) {
  const tb::Writer writer = bus.writer("c", {.capacity = 128, .on_full = tb::OnFull::drop});
  const tb::Reader reader = bus.reader("c");
  EXPECT_TRUE(writer.send("0"));
  EXPECT_FALSE(writer.send("1"));
  EXPECT_FALSE(writer.claim(100).commit());
  EXPECT_EQ(reader.receive().dropped(), 0U);
  EXPECT_TRUE(writer.send("3"));
  EXPECT_FALSE(writer.send("4"));
  writer.close();
  const tb::Message message = reader.receive();
  EXPECT_EQ(std::pair(message.sequence(), message.dropped()), std::pair(3UL, 2UL));
  EXPECT_ERROR(tb::Closed, "dropped 3", reader.receive());
}

TEST_F(Channels, CarryTensorsThatKeepTheirRoom) {
  const tb::Writer writer = bus.writer("c", {.capacity = 1000});
  const tb::Reader reader = bus.reader("c");
  Bytes bytes = random_bytes(600);
  const tb::Tensor strided = tb::from_blob(bytes.data(), {20, 30}, tb::uint8).permute({1, 0});
  writer.send({{"x", strided}, {"none", tb::empty({0, 3}, tb::bfloat16)}});
  std::optional<tb::Tensor> kept = reader.receive()["x"];
  EXPECT_ERROR(tb::Timeout, "full", writer.send(view(bytes), {.timeout = 0s}));
  EXPECT_TRUE(same_bytes(bytes_of(*kept), bytes_of(strided.copy_to("cpu"))));
  EXPECT_FALSE(kept->writable());
  kept.reset();

  tb::Claim claim = writer.claim({{"y", {{2}, tb::int64}}});
  claim["y"].data<std::int64_t>()[1] = -5;
  claim.commit();
  EXPECT_EQ(reader.receive()["y"].data<const std::int64_t>()[1], -5);
  EXPECT_ERROR(tb::InvalidArgument, "sim:0", writer.send({{"x", strided.copy_to("sim:0")}}));
}

TEST_F(Channels, ResumeAnIndexAtItsFirstUnconsumedMessage) {
  const tb::Writer writer = bus.writer("c");
  for (const char* text : {"a", "b"}) writer.send(text);
  std::optional<tb::Message> held;
  {
    const tb::Reader first = bus.reader("c");
    EXPECT_ERROR(tb::AlreadyExists, "reader 0", bus.reader("c", {.timeout = 0s}));
    held = first.receive();
  }
  EXPECT_ERROR(tb::AlreadyExists, "holds", bus.reader("c", {.timeout = 0s}));
  held.reset();
  EXPECT_EQ(words(bus.reader("c").receive()), "b");
  EXPECT_ERROR(tb::InvalidArgument, "readers=1", bus.reader("c", {.index = 1}));
}

TEST_F(Channels, HaveOneWriterAndStayUntilReadToTheEnd) {
  const tb::Writer writer = bus.writer("c", {.readers = 2});
  EXPECT_ERROR(tb::AlreadyExists, "its writer", bus.writer("c"));
  writer.send("last");
  writer.close();
  EXPECT_ERROR(tb::Closed, "closed", writer.send("late"));
  for (const int index : {0, 1}) {
    const tb::Reader reader = bus.reader("c", {.index = index, .timeout = 0s});
    EXPECT_EQ(words(reader.receive()), "last");
    EXPECT_ERROR(tb::Closed, "closed", reader.receive());
    EXPECT_ERROR(tb::NotFound, "", bus.reader("c", {.index = index, .timeout = 0s}));
  }
  EXPECT_ERROR(tb::NotFound, "read to its end", bus.describe("c"));
}

TEST_F(Channels, EndUncleanlyWhenAnExceptionDestroysTheWriter) {
  std::optional<tb::Reader> reader;
  try {
    const tb::Writer writer = bus.writer("c");
    reader = bus.reader("c");
    writer.send("sent");
    throw std::logic_error("the engine failed");
  } catch (const std::logic_error&) {
  }
  EXPECT_EQ(words(reader->receive()), "sent");
  EXPECT_ERROR(tb::PeerDied, "aborted", reader->receive());
}

TEST_F(Channels, AndSnapshotsDoNotTakeEachOthersNames) {
  const tb::Writer writer = bus.writer("c");
  bus.publish("s", tb::Tensors{});
  EXPECT_ERROR(tb::InvalidArgument, "is a channel", bus.publish("c", tb::Tensors{}));
  EXPECT_ERROR(tb::InvalidArgument, "is a channel", bus.open("c"));
  EXPECT_ERROR(tb::InvalidArgument, "is a snapshot", bus.writer("s"));
  EXPECT_ERROR(tb::InvalidArgument, "is a snapshot", bus.reader("s"));
  EXPECT_ERROR(tb::InvalidArgument, "not a token stream", bus.token_reader("c"));
}

TEST_F(Channels, HaveADescriptorThatIsReadableJustWhileSomethingWaits) {
  const tb::Writer writer = bus.writer("c");
  const tb::Reader reader = bus.reader("c");
  const int descriptor = reader.descriptor();
  EXPECT_FALSE(is_readable(descriptor));
  for (const char* text : {"a", "b"}) writer.send(text);
  for (const char* text : {"a", "b"}) {
    EXPECT_TRUE(is_readable(descriptor));
    EXPECT_EQ(words(reader.try_receive().value()), text);
  }
  EXPECT_FALSE(is_readable(descriptor));
  EXPECT_FALSE(reader.try_receive());
  bus.close();
  EXPECT_TRUE(is_readable(descriptor));
  EXPECT_ERROR(tb::Closed, "writer has closed", reader.try_receive());
  EXPECT_TRUE(is_readable(descriptor));
}

TEST_F(Channels, LetCloseEndAnotherThreadsWait) {
  const tb::Writer full = bus.writer("full", {.capacity = 1});
  full.send("x");
  auto sending = std::async(std::launch::async, [&] { full.send("y"); });
  const tb::Writer idle = bus.writer("idle");
  const tb::Reader reader = bus.reader("idle");
  auto receiving = std::async(std::launch::async, [&] { static_cast<void>(reader.receive()); });
  EXPECT_EQ(receiving.wait_for(20ms), std::future_status::timeout);
  full.close();
  reader.close();
  EXPECT_ERROR(tb::Closed, "writer is closed", sending.get());
  EXPECT_ERROR(tb::Closed, "reader is closed", receiving.get());

  tb::Claim claim = idle.claim(1);
  EXPECT_ERROR(tb::InvalidArgument, "has a claim", idle.send("x"));
  idle.close();
  EXPECT_ERROR(tb::Closed, "writer is closed", claim.commit());
}

TEST_F(Channels, DeliverOnlyOnceTheStreamHasPassedTheSend) {
  const tb::Writer writer = bus.writer("c");
  const tb::Reader reader = bus.reader("c");
  const tb::Stream stream = tb::Stream::create("sim:0");
  Hold hold(stream);
  writer.send("ready", {.stream = stream});
  writer.send("later");
  EXPECT_ERROR(tb::Timeout, "no message", reader.receive(20ms));
  hold.release();
  writer.close();
  EXPECT_EQ(words(reader.receive(0s)), "ready");
  EXPECT_EQ(words(reader.receive(0s)), "later");
}

TEST_F(Channels, EndForBothSidesWhenAStreamFails) {
  const tb::Writer writer = bus.writer("c");
  const tb::Reader reader = bus.reader("c");
  SIM(fail)("query_event", 0, TB_DEVICE_ERROR);
  writer.send("never", {.stream = tb::Stream("sim:0")});
  EXPECT_ERROR(tb::PeerDied, "has failed", reader.receive(20s));
  EXPECT_ERROR(tb::DeviceError, "has failed", writer.send("x"));
}

}  // namespace
}  // namespace test
