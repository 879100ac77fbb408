// Atomic operations, signals, and waiting for them.
#include <cmath>
#include <thread>

#include "ranks.hpp"

namespace {

using namespace test;
using namespace std::chrono_literals;
using enum tb::AtomicOp;
using enum tb::Compare;

template <class T>
void expect_each_operation(const tb::Group& group) {
  SCOPED_TRACE(tb::dtype_of<T>.name());
  const tb::Tensor cells = symmetric<T>(group, {77, 12, 77});
  const tb::Tensor cell = cells.select(0, 1);
  const int other = next_rank(group);
  const auto minus_one = static_cast<T>(-1);
  struct Step {
    tb::AtomicOp op;
    T operand;
    T result;
  };
  std::vector<Step> steps{
      {add, 5, 17},       {min, 20, 17},
      {min, 9, 9},        {max, 3, 9},
      {max, 30, 30},      {max, minus_one, std::is_signed_v<T> ? 30 : minus_one},
      {exchange, 13, 13}, {add, minus_one, 12}};
  if (std::is_integral_v<T>) {
    steps.insert(steps.end(), {{bitwise_and, 6, 4}, {bitwise_or, 5, 5}, {bitwise_xor, 9, 12}});
  }
  T before = 12;
  for (const Step& step : steps) {
    EXPECT_EQ(group.atomic<T>(cell, step.op, step.operand, other), before);
    before = step.result;
  }
  EXPECT_EQ(group.compare_exchange<T>(cell, 11, 1, other), T{12});
  EXPECT_EQ(group.atomic_load<T>(cell, other), T{12});
  EXPECT_EQ(group.compare_exchange<T>(cell, 12, static_cast<T>(other), other), T{12});
  group.barrier();
  EXPECT_EQ(values_of<T>(cells), (std::vector<T>{77, static_cast<T>(group.rank()), 77}));
}

TEST(GroupAtomics, ApplyEachOperationToEachTypeAndReturnTheEarlierValue) {
  on_ranks(2, [](const tb::Group& group) {
    expect_each_operation<std::int32_t>(group);
    expect_each_operation<std::uint32_t>(group);
    expect_each_operation<std::int64_t>(group);
    expect_each_operation<std::uint64_t>(group);
    expect_each_operation<float>(group);
    expect_each_operation<double>(group);
  });
}

TEST(GroupAtomics, KeepANanAndCompareBits) {
  on_ranks(1, [](const tb::Group& group) {
    const tb::Tensor cell = symmetric<float>(group, {0.0F});
    static_cast<void>(group.compare_exchange<float>(cell, -0.0F, 5, 0));
    EXPECT_EQ(group.atomic<float>(cell, min, NAN, 0), 0.0F);
    EXPECT_TRUE(std::isnan(group.atomic<float>(cell, max, 1, 0)));
    EXPECT_TRUE(std::isnan(group.compare_exchange<float>(cell, NAN, 2, 0)));
    EXPECT_EQ(group.atomic_load<float>(cell, 0), 2.0F);
  });
}

TEST(GroupAtomics, LoseNoUpdateUnderContention) {
  constexpr int turns = 5000;
  on_ranks(4, [](const tb::Group& group) {
    const tb::Tensor counter = symmetric<int>(group, {0});
    const tb::Tensor total = symmetric<double>(group, {0});
    const tb::Tensor highest = symmetric<std::int64_t>(group, {0});
    const tb::Tensor drawn = ordinary(std::vector(4 * turns, 0));
    for (int turn = 0; turn < turns; ++turn) {
      const int ticket = group.atomic<int>(counter, add, 1, 0);
      ++drawn.select(0, ticket).data<int>()[0];
      group.atomic<double>(total, add, 0.5, 1);
      group.atomic<std::int64_t>(highest, max, ticket, 2);
      ASSERT_GE(group.atomic_load<std::int64_t>(highest, 2), ticket);
    }
    group.all_reduce(drawn);
    EXPECT_EQ(values_of<int>(drawn), std::vector(4 * turns, 1));
    EXPECT_EQ(group.atomic_load<double>(total, 1), 2.0 * turns);
    EXPECT_EQ(group.atomic_load<std::int64_t>(highest, 2), 4 * turns - 1);
  });
}

TEST(GroupAtomics, MakeALockThatGuardsPlainMemory) {
  on_ranks(3, [](const tb::Group& group) {
    const tb::Tensor lock = symmetric<int>(group, {0});
    const tb::Tensor count = group.peer(symmetric<int>(group, {0}), 1);
    for (int turn = 0; turn < 2000; ++turn) {
      while (group.compare_exchange<int>(lock, 0, group.rank() + 1, 0) != 0)
        std::this_thread::yield();
      ++*count.data<int>();
      ASSERT_EQ(group.atomic<int>(lock, exchange, 0, 0), group.rank() + 1);
    }
    group.barrier();
    EXPECT_EQ(*count.data<int>(), 6000);
  });
}

TEST(GroupAtomics, RefuseWhatIsNotOneAlignedSymmetricWord) {
  on_ranks(1, [](const tb::Group& group) {
    const tb::Tensor pair = symmetric<int>(group, {1, 2});
    const tb::Tensor cell = pair.select(0, 0);
    const tb::Tensor bytes = group.register_buffer(tb::empty({9}, tb::uint8).slice(0, 1, 9));
    using Bad = tb::InvalidArgument;
    EXPECT_ERROR(Bad, "one element", group.atomic<int>(pair, add, 1, 0));
    EXPECT_ERROR(Bad, "int32, not int64", group.atomic<std::int64_t>(cell, add, 1, 0));
    EXPECT_ERROR(Bad, "symmetric", group.atomic_load<int>(ordinary<int>({0}), 0));
    EXPECT_ERROR(Bad, "out of range", group.compare_exchange<int>(cell, 1, 5, 1));
    EXPECT_ERROR(Bad, "has only", group.atomic<float>(cell.view(tb::float32), bitwise_or, 1, 0));
    EXPECT_ERROR(Bad, "aligned",
                 group.atomic<int>(tb::from_blob(bytes.data<void>(), {}, tb::int32), add, 1, 0));
    EXPECT_ERROR(
        tb::PermissionDenied, "read-only",
        group.atomic<int>(tb::from_blob(cell.data<const int>(), {}, tb::int32), add, 1, 0));
    EXPECT_EQ(values_of<int>(pair), (std::vector{1, 2}));
  });
}

TEST(GroupSignals, VouchForTheirDataRoundARing) {
  on_ranks(3, [](const tb::Group& group) {
    const tb::Tensor inbox = symmetric(group, std::vector(1000, 0));
    const tb::Tensor signal = symmetric<std::uint64_t>(group, {0});
    for (int hop = group.rank(); hop < 600; hop += 3) {
      group.wait_until<std::uint64_t>(signal, equal, static_cast<std::uint64_t>(hop),
                                      {.source = previous_rank(group)});
      ASSERT_EQ(values_of<int>(inbox), std::vector(1000, hop));
      group.put_signal(inbox, ordinary(std::vector(1000, hop + 1)), signal, hop + 1,
                       next_rank(group));
    }
  });
}

TEST(GroupSignals, AddUpFromManyRanks) {
  on_ranks(5, [](const tb::Group& group) {
    const tb::Tensor inbox = symmetric(group, std::vector(5, -1));
    const tb::Tensor signal = symmetric<int>(group, {0});
    const tb::Tensor own = ordinary<int>({group.rank()}).select(0, 0);
    for (int rank = 0; rank < 5; ++rank) {
      group.put_signal(inbox.select(0, group.rank()), own, signal, 2, rank, {.add = true});
    }
    group.wait_until<int>(signal, greater_equal, 10);
    EXPECT_EQ(values_of<int>(inbox), (std::vector{0, 1, 2, 3, 4}));
  });
}

TEST(GroupSignals, CompareInEachWay) {
  on_ranks(1, [](const tb::Group& group) {
    const tb::Tensor signal = symmetric<int>(group, {-1});
    const auto outcomes = [&](tb::Compare compare) {
      std::string marks;
      for (const int value : {-2, -1, 0})
        marks += group.test<int>(signal, compare, value) ? 'y' : '-';
      return marks;
    };
    EXPECT_EQ(outcomes(equal), "-y-");
    EXPECT_EQ(outcomes(not_equal), "y-y");
    EXPECT_EQ(outcomes(less), "--y");
    EXPECT_EQ(outcomes(less_equal), "-yy");
    EXPECT_EQ(outcomes(greater), "y--");
    EXPECT_EQ(outcomes(greater_equal), "yy-");
    EXPECT_TRUE(group.test<unsigned>(signal.view(tb::uint32), greater, 0));
  });
}

TEST(GroupSignals, AreAwaitedAllOrAny) {
  on_ranks(2, [](const tb::Group& group) {
    const tb::Tensor signals = symmetric<int>(group, {0, 0, 0});
    for (const int index : {2, 0, 1}) {
      if (group.rank() == 0) {
        group.atomic<int>(signals.select(0, index), exchange, 10 + index, 1);
      } else {
        EXPECT_EQ(group.wait_any<int>(signals, equal, 10 + index), index);
        EXPECT_EQ(group.test<int>(signals, greater, 0), index == 1);
      }
      group.barrier();
    }
    const tb::Tensor awaited = group.rank() == 1 ? signals : signals.slice(0, 0, 0);
    group.wait_until<int>(awaited, greater, 0, {.timeout = 0s});
  });
}

TEST(GroupSignals, ATimeoutGivesTheValuesAndFailsNothing) {
  on_ranks(2, [](const tb::Group& group) {
    const tb::Tensor signals = symmetric<int>(group, {9, 4});
    EXPECT_ERROR(tb::Timeout, "signal 1 at 4, and awaited to be >= 7",
                 group.wait_until<int>(signals, greater_equal, 7, {.timeout = 5ms}));
    EXPECT_ERROR(tb::Timeout, "== 7", group.wait_any<int>(signals, equal, 7, {.timeout = 0s}));
    expect_working(group);
  });
}

TEST(GroupSignals, RefuseBadArgumentsBeforeAnyDataMoves) {
  on_ranks(1, [](const tb::Group& group) {
    const tb::Tensor data = symmetric<int>(group, {1});
    const tb::Tensor signal = symmetric<int>(group, {2});
    const tb::Tensor local = ordinary<int>({3});
    using Bad = tb::InvalidArgument;
    EXPECT_ERROR(Bad, "does not fit", group.put_signal(data, local, signal, INT64_MAX, 0));
    EXPECT_ERROR(Bad, "integer", group.put_signal(data, local, signal.view(tb::float32), 1, 0));
    EXPECT_ERROR(Bad, "signal is not within", group.put_signal(data, local, local, 1, 0));
    EXPECT_ERROR(Bad, "destination is not within", group.put_signal(local, data, signal, 1, 0));
    EXPECT_ERROR(Bad, "symmetric", group.wait_until<int>(local, equal, 3));
    EXPECT_ERROR(Bad, "int32, not int64", group.test<std::int64_t>(signal, equal, 2));
    EXPECT_ERROR(Bad, "source 1", group.wait_until<int>(signal, equal, 2, {.source = 1}));
    EXPECT_ERROR(Bad, "no signals", group.wait_any<int>(signal.slice(0, 0, 0), equal, 2));
    EXPECT_EQ((std::vector{*data.data<int>(), *signal.data<int>()}), (std::vector{1, 2}));
  });
}

}  // namespace
