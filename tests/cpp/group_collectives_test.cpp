// Every collective beside a plain reference. As each rank is compared with the same bytes, in every
// arrangement, the results are also identical on all ranks and by all paths.
#include <algorithm>

#include "group/tuning.hpp"
#include "ranks.hpp"
#include "trial_maker.hpp"

namespace {

using namespace test;
using enum Collective;

constexpr std::array reductions{all_reduce, reduce, reduce_scatter};
constexpr std::array collectives{broadcast,  all_gather,        uneven_all_gather,
                                 all_to_all, uneven_all_to_all, all_reduce,
                                 reduce,     reduce_scatter};

/// Beyond this, the time goes on bytes and not on calls.
constexpr std::size_t short_bytes = 8192;

std::size_t blocks_in(Collective collective, int ranks) {
  const bool whole = collective == broadcast || collective == all_reduce || collective == reduce;
  return whole ? 1 : static_cast<std::size_t>(ranks);
}

/// A script of calls, which draws whatever its caller leaves open.
class Script : public TrialMaker {
 public:
  explicit Script(int ranks)
      : TrialMaker(ranks), ranks_(ranks), turn_(below(arrangements.size())) {}

  /// A long call gets a dtype whose reference is quick, and whose pool of data is shared.
  tb::DType dtype_for(std::size_t bytes) {
    return one_of(bytes <= short_bytes ? reducible_dtypes()
                                       : std::vector{tb::float32, tb::float64});
  }

  /// In as many arrangements as asked, which take turns.
  void add(const Trial& trial, std::size_t times) {
    while (times-- > 0) runs_.push_back({trial, arrangements[turn_++ % arrangements.size()]});
  }

  void add(Collective collective, tb::DType dtype, std::size_t count, std::size_t times) {
    add(make(collective, dtype, count, one_of(reductions_of(dtype))), times);
  }

  void add_as(const Trial& trial, const Arrangement& arrangement) {
    runs_.push_back({trial, arrangement});
  }

  void run(tb::Device device = {}) const { expect_results(ranks_, runs_, device); }

 private:
  int ranks_;
  std::size_t turn_;
  std::vector<test::Run> runs_;
};

class GroupCollective : public testing::TestWithParam<Collective> {};

INSTANTIATE_TEST_SUITE_P(, GroupCollective, testing::ValuesIn(collectives),
                         [](const auto& entry) { return name_of(entry.param); });

TEST_P(GroupCollective, MatchesTheReferenceAroundEveryPowerOfTwo) {
  for (int ranks = 1; ranks <= 8 && !HasFailure(); ++ranks) {
    Script script(ranks);
    const std::size_t longest = ranks <= 3 ? mebibyte : mebibyte / 4;
    for (std::size_t bytes = 1; bytes * blocks_in(GetParam(), ranks) <= longest; bytes *= 2) {
      const tb::DType dtype = script.dtype_for(bytes * blocks_in(GetParam(), ranks));
      const std::size_t count = std::max<std::size_t>(bytes / (dtype.bits / 8U), 1);
      for (const std::size_t near : {count - 1, count, count + 1, count + script.below(count)}) {
        script.add(GetParam(), dtype, near, bytes <= short_bytes ? 3 : 1);
      }
    }
    script.run();
  }
}

TEST_P(GroupCollective, MatchesTheReferenceBeyondAMegabyteInEveryArrangement) {
  for (const int ranks : {2, 5}) {
    Script script(ranks);
    const std::size_t count = 300'007 / blocks_in(GetParam(), ranks == 2 ? 1 : ranks);
    script.add(GetParam(), tb::float32, count, arrangements.size());
    script.run();
  }
}

TEST(GroupCollectives, MatchTheReferenceOnTensorsThatOutgrowTheCache) {
  Script script(3);
  const std::size_t count = tb::group::tuning::streaming_bytes / 3 / sizeof(double) + 11;
  for (const Collective collective : {broadcast, all_gather, all_to_all, all_reduce}) {
    script.add(collective, tb::float64, count / blocks_in(collective, 3), arrangements.size());
  }
  script.run();
}

TEST(GroupCollectives, ReduceEveryDtypeByEveryOperation) {
  for (const int ranks : {1, 2, 3, 8}) {
    Script script(ranks);
    for (const tb::DType dtype : reducible_dtypes()) {
      for (const tb::ReduceOp op : reductions_of(dtype)) {
        script.add(script.make(script.one_of(reductions), dtype, 1 + script.below(7), op), 1);
        script.add(script.make(script.one_of(reductions), dtype, 300 + script.below(300), op), 2);
      }
    }
    script.run();
  }
}

TEST(GroupCollectives, ReduceNarrowElementsOverManySteps) {
  Script script(3);
  for (const Collective collective : reductions) {
    script.add(script.make(collective, tb::uint8, 200'003, tb::ReduceOp::sum), 2);
    script.add(script.make(collective, tb::bfloat16, 100'003, tb::ReduceOp::avg), 2);
  }
  script.run();
}

TEST(GroupCollectives, FollowEachOtherInAnyOrderWithNoBarrier) {
  for (int ranks = 2; ranks <= 8 && !HasFailure(); ++ranks) {
    Script script(ranks);
    for (int call = 0; call < 300; ++call) {
      const std::size_t bytes = std::size_t{1} << script.below(call % 20 == 0 ? 18 : 12);
      const tb::DType dtype = script.dtype_for(bytes * 8);
      script.add(script.one_of(collectives), dtype, script.below(bytes / (dtype.bits / 8U) + 2), 1);
    }
    script.run();
  }
}

class DeviceCollectives : public OnDevice {
 protected:
  /// On sim, everything that is queued takes a millisecond.
  [[nodiscard]] static bool is_real() { return device().type() != "sim"; }
};
ON_EVERY_ACCELERATOR(DeviceCollectives);

TEST_P(DeviceCollectives, MatchTheReferenceInEveryArrangement) {
  for (const int ranks : is_real() ? std::vector{1, 2, 3, 4, 8} : std::vector{3}) {
    Script script(ranks);
    for (const Collective collective : collectives) {
      for (std::size_t run = 0; run < arrangements.size() * (is_real() ? 4 : 1); ++run) {
        const std::size_t bytes = std::size_t{1} << script.below(is_real() ? 18 : 11);
        const tb::DType dtype = script.dtype_for(bytes * 8);
        script.add(collective, dtype, script.below(bytes / (dtype.bits / 8U) + 4), 1);
      }
    }
    script.run(device());
  }
}

TEST_P(DeviceCollectives, MatchTheReferenceOnTensorsThatOutgrowTheScratchMemory) {
  if (!is_real()) GTEST_SKIP() << "it is too slow on sim";
  Script script(2);
  for (const Collective collective : collectives) {
    const bool has_lanes = collective == all_to_all || collective == reduce_scatter;
    const Trial trial =
        script.make(collective, tb::float64, (has_lanes ? 4 : 8) * mebibyte + 3, tb::ReduceOp::sum);
    script.add_as(trial, arrangements[1]);
  }
  script.run(device());
}

TEST(GroupCollectives, NoRankPassesABarrierBeforeAllHaveReachedIt) {
  for (int ranks = 1; ranks <= 8; ++ranks) {
    // Not atomic, so that ThreadSanitizer checks the barrier's ordering too.
    std::vector<int> rounds(static_cast<std::size_t>(ranks));
    on_ranks(ranks, [&](const tb::Group& group) {
      for (int round = 1; round <= 100; ++round) {
        rounds.at(static_cast<std::size_t>(group.rank())) = round;
        group.barrier();
        ASSERT_EQ(std::ranges::count(rounds, round), ranks);
        group.barrier();
      }
    });
  }
}

TEST(GroupCollectives, TakeAnyShapeAndReadOnlySources) {
  on_ranks(2, [](const tb::Group& group) {
    const std::array<int, 4> own{group.rank(), 10, 20, 30};
    const tb::Tensor sum = ordinary<int>({0, 0, 0, 0});
    group.all_reduce(sum.reshape({group.rank() + 1, -1}),
                     tb::from_blob(own.data(), {2, 2}, tb::int32));
    EXPECT_EQ(values_of<int>(sum), (std::vector{1, 20, 40, 60}));
    group.all_gather(sum.slice(0, 0, 2), tb::from_blob(own.data(), {}, tb::int32));
    EXPECT_EQ(values_of<int>(sum), (std::vector{0, 1, 40, 60}));
  });
}

TEST(GroupCollectives, MovePackedElementsInWholeBytes) {
  on_ranks(2, [](const tb::Group& group) {
    const auto own = static_cast<std::uint8_t>(group.rank());
    const tb::Tensor bytes = ordinary<std::uint8_t>({own, 7, 9, own});
    const tb::Tensor packed = tb::from_blob(bytes.data<void>(), {8}, tb::float4_e2m1fn);
    group.all_to_all(packed, packed);
    EXPECT_EQ(bytes_of(bytes), own == 0 ? (Bytes{0, 7, 1, 7}) : (Bytes{9, 0, 9, 1}));
    const tb::Tensor halves = tb::from_blob(bytes.data<void>(), {6}, tb::float4_e2m1fn);
    EXPECT_ERROR(tb::InvalidArgument, "end within a byte", group.all_to_all(halves, halves));
  });
}

}  // namespace
