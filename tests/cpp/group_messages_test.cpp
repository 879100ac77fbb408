// Send and receive.
#include <algorithm>
#include <random>

#include "ranks.hpp"

namespace {

using namespace test;
using namespace std::chrono_literals;

/// Messages, each cut from another part of one pool, and received between guard bytes.
class Post {
 public:
  explicit Post(const tb::Group& group)
      : pool_(random_bytes(longest + 4096)),
        sources_{ordinary(pool_), symmetric(group, pool_)},
        landing_(group.empty({longest + 64}, tb::uint8)) {}

  static constexpr std::int64_t longest = mebibyte + 1;

  [[nodiscard]] tb::Tensor source(std::int64_t bytes, int number, bool is_symmetric) const {
    return sources_.at(is_symmetric ? 1 : 0).slice(0, number % 4096, number % 4096 + bytes);
  }

  [[nodiscard]] tb::Tensor destination(std::int64_t bytes) const {
    tb::fill_bytes(landing_.slice(0, 0, bytes + 64), 0xEE);
    return landing_.slice(0, 31, 31 + bytes);
  }

  [[nodiscard]] testing::AssertionResult has_arrived(std::int64_t bytes, int number) const {
    Bytes expected(static_cast<std::size_t>(bytes + 64), 0xEE);
    std::copy_n(pool_.begin() + number % 4096, bytes, expected.begin() + 31);
    return same_bytes(bytes_of(landing_.slice(0, 0, bytes + 64)), expected);
  }

 private:
  Bytes pool_;
  std::array<tb::Tensor, 2> sources_;
  tb::Tensor landing_;
};

TEST(GroupMessages, GoRoundARingAtEveryLength) {
  for (const int ranks : {1, 2, 3}) {
    on_ranks(ranks, [](const tb::Group& group) {
      const Post post(group);
      int number = 0;
      for (std::int64_t power = 1; power < Post::longest; power *= 2) {
        for (const std::int64_t bytes : {power - 1, power, power + 1}) {
          number += 7;
          group.send_receive(post.source(bytes, number + group.rank(), number % 2 == 0),
                             next_rank(group), post.destination(bytes), previous_rank(group));
          ASSERT_TRUE(post.has_arrived(bytes, number + previous_rank(group))) << bytes;
        }
      }
    });
  }
}

TEST(GroupMessages, ArriveInOrderFromEachSenderWhateverTheirMix) {
  on_ranks(3, [](const tb::Group& group) {
    const Post post(group);
    std::mt19937_64 common(3);
    for (int number = 0; number < 3000; ++number) {
      const auto bytes = static_cast<std::int64_t>(common() % (1U << common() % 19));
      const bool is_symmetric = common() % 2 == 0;
      const int sender = 1 + static_cast<int>(common() % 2);
      if (group.rank() == sender) group.send(post.source(bytes, number, is_symmetric), 0);
      if (group.rank() != 0) continue;
      group.receive(post.destination(bytes), sender);
      ASSERT_TRUE(post.has_arrived(bytes, number)) << "message " << number;
    }
  });
}

TEST(GroupMessages, LeaveTheSourceFreeToChangeOnceSent) {
  on_ranks(2, [](const tb::Group& group) {
    const tb::Tensor buffer = group.empty({300'000}, tb::uint8);
    for (std::uint8_t round = 0; round < 50; ++round) {
      if (group.rank() == 0) {
        tb::fill_bytes(buffer, round);
        group.send(buffer, 1);
      } else {
        group.receive(buffer, 0);
        ASSERT_TRUE(same_bytes(bytes_of(buffer), Bytes(300'000, round)));
      }
    }
  });
}

TEST(GroupMessages, ComeFromMemoryThatTheReceiverCannotReach) {
  on_ranks(2, [](const tb::Group& group) {
    const Bytes bytes = random_bytes(300'000);
    const tb::Group alone = *group.split(group.rank());
    const tb::Tensor destination = ordinary(Bytes(bytes.size()));
    group.send_receive(symmetric(alone, bytes), next_rank(group), destination, next_rank(group));
    EXPECT_TRUE(same_bytes(bytes_of(destination), bytes));
  });
}

TEST(GroupMessages, ThatAreShortWaitForTheirReceiverEvenAfterTheSenderLeaves) {
  on_ranks(2, [](const tb::Group& group) {
    const tb::Group team = *group.split(0, -group.rank());
    if (group.rank() == 0) {
      group.send(ordinary<int>({1}), 1);
      team.send(ordinary<int>({2}), 0);
      team.close();
    }
    group.barrier();
    if (group.rank() == 0) return;
    const tb::Tensor received = ordinary<int>({0, 0});
    team.receive(received.slice(0, 1, 2), 1);
    group.receive(received.slice(0, 0, 1), 0);
    EXPECT_EQ(values_of<int>(received), (std::vector{1, 2}));
  });
}

TEST(GroupMessages, ATimeoutBeforeAnythingMovesLosesNothing) {
  on_ranks(1, [](const tb::Group& group) {
    const tb::Tensor received = ordinary(std::vector(1000, 0));
    EXPECT_ERROR(tb::Timeout, "nothing was moved", group.receive(received, 0, {.timeout = 2ms}));
    int sent = 0;
    EXPECT_TRUE(throws<tb::Timeout>("nothing was moved", [&] {
      for (; sent < 100'000; ++sent) {
        group.send(ordinary(std::vector(1000, sent)), 0, {.timeout = 0s});
      }
    }));
    ASSERT_GT(sent, 1);
    for (int number = 0; number < sent; ++number) {
      group.receive(received, 0, {.timeout = 0s});
      ASSERT_EQ(values_of<int>(received), std::vector(1000, number));
    }
    EXPECT_ERROR(tb::Timeout, "nothing was moved", group.receive(received, 0, {.timeout = 0s}));
  });
}

TEST(GroupMessages, ATimeoutHalfwayFailsTheGroup) {
  on_ranks(1, [](const tb::Group& group) {
    const tb::Tensor bytes = ordinary(Bytes(4 * mebibyte));
    EXPECT_ERROR(tb::Timeout, "timed out", group.send(bytes, 0, {.timeout = 2ms}));
    EXPECT_ERROR(tb::Timeout, "timed out", group.receive(bytes, 0));
  });
}

TEST(GroupMessages, OneThatDoesNotFitFailsTheGroupAndWritesNothing) {
  for (const tb::Tensor& sent : {ordinary<int>({1, 2, 3}), ordinary<float>({1, 2})}) {
    on_ranks(2, [&](const tb::Group& group) {
      const tb::Tensor received = ordinary<int>({7, 7});
      if (group.rank() == 0) {
        group.send(sent, 1);
      } else {
        EXPECT_ERROR(tb::InvalidArgument, "the destination has 2 int32",
                     group.receive(received, 0));
      }
      EXPECT_ERROR(tb::InvalidArgument, "than rank 0 sent", group.barrier());
      EXPECT_EQ(values_of<int>(received), (std::vector{7, 7}));
    });
  }
}

TEST(GroupMessages, BadArgumentsSendNothing) {
  on_ranks(1, [](const tb::Group& group) {
    const tb::Tensor values = ordinary<int>({1, 2, 3, 4});
    using Bad = tb::InvalidArgument;
    EXPECT_ERROR(Bad, "out of range", group.send(values, 1));
    EXPECT_ERROR(Bad, "out of range", group.send_receive(values, 0, ordinary<int>({0}), -1));
    EXPECT_ERROR(Bad, "contiguous", group.send(values.slice(0, 0, 4, 2), 0));
    EXPECT_ERROR(Bad, "overlaps", group.send_receive(values, 0, values, 0));
    EXPECT_ERROR(Bad, "timeout", group.send(values, 0, {.timeout = -1s}));
    EXPECT_ERROR(tb::Timeout, "nothing was moved", group.receive(values, 0, {.timeout = 0s}));
  });
}

}  // namespace
