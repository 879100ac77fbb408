// Joining, leaving and aborting. Deaths need processes, and are tested from Python.
#include <latch>

#include "ranks.hpp"

namespace {

using namespace test;
using namespace std::chrono_literals;

/// Calls that wait for the last rank, one for each of the others.
void wait_for_last_rank(const tb::Group& group, const tb::Group& team, const tb::Tensor& signal) {
  const int last = group.size() - 1;
  switch (group.rank()) {
    case 0: return group.all_reduce(ordinary<int>({1}));
    case 1: return static_cast<void>(team.empty({1}, tb::int8));
    case 2: return group.receive(ordinary<int>({1}), last);
    case 3: return group.send(ordinary(Bytes(4 * mebibyte)), last);
    case 4: return group.wait_until<int>(signal, tb::Compare::equal, 1, {.source = last});
    default: return group.wait_until<int>(signal, tb::Compare::equal, 1);
  }
}

TEST(GroupMembership, OneNameServesGroupAfterGroup) {
  const PrivateBus bus;
  on_threads(3, [&](int rank) {
    for (int round = 0; round < 20; ++round) {
      const tb::Group group = bus.join("job", (rank + round) % 3, 3);
      EXPECT_EQ(group.name(), "job");
      EXPECT_EQ(group.rank(), (rank + round) % 3);
      expect_working(group);
    }
  });
}

TEST(GroupMembership, UniqueIdsKeepGroupsApart) {
  const PrivateBus bus;
  const std::array ids{tb::unique_id(), tb::unique_id()};
  on_threads(4, [&](int thread) {
    const tb::Group group = bus.join(ids.at(static_cast<std::size_t>(thread % 2)), thread / 2, 2);
    const tb::Tensor threads = ordinary<int>({0, 0});
    group.all_gather(threads, ordinary<int>({thread}));
    EXPECT_EQ(values_of<int>(threads), (std::vector{thread % 2, thread % 2 + 2}));
  });
  EXPECT_ERROR(tb::InvalidArgument, "not a unique id", bus.join(tb::UniqueId{}, 0, 1));
}

TEST(GroupMembership, ABadJoinSaysWhy) {
  const PrivateBus bus;
  EXPECT_ERROR(tb::InvalidArgument, "its size is 0", bus.join("job", 0, 0));
  EXPECT_ERROR(tb::InvalidArgument, "rank 2 is out of range", bus.join("job", 2, 2));
  EXPECT_ERROR(tb::Timeout, "ranks [0, 2] are missing", bus.join("job", 1, 3, {.timeout = 5ms}));
  const tb::Group group = bus.join("job", 0, 1);
  EXPECT_ERROR(tb::AlreadyExists, "already joined", bus.join("job", 0, 1));
}

TEST(GroupMembership, ADuplicateRankIsRefusedAndTheGroupStillForms) {
  const PrivateBus bus;
  std::latch refused(1);
  on_threads(3, [&](int thread) {
    if (thread == 2) refused.wait();
    try {
      expect_working(bus.join("job", thread / 2, 2));
    } catch (const tb::AlreadyExists&) {
      refused.count_down();
    }
  });
}

TEST(GroupMembership, AnAbortFailsEveryKindOfWaitForGood) {
  on_ranks(7, [](const tb::Group& group) {
    const tb::Group team = *group.split(0);
    const tb::Tensor signal = group.empty({1}, tb::int32);
    *signal.data<int>() = 0;
    const char* words = "rank 6 of the group aborted with status 42";
    if (group.rank() == 6) {
      // Each rank has ended its last call before this one fails the group.
      for (int rank = 0; rank < 6; ++rank) team.receive(ordinary<int>({}), rank);
      group.abort(42);
    } else {
      team.send(ordinary<int>({}), 6);
      EXPECT_ERROR(tb::PeerDied, words, wait_for_last_rank(group, team, signal));
      group.abort(7);
    }
    EXPECT_ERROR(tb::PeerDied, words, group.check());
    EXPECT_ERROR(tb::PeerDied, words, team.barrier());
    EXPECT_ERROR(tb::PeerDied, words, group.put(signal, signal, 0));
    EXPECT_ERROR(tb::PeerDied, words, group.test<int>(signal, tb::Compare::equal, 1));
    EXPECT_EQ(group.lost_ranks(), std::vector{6});
  });
}

TEST(GroupMembership, ARankThatLeavesEarlyFailsEachKindOfWaitForIt) {
  for (int waiter = 0; waiter < 6; ++waiter) {
    std::latch failed(1);
    std::latch ready(7);
    on_ranks(7, [&](const tb::Group& group) {
      const tb::Group team = *group.split(0);
      const tb::Tensor signal = symmetric<int>(group, {0});
      ready.arrive_and_wait();
      if (group.rank() == 6) return;
      const char* words = "rank 6 of the group left";
      if (group.rank() == waiter || waiter == 5) {
        // With no source named, it takes all the others to be waiting too.
        EXPECT_ERROR(tb::PeerDied, words,
                     waiter == 5 ? group.wait_until<int>(signal, tb::Compare::equal, 1)
                                 : wait_for_last_rank(group, team, signal));
        if (group.rank() == waiter) failed.count_down();
      }
      failed.wait();
      EXPECT_ERROR(tb::PeerDied, words, group.check());
      EXPECT_EQ(group.lost_ranks(), std::vector{6});
    });
  }
}

TEST(GroupMembership, ARankThatHasFinishedMayLeaveAndItsMemoryStays) {
  std::latch left(1);
  on_ranks(3, [&](const tb::Group& group) {
    const tb::Tensor values = symmetric<int>(group, {group.rank(), 0});
    const std::optional<tb::Group> rest = group.split_strided(0, 1, 2);
    if (!rest) {
      group.close();
      return left.count_down();
    }
    left.wait();
    EXPECT_EQ(group.atomic_load<int>(values.select(0, 0), 2), 2);
    if (group.rank() == 0) {
      // Long enough for rank 1 to look many times, and not give up on a rank that is only busy.
      const auto end = std::chrono::steady_clock::now() + 30ms;
      while (std::chrono::steady_clock::now() < end) group.check();
      group.atomic<int>(values.select(0, 1), tb::AtomicOp::add, 1, 1);
    } else {
      group.wait_until<int>(values.select(0, 1), tb::Compare::equal, 1);
    }
    expect_working(*rest);
    EXPECT_TRUE(group.lost_ranks().empty());
  });
}

TEST(GroupMembership, ACollectivesTimeoutNamesTheLateRankAndFailsTheGroup) {
  std::latch timed_out(1);
  on_ranks(2, [&](const tb::Group& group) {
    const tb::Tensor values = ordinary<int>({5});
    if (group.rank() == 1) timed_out.wait();
    EXPECT_ERROR(tb::Timeout, "rank 0 of the group timed out waiting for rank 1",
                 group.all_reduce(values, {.timeout = 5ms}));
    if (group.rank() == 0) timed_out.count_down();
    EXPECT_EQ(*values.data<int>(), 5);
  });
}

TEST(GroupMembership, EveryRankThatAbortsOrHadLeftIsLost) {
  std::latch left(1);
  std::latch aborted(2);
  on_ranks(5, [&](const tb::Group& group) {
    if (group.rank() == 1) {
      group.close();
      return left.count_down();
    }
    left.wait();
    if (group.rank() >= 3) {
      group.abort();
      return aborted.count_down();
    }
    aborted.wait();
    EXPECT_EQ(group.lost_ranks(), (std::vector{1, 3, 4}));
  });
}

TEST(GroupMembership, AWaitOnATeamsSignalDependsOnThatTeamAlone) {
  std::latch failed(1);
  on_ranks(3, [&](const tb::Group& group) {
    const std::optional<tb::Group> team = group.split_strided(0, 1, 2);
    if (!team) return failed.wait();
    const tb::Tensor signal = symmetric<int>(*team, {0});
    if (team->rank() == 1) return;
    EXPECT_ERROR(tb::PeerDied, "rank 1", team->wait_until<int>(signal, tb::Compare::equal, 1));
    failed.count_down();
  });
}

TEST(GroupMembership, ARankWhoseWaitWillTimeOutMayStillSignal) {
  on_ranks(3, [&](const tb::Group& group) {
    const tb::Tensor signal = symmetric<int>(group, {0});
    if (group.rank() == 0) group.wait_until<int>(signal, tb::Compare::equal, 1);
    if (group.rank() != 1) return;
    EXPECT_ERROR(
        tb::Timeout, "ran out",
        group.wait_until<int>(signal, tb::Compare::equal, 1, {.source = 0, .timeout = 50ms}));
    group.atomic<int>(signal, tb::AtomicOp::add, 1, 0);
  });
}

TEST(GroupMembership, SurvivorsOfAnAbortJoinAgainUnderTheSameName) {
  const PrivateBus bus;
  on_threads(3, [&](int rank) {
    const tb::Group first = bus.join("job", rank, 3);
    if (rank == 0) return first.abort();
    EXPECT_ERROR(tb::PeerDied, "rank 0 of the group aborted", first.barrier());
    expect_working(bus.join("job", rank - 1, 2));
  });
}

TEST(GroupMembership, ClosingEndsTheWaitsOfTheRanksOtherThreads) {
  std::latch closed(1);
  on_ranks(2, [&](const tb::Group& group) {
    const tb::Group team = *group.split(0);
    const tb::Tensor signal = symmetric<int>(team, {0});
    if (group.rank() == 1) return closed.wait();
    on_threads(4, [&](int thread) {
      if (thread == 3) return group.close();
      EXPECT_ERROR(tb::Closed, "has left the group",
                   thread == 0   ? static_cast<void>(group.empty({1}, tb::int8))
                   : thread == 1 ? team.receive(ordinary<int>({0}), 1)
                                 : team.wait_until<int>(signal, tb::Compare::equal, 1));
    });
    closed.count_down();
  });
}

TEST(GroupMembership, TensorsAndTeamsOutliveTheGroupsHandleAndItsBus) {
  auto bus = std::make_unique<PrivateBus>();
  std::array<std::optional<tb::Group>, 2> teams;
  std::array<std::optional<tb::Tensor>, 2> peers;
  on_threads(2, [&](int rank) {
    const tb::Group group = bus->join("job", rank, 2);
    teams.at(static_cast<std::size_t>(rank)) = group.split(0);
    peers.at(static_cast<std::size_t>(rank)) = group.peer(symmetric<int>(group, {rank}), 1 - rank);
  });
  bus.reset();
  on_threads(2, [&](int rank) {
    std::optional<tb::Group>& team = teams.at(static_cast<std::size_t>(rank));
    expect_working(*team);
    team.reset();
  });
  EXPECT_EQ(*peers[0]->data<int>(), 1);
  EXPECT_EQ(*peers[1]->data<int>(), 0);
}

}  // namespace
