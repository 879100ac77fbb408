// Puts, gets and contexts.
#include <algorithm>
#include <numeric>

#include "ranks.hpp"

namespace {

using namespace test;

std::vector<int> counting(std::size_t count, int first) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

TEST(GroupTransfers, MoveExactlyTheirBytesAtAnyLengthAndOffset) {
  on_ranks(2, [](const tb::Group& group) {
    const tb::Tensor memory = group.empty({mebibyte + 64}, tb::uint8);
    for (std::int64_t power = 1; power <= std::int64_t{mebibyte}; power *= 2) {
      for (const std::int64_t bytes : {power - 1, power, power + 1}) {
        const std::int64_t at = bytes % 3 == 1 ? 8 : 1 + bytes % 31;
        const auto image_from = [&](int rank) {
          Bytes image = random_bytes(static_cast<std::size_t>(bytes + 63), rank == 0 ? 3 : 4);
          std::fill(image.begin(), image.begin() + at, 0xEE);
          std::fill(image.begin() + at + bytes, image.end(), 0xEE);
          return image;
        };
        const auto middle = [&](const tb::Tensor& whole) { return whole.slice(0, at, at + bytes); };
        const Bytes own = image_from(group.rank());
        const tb::Tensor target = memory.slice(0, 0, std::ssize(own));
        tb::fill_bytes(target, 0xEE);
        group.barrier();
        group.put(middle(target), middle(ordinary(own)), next_rank(group));
        const tb::Tensor fetched = ordinary(Bytes(own.size(), 0xEE));
        group.get(middle(fetched), middle(target), next_rank(group));
        group.barrier();
        ASSERT_TRUE(same_bytes(bytes_of(fetched), own));
        ASSERT_TRUE(same_bytes(bytes_of(target), image_from(next_rank(group))));
      }
    }
  });
}

TEST(GroupTransfers, FollowTheStridesOfBothSides) {
  on_ranks(2, [](const tb::Group& group) {
    const tb::Tensor grid = symmetric(group, std::vector(12, 0)).reshape({3, 4});
    const int base = 100 * group.rank();
    const tb::Tensor source = ordinary(counting(6, base + 1)).reshape({2, 3}).permute({1, 0});
    group.put(grid.slice(1, 3, -1, -2), source, next_rank(group));
    group.barrier();
    const int from = 100 - base;
    EXPECT_EQ(values_of<int>(grid), (std::vector{0, from + 4, 0, from + 1, 0, from + 5, 0, from + 2,
                                                 0, from + 6, 0, from + 3}));
    const tb::Tensor fetched = ordinary(std::vector(6, -1));
    group.get(fetched.slice(0, 0, 6, 2), grid.select(1, 1), next_rank(group));
    EXPECT_EQ(values_of<int>(fetched), (std::vector{base + 4, -1, base + 5, -1, base + 6, -1}));
  });
}

TEST(GroupTransfers, WithinARanksOwnCopyMayOverlap) {
  on_ranks(1, [](const tb::Group& group) {
    const tb::Tensor values = symmetric(group, counting(5000, 0));
    group.put(values.slice(0, 1, 5000), values.slice(0, 0, 4999), 0);
    EXPECT_EQ(values_of<int>(values.slice(0, 1, 5000)), counting(4999, 0));
    group.get(values.slice(0, 0, 4999), values.slice(0, 1, 5000), 0);
    EXPECT_EQ(values_of<int>(values.slice(0, 0, 4999)), counting(4999, 0));
  });
}

TEST(GroupTransfers, ThatDoNotBlockHaveEndedAfterQuiet) {
  on_ranks(4, [](const tb::Group& group) {
    const tb::Tensor rows = symmetric(group, std::vector(4000, -1)).reshape({4, 1000});
    const tb::Tensor own = ordinary(counting(1000, 1000 * group.rank()));
    for (int rank = 0; rank < 4; ++rank) {
      group.put(rows.select(0, group.rank()), own, rank, {.blocking = false});
    }
    group.barrier();
    EXPECT_EQ(values_of<int>(rows), counting(4000, 0));
    const tb::Context context = group.context();
    const tb::Tensor fetched = ordinary(std::vector(4000, -1)).reshape({4, 1000});
    for (int rank = 0; rank < 4; ++rank) {
      context.get(fetched.select(0, rank), rows.select(0, rank), rank, {.blocking = false});
    }
    context.quiet();
    EXPECT_EQ(values_of<int>(fetched), counting(4000, 0));
  });
}

TEST(GroupTransfers, AFlagThatIsPutAfterAFenceVouchesForTheData) {
  on_ranks(2, [](const tb::Group& group) {
    const tb::Tensor data = symmetric(group, std::vector(300, 0));
    const tb::Tensor flag = symmetric<int>(group, {0});
    for (int round = 1; round <= 500; ++round) {
      if (round % 2 == group.rank()) {
        group.put(data, ordinary(counting(300, round)), next_rank(group), {.blocking = false});
        group.fence();
        group.put(flag, ordinary<int>({round}), next_rank(group));
      } else {
        group.wait_until<int>(flag, tb::Compare::equal, round);
        ASSERT_EQ(values_of<int>(data), counting(300, round));
      }
    }
  });
}

TEST(GroupTransfers, ThreadsUseContextsWhileTheirRankAllocates) {
  on_ranks(2, [](const tb::Group& group) {
    const tb::Tensor cells = symmetric(group, std::vector(3 * 200, -1));
    on_threads(4, [&](int thread) {
      if (thread == 3) {
        for (int round = 0; round < 50; ++round) group.free(group.empty({round}, tb::int8));
        return;
      }
      const tb::Context context = thread == 0 ? group.context() : tb::Context(group);
      for (int index = thread; index < 3 * 200; index += 3) {
        // A bare address, which has to be looked up among the regions.
        const tb::Tensor cell = tb::from_blob(cells.data<int>() + index, {1}, tb::int32);
        context.put(cell, ordinary<int>({index}), next_rank(group));
      }
      context.quiet();
    });
    group.barrier();
    EXPECT_EQ(values_of<int>(cells), counting(3 * 200, 0));
  });
}

TEST(GroupTransfers, RefuseBadArgumentsAndWriteNothing) {
  on_ranks(2, [](const tb::Group& group) {
    const tb::Tensor target = symmetric<int>(group, {1, 2, 3});
    const tb::Tensor local = ordinary<int>({7, 8, 9});
    using Bad = tb::InvalidArgument;
    EXPECT_ERROR(Bad, "destination is not within", group.put(local, target, 1));
    EXPECT_ERROR(Bad, "source is not within", group.get(target, local, 1));
    EXPECT_ERROR(Bad, "not within",
                 group.put(tb::from_blob(target.data<int>() + 1, {3}, tb::int32), local, 1));
    EXPECT_ERROR(Bad, "not within",
                 group.put(tb::from_blob(target.data<int>() + 1, {3}, tb::int32,
                                         {.strides = tb::Strides{-1}}),
                           local, 1));
    EXPECT_ERROR(Bad, "rank 2 is out of range", group.put(target, local, 2));
    EXPECT_ERROR(Bad, "rank -1 is out of range", group.get(local, target, -1));
    EXPECT_ERROR(Bad, "out of range", group.put(target.slice(0, 0, 0), local.slice(0, 0, 0), 2));
    EXPECT_ERROR(Bad, "shape", group.put(target, local.slice(0, 0, 2), 1));
    EXPECT_ERROR(Bad, "shape", group.put(target.slice(0, 0, 0), local, 1));
    EXPECT_ERROR(Bad, "float32", group.put(target, local.view(tb::float32), 1));
    EXPECT_ERROR(tb::PermissionDenied, "read-only",
                 group.put(tb::from_blob(target.data<const int>(), {3}, tb::int32), local, 1));
    EXPECT_ERROR(tb::PermissionDenied, "read-only",
                 group.get(tb::from_blob(local.data<const int>(), {3}, tb::int32), target, 1));
    group.barrier();
    EXPECT_EQ(values_of<int>(target), (std::vector{1, 2, 3}));
    EXPECT_EQ(values_of<int>(local), (std::vector{7, 8, 9}));
  });
}

}  // namespace
