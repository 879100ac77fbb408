// Splitting a group into teams.
#include <algorithm>
#include <filesystem>

#include "ranks.hpp"

namespace {

using namespace test;

/// The team has those ranks of the group, in that order, by its own account and by a collective's.
void expect_members(const tb::Group& group, const std::optional<tb::Group>& team,
                    const std::vector<int>& members) {
  const auto own = std::ranges::find(members, group.rank());
  ASSERT_EQ(team.has_value(), own != members.end());
  if (!team) return;
  ASSERT_EQ(team->size(), std::ssize(members));
  EXPECT_EQ(team->rank(), own - members.begin());
  EXPECT_EQ(team->name(), group.name());
  const tb::Tensor gathered = ordinary(std::vector(members.size(), -1));
  team->all_gather(gathered, ordinary<int>({group.rank()}));
  EXPECT_EQ(values_of<int>(gathered), members);
  for (int rank = 0; rank < group.size(); ++rank) {
    const auto index = static_cast<int>(std::ranges::find(members, rank) - members.begin());
    const bool is_member = index < team->size();
    EXPECT_EQ(group.translate(rank, *team), is_member ? std::optional(index) : std::nullopt);
    if (!is_member) continue;
    EXPECT_EQ(team->translate(index, group), rank);
  }
}

std::vector<int> ranks_where(const tb::Group& group, const std::function<bool(int)>& holds) {
  std::vector<int> ranks;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (holds(rank)) ranks.push_back(rank);
  }
  return ranks;
}

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

TEST(GroupTeams, EveryStridedSplitHasItsRanksOrIsRefused) {
  on_ranks(5, [](const tb::Group& group) {
    for (int start = -1; start <= 5; ++start) {
      for (int stride = -3; stride <= 3; ++stride) {
        std::vector<int> members;
        for (int rank = start; rank >= 0 && rank < 5 && std::ranges::count(members, rank) == 0;
             rank += stride) {
          members.push_back(rank);
          const auto size = static_cast<int>(members.size());
          expect_members(group, group.split_strided(start, stride, size), members);
        }
        EXPECT_ERROR(tb::InvalidArgument, "distinct ranks",
                     group.split_strided(start, stride, static_cast<int>(members.size()) + 1));
      }
    }
    EXPECT_ERROR(tb::InvalidArgument, "distinct ranks", group.split_strided(0, 1, 0));
    EXPECT_ERROR(tb::InvalidArgument, "distinct ranks", group.split_strided(1, INT32_MAX, 3));
  });
}

TEST(GroupTeams, RowsAndColumnsMayBeRagged) {
  on_ranks(7, [](const tb::Group& group) {
    for (const int length : {1, 2, 3, 7, 9}) {
      const auto [row, column] = group.split_2d(length);
      const int own = group.rank();
      expect_members(group, row,
                     ranks_where(group, [&](int rank) { return rank / length == own / length; }));
      expect_members(group, column,
                     ranks_where(group, [&](int rank) { return rank % length == own % length; }));
    }
  });
}

TEST(GroupTeams, ColoursAreOrderedByKeyAndThenByRank) {
  on_ranks(7, [](const tb::Group& group) {
    const std::array<std::optional<std::int64_t>, 7> colors{-5, INT64_MAX, -5, {},
                                                            -5, INT64_MAX, 0};
    const std::array<std::int64_t, 7> keys{1, 0, INT64_MIN, 0, 1, -1, 0};
    const std::array<std::vector<int>, 7> teams{
        {{2, 0, 4}, {5, 1}, {2, 0, 4}, {}, {2, 0, 4}, {5, 1}, {6}}};
    const auto own = static_cast<std::size_t>(group.rank());
    expect_members(group, group.split(colors[own], keys[own]), teams[own]);
    EXPECT_FALSE(group.split(std::nullopt));
  });
}

TEST(GroupTeams, SplitAgainAndUseTheMemoryOfTheirAncestors) {
  on_ranks(6, [](const tb::Group& group) {
    const tb::Tensor values = symmetric(group, std::vector(2000, 1 << group.rank()));
    const std::optional<tb::Group> backwards = group.split_strided(5, -1, 5);
    if (!backwards) return;
    const std::optional<tb::Group> odd = backwards->split_strided(0, 2, 3);
    expect_members(group, odd, {5, 3, 1});
    if (!odd) return;
    EXPECT_EQ(odd->translate(1, *backwards), 2);
    EXPECT_EQ(odd->atomic_load<int>(values.select(0, 0), 0), 1 << 5);
    odd->all_reduce(values);
    EXPECT_EQ(values_of<int>(values), std::vector(2000, 0b101010));
  });
}

TEST(GroupTeams, ThatAreDisjointNeverWaitForEachOther) {
  on_ranks(4, [](const tb::Group& group) {
    const tb::Tensor done = symmetric<int>(group, {0});
    const tb::Group team = *group.split(group.rank() / 2);
    // Rank 0 keeps its own team waiting in a collective until the other team has finished.
    if (group.rank() == 0) group.wait_until<int>(done, tb::Compare::equal, 2);
    for (int round = 0; round < 50; ++round) {
      const tb::Tensor values = symmetric(team, std::vector(1000, group.rank() + round));
      team.all_reduce(values);
      ASSERT_EQ(values_of<int>(values), std::vector(1000, 2 * round + (group.rank() < 2 ? 1 : 5)));
    }
    if (group.rank() >= 2) group.atomic<int>(done, tb::AtomicOp::add, 1, 0);
    group.barrier();
  });
}

TEST(GroupTeams, OfOneRankWorkInItsThreadsAtOnce) {
  on_ranks(4, [](const tb::Group& group) {
    const auto [row, column] = group.split_2d(2);
    const std::array teams{row, column, group};
    const std::array sums{group.rank() < 2 ? 1 : 5, group.rank() % 2 == 0 ? 2 : 4, 6};
    on_threads(3, [&](int thread) {
      const auto index = static_cast<std::size_t>(thread);
      for (std::size_t count = 1; count < 100'000; count *= 2) {
        const tb::Tensor values = symmetric(teams[index], std::vector(count, group.rank()));
        teams[index].all_reduce(values);
        ASSERT_EQ(values_of<int>(values), std::vector(count, sums[index]));
      }
    });
  });
}

TEST(GroupTeams, AClosedTeamLeavesItsGroupWorkingAndItsTensorsValid) {
  on_ranks(2, [](const tb::Group& group) {
    const tb::Group team = *group.split(0);
    const tb::Tensor values = symmetric<int>(team, {group.rank()});
    const tb::Tensor theirs = team.peer(values, next_rank(team));
    team.close();
    team.close();
    EXPECT_ERROR(tb::Closed, "left the team", team.barrier());
    EXPECT_FALSE(group.is_symmetric(values));
    expect_working(group);
    EXPECT_EQ(*theirs.data<int>(), next_rank(group));
  });
}

TEST(GroupTeams, LeaveNoDescriptorBehind) {
  on_ranks(3, [](const tb::Group& group) {
    const auto count_after = [&](int rounds) {
      for (int round = 0; round < rounds; ++round) {
        static_cast<void>(group.split(group.rank() / 2)->empty({10}, tb::int8));
      }
      group.barrier();
      const std::ptrdiff_t count = group.rank() == 0 ? open_descriptors() : 0;
      group.barrier();
      return count;
    };
    const std::ptrdiff_t before = count_after(1);
    EXPECT_LE(count_after(20), before);
  });
}

TEST(GroupTeams, RefuseBadSplitsOnEveryRank) {
  on_ranks(3, [](const tb::Group& group) {
    const bool odd = group.rank() == 1;
    using Bad = tb::InvalidArgument;
    EXPECT_ERROR(Bad, "disagree", group.split_strided(0, 1, odd ? 2 : 3));
    EXPECT_ERROR(Bad, "disagree", group.split_2d(odd ? 2 : 3));
    EXPECT_ERROR(Bad, "row length of 0", group.split_2d(odd ? 0 : 3));
    EXPECT_ERROR(Bad, "disagree", odd ? group.split(0) : group.split_strided(0, 1, 3));
    EXPECT_ERROR(Bad, "out of range", group.translate(3, group));
    const PrivateBus bus;
    EXPECT_ERROR(Bad, "another group", group.translate(0, bus.join("other", 0, 1)));
    expect_working(group);
  });
}

}  // namespace
