#include <poll.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "support.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;
using Values = std::vector<std::int64_t>;

template <class T>
Values as_values(std::span<const T> items) {
  Values values(items.size());
  std::ranges::transform(items, values.begin(),
                         [](T item) { return static_cast<std::int64_t>(item); });
  return values;
}

template <class T>
tb::Tensor tensor_of(const Values& values, const tb::Shape& shape, tb::Device device) {
  std::vector<T> narrow(values.size());
  std::ranges::transform(values, narrow.begin(), [](auto value) { return static_cast<T>(value); });
  return tb::from_blob(narrow.data(), shape, tb::dtype_of<T>).copy_to(device);
}

class Tokens : public OnDevice {
 protected:
  void SetUp() override {
    OnDevice::SetUp();
    if (IsSkipped() || device().is_host() || device().supports(tb::Capability::host_access)) return;
    GTEST_SKIP() << "its kernels cannot write the host's memory";
  }

  static tb::Tensor ints(const Values& values, tb::Shape shape = {}) {
    if (shape.empty()) shape = {std::ssize(values)};
    return tensor_of<std::int64_t>(values, shape, device());
  }

  /// Either width, and perhaps transposed in memory.
  tb::Tensor in_any_form(const Values& values, const tb::Shape& shape, bool wide) {
    tb::Tensor plain = wide ? ints(values, shape) : tensor_of<int>(values, shape, device());
    if (shape.size() != 2 || random() % 3 != 0) return plain;
    return plain.permute({1, 0}).copy_to(device()).permute({1, 0});
  }

  Values draw(std::int64_t count, std::uint64_t below) {
    Values values(static_cast<std::size_t>(count));
    std::ranges::generate(values, [&] { return static_cast<std::int64_t>(random() % below); });
    return values;
  }

  PrivateBus bus;
  std::mt19937_64 random{7};
};
ON_EVERY_DEVICE(Tokens);

TEST_P(Tokens, CarryJustTheAcceptedOnesOfAnyShapeAndType) {
  const auto writer =
      bus.token_writer("t", {.max_batch = 1500, .max_tokens = 10, .capacity = 90000});
  const auto reader = bus.token_reader("t");
  for (std::uint64_t round = 0; round < 60; ++round) {
    const std::int64_t batch = std::array{0, 1, 7, 256, 1500}.at(round % 5);
    const auto width = static_cast<std::int64_t>(random() % 10 + 1);
    const bool wide = random() % 2 == 0;
    Values tokens = draw(batch * width, 1U << 31U);
    Values counts = draw(batch, static_cast<std::uint64_t>(width) + 1);
    if (round % 4 == 0) std::ranges::fill(counts, width);
    std::vector<Values> accepted;
    for (auto row = tokens.begin(); const std::int64_t count : counts) {
      accepted.emplace_back(row, row + count);
      if (wide && round % 3 == 0) std::fill(row + count, row + width, INT64_MAX);
      row += width;
    }
    const Values ids = draw(batch, UINT64_MAX);
    const Values states = draw(batch, 4);
    writer.send(in_any_form(tokens, {batch, width}, wide), in_any_form(counts, {batch}, !wide),
                {.request_ids = tensor_of<std::int64_t>(ids, {batch}, round % 2 ? device() : "cpu"),
                 .states = tensor_of<std::uint8_t>(states, {batch}, device()),
                 .stop = round % 7 == 0});
    const tb::Step step = reader.receive(20s);
    ASSERT_EQ(step.sequence(), round);
    ASSERT_EQ(step.stop(), round % 7 == 0);
    ASSERT_EQ(as_values(step.counts()), counts);
    ASSERT_EQ(as_values(step.request_ids().value()), ids);
    ASSERT_EQ(as_values(step.states().value()), states);
    for (std::size_t slot = 0; slot < accepted.size(); ++slot) {
      ASSERT_EQ(as_values(step.tokens(slot)), accepted[slot]);
    }
    EXPECT_ERROR(tb::InvalidArgument, "no slot", step.tokens(accepted.size()));
  }
}

TEST_P(Tokens, CarryTheTopTwentyOfFiveHundredRowsIfTheyFit) {
  const Values tokens = draw(512, 50000);
  const Values top = draw(512 * 20, 50000);
  const tb::StepOptions options{.top_tokens = ints(top, {512, 20}),
                                .top_logprobs = tensor_of<float>(top, {512, 20}, device()),
                                .stop = ints({1})};
  const auto writer = bus.token_writer("t", {.max_batch = 512, .max_tokens = 1});
  writer.send(ints(tokens), {}, options);
  const tb::Step step = bus.token_reader("t").receive(20s);
  EXPECT_TRUE(step.stop());
  EXPECT_FALSE(step.request_ids() || step.states());
  EXPECT_EQ(as_values(step.tokens()), tokens);
  EXPECT_EQ(as_values(step.top_tokens()), top);
  EXPECT_EQ(as_values(step.top_logprobs(3)), Values(top.begin() + 60, top.begin() + 80));
  EXPECT_ERROR(tb::InvalidArgument, "capacity",
               bus.token_writer("small", {.max_batch = 512, .max_tokens = 1, .capacity = 80000})
                   .send(ints(tokens), {}, options));
}

TEST_P(Tokens, BeyondTheLimitsAreRefusedAndTheStreamGoesOn) {
  const auto writer = bus.token_writer("t", {.max_batch = 2, .max_tokens = 2});
  EXPECT_ERROR(tb::InvalidArgument, "max_batch=2", writer.send(ints({1, 2, 3})));
  EXPECT_ERROR(tb::InvalidArgument, "max_tokens=2", writer.send(ints({1, 2, 3}, {1, 3})));
  EXPECT_ERROR(tb::InvalidArgument, "batch is 2", writer.send(ints({1, 2}), ints({1})));
  EXPECT_ERROR(tb::InvalidArgument, "float32", writer.send(tensor_of<float>({1}, {1}, device())));
  EXPECT_ERROR(tb::InvalidArgument, "sim:1", writer.send(ints({1}), ints({1}).copy_to("sim:1")));
  writer.send(ints({5}));
  EXPECT_EQ(bus.token_reader("t").receive(20s).sequence(), 0U);
}

TEST_P(Tokens, WithABadValueNeverReachTheReader) {
  struct Case {
    Values tokens, counts, states;
    const char* words;
  };
  for (const Case& bad :
       {Case{{1, 2}, {1, 2}, {0, 0}, "count"}, Case{{1, 2}, {-1, 1}, {0, 0}, "count"},
        Case{{1, 2}, {1, (1LL << 32) + 1}, {0, 0}, "count"},
        Case{{1, 1LL << 31}, {1, 1}, {0, 0}, "token"}, Case{{1, 2}, {1, 1}, {0, 4}, "state"}}) {
    const auto writer = bus.token_writer("t");
    const auto reader = bus.token_reader("t");
    writer.send(ints({9}));
    EXPECT_ERROR(tb::InvalidArgument, bad.words, [&] {
      writer.send(ints(bad.tokens), ints(bad.counts), {.states = ints(bad.states)});
      writer.close();
    }());
    writer.abort();
    EXPECT_EQ(as_values(reader.receive(0s).tokens()), Values{9});
    EXPECT_ERROR(tb::PeerDied, device().is_host() ? "aborted" : bad.words, reader.receive(0s));
  }
}

TEST_P(Tokens, ThatFindTheRingFullAreCountedOrTimeOut) {
  tb::TokenWriterOptions options{.max_batch = 1, .capacity = 256, .on_full = tb::OnFull::drop};
  const auto dropping = bus.token_writer("drop", options);
  for (const int token : {0, 1, 2, 3, 4}) dropping.send(ints({token}));
  device().synchronize();
  EXPECT_EQ(dropping.dropped(), 3U);
  const auto reader = bus.token_reader("drop");
  EXPECT_EQ(reader.receive(0s).sequence(), 0U);
  dropping.send(ints({5}));
  EXPECT_EQ(reader.receive(0s).sequence(), 1U);
  const tb::Step step = reader.receive(20s);
  EXPECT_EQ(std::tuple(step.sequence(), step.dropped(), step.tokens()[0]), std::tuple(5U, 3U, 5));

  options.on_full = tb::OnFull::block;
  const auto blocking = bus.token_writer("block", options);
  EXPECT_ERROR(tb::Timeout, "reader 0", [&] {
    for (const int token : {0, 1, 2}) blocking.send(ints({token}), {}, {.timeout = 10ms});
    blocking.close();
  }());
}

TEST_P(Tokens, FromTheHostAndTheDeviceKeepOneOrderAndWakeAPoller) {
  const auto writer = bus.token_writer("t");
  const auto reader = bus.token_reader("t");
  pollfd watched{reader.descriptor(), POLLIN, 0};
  for (std::int64_t token = 0; token < 9; ++token) {
    writer.send(tensor_of<int>({token}, {1}, token % 3 == 0 ? "cpu" : device()));
    std::optional<tb::Step> step;
    while (!(step = reader.try_receive())) ASSERT_EQ(::poll(&watched, 1, 20000), 1);
    EXPECT_EQ(as_values(step->tokens()), Values{token});
  }
}

TEST(TokenWriters, RefuseABatchThatADevicesSharedMemoryCannotHold) {
  const PrivateBus bus;
  const auto writer = bus.token_writer("t", {.max_batch = 20000, .max_tokens = 1});
  EXPECT_ERROR(tb::InvalidArgument, "12032 slots",
               writer.send(tb::empty({12033}, tb::int32, "sim:0")));
  writer.send(tensor_of<int>(Values(12032, 7), {12032}, "sim:0"));
  EXPECT_EQ(as_values(bus.token_reader("t").receive(20s).tokens()), Values(12032, 7));
}

TEST(TokenWriters, DoNothingWhenDisabled) {
  const PrivateBus bus;
  const auto writer = bus.token_writer("t", {.enabled = false});
  EXPECT_TRUE(writer.send(tb::empty({1}, tb::int32)));
  writer.close();
  EXPECT_TRUE(bus.list().empty());
}

TEST(TokenWriters, ReadEverythingFromMemoryAtEachReplayOfAGraph) {
  const PrivateBus bus;
  const auto writer = bus.token_writer("t", {.max_batch = 2, .capacity = 256});
  const auto reader = bus.token_reader("t");
  const tb::Stream stream = tb::Stream::create("sim:1");
  const tb::Tensor values = tb::empty({2}, tb::int64, "sim:1");
  const tb::Tensor on_host = tensor_of<int>({1, 1}, {2}, "cpu");
  ASSERT_EQ(SIM(begin_capture)(1, stream.handle()), TB_OK);
  EXPECT_ERROR(tb::InvalidArgument, "freeze", writer.send(values, on_host, {.stream = stream}));
  EXPECT_ERROR(tb::InvalidArgument, "freeze",
               writer.send(values, {}, {.stop = true, .stream = stream}));
  EXPECT_ERROR(tb::Unsupported, "capturing", writer.send(on_host, {}, {.stream = stream}));
  writer.send(values, {}, {.request_ids = values, .stop = values.select(0, 0), .stream = stream});
  void* graph = SIM(end_capture)(1, stream.handle());
  EXPECT_FALSE(reader.try_receive());
  for (std::int64_t round = 0; round < 9; ++round) {
    tb::copy(values, tensor_of<std::int64_t>({round / 8, round}, {2}, "cpu"), {.stream = stream});
    ASSERT_EQ(SIM(replay)(1, graph, stream.handle()), TB_OK);
    const tb::Step step = reader.receive(20s);
    EXPECT_EQ(std::pair(step.sequence(), step.stop()), std::pair(std::uint64_t(round), round == 8));
    EXPECT_EQ(as_values(step.request_ids().value()), (Values{round / 8, round}));
  }
  writer.close();
  ASSERT_EQ(SIM(replay)(1, graph, stream.handle()), TB_OK);
  stream.synchronize();
  EXPECT_ERROR(tb::Closed, "closed", reader.receive(0s));
}

}  // namespace
}  // namespace test
