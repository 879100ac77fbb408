// The heap's free list, and the layout of what ranks share.
#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "group/format.hpp"
#include "group/free_list.hpp"

namespace {

using namespace tensorbus::group;
using Sizes = std::vector<std::size_t>;

TEST(FreeList, TakesFromTheSmallestRangeThatFitsAndTheFirstOfEquals) {
  FreeList list;
  EXPECT_EQ(list.take(1), std::nullopt);
  list.give(0, 50);
  list.give(200, 10);
  list.give(100, 10);
  EXPECT_EQ(list.take(51), std::nullopt);
  EXPECT_EQ(list.take(8), 100);
  EXPECT_EQ(list.take(10), 200);
  EXPECT_EQ(list.take(3), 0);
  EXPECT_EQ(list.take(2), 108);
}

TEST(FreeList, JoinsNeighboursOnBothSidesButNotAcrossAGap) {
  FreeList list;
  list.give(0, 10);
  list.give(20, 10);
  list.give(31, 10);
  list.give(10, 10);
  EXPECT_EQ(list.take(31), std::nullopt);
  EXPECT_EQ(list.take(30), 0);
}

TEST(FreeList, ForgetsOnlyTheRangesThatStartWithin) {
  FreeList list;
  for (const std::int64_t begin : {0, 20, 40, 60}) list.give(begin, 10);
  list.forget(20, 40);
  EXPECT_EQ(list.take(10), 0);
  EXPECT_EQ(list.take(10), 60);
  EXPECT_EQ(list.take(1), std::nullopt);
}

TEST(FreeList, FindsRoomExactlyWhenAMapOfItsCellsHasSome) {
  FreeList list;
  list.give(0, 500);
  std::string cells(500, '.');
  std::vector<std::pair<std::size_t, std::size_t>> taken;
  std::mt19937_64 random(1);
  for (int round = 0; round < 5000; ++round) {
    const std::string wanted(1 + random() % 60, '.');
    const std::optional<std::int64_t> offset = list.take(std::ssize(wanted));
    ASSERT_EQ(offset.has_value(), cells.find(wanted) != std::string::npos);
    if (offset) {
      const auto [at, length] = taken.emplace_back(*offset, wanted.size());
      ASSERT_EQ(cells.substr(at, length), wanted);
      cells.replace(at, length, length, 'x');
      continue;
    }
    std::swap(taken[random() % taken.size()], taken.back());
    const auto [at, length] = taken.back();
    taken.pop_back();
    list.give(static_cast<std::int64_t>(at), static_cast<std::int64_t>(length));
    cells.replace(at, length, length, '.');
  }
}

// Whoever changes any of these must raise format_version, so that two releases refuse each other.
TEST(GroupFormat, IsFrozen) {
  EXPECT_EQ(format_version, 1U);
  EXPECT_EQ(
      (Sizes{offsetof(Seat, life), offsetof(Seat, taken), offsetof(Seat, core),
             offsetof(Seat, cores), offsetof(Seat, bell), offsetof(Seat, stall), sizeof(Seat)}),
      (Sizes{0, 128, 132, 136, 384, 512, 640}));
  EXPECT_EQ((Sizes{offsetof(Failure, cause), offsetof(Failure, rank), offsetof(Failure, detail),
                   offsetof(WorldHeader, failure), sizeof(WorldHeader)}),
            (Sizes{0, 2, 4, 0, 128}));
  EXPECT_EQ((Sizes{offsetof(TeamHeader, bell), offsetof(TeamHeader, left),
                   offsetof(TeamHeader, socket_taken), sizeof(TeamHeader)}),
            (Sizes{0, 128, 1152, 1280}));
  EXPECT_EQ((Sizes{offsetof(Slot, step), offsetof(Slot, signature), offsetof(Slot, note),
                   offsetof(Slot, bulk), sizeof(Slot)}),
            (Sizes{0, 8, 24, 64, 262'528}));
  EXPECT_EQ((Sizes{offsetof(Signature, operation), offsetof(Signature, op),
                   offsetof(Signature, code), offsetof(Signature, bits), offsetof(Signature, lanes),
                   offsetof(Signature, root), offsetof(Signature, count)}),
            (Sizes{0, 1, 2, 3, 4, 6, 8}));
  EXPECT_EQ((Sizes{offsetof(Envelope, signature), offsetof(Envelope, location),
                   offsetof(Location, region), offsetof(Location, offset), sizeof(Envelope)}),
            (Sizes{0, 16, 0, 8, 32}));
  EXPECT_EQ((Sizes{offsetof(Pipe, written), offsetof(Pipe, read), offsetof(Pipe, fetched),
                   offsetof(Pipe, bytes), sizeof(Pipe)}),
            (Sizes{0, 128, 136, 256, 131'328}));
  EXPECT_EQ(sizeof(Tray), 131'072U);
  EXPECT_EQ((Sizes{offsetof(Seat, fault), offsetof(Seat, seen), offsetof(Seat, awaited),
                   offsetof(Seat, lost), offsetof(Pipe, senders_steps),
                   offsetof(Pipe, receivers_steps), offsetof(Pipe, answer)}),
            (Sizes{520, 528, 536, 544, 8, 144, 152}));
  EXPECT_EQ((Sizes{offsetof(Flag, value), offsetof(Flag, released), offsetof(Semaphore, room),
                   offsetof(Semaphore, full), sizeof(Semaphore)}),
            (Sizes{0, 4, 0, 8, 16}));
  EXPECT_EQ(semaphores_offset(3), 3'211'264);
  EXPECT_EQ(world_bytes(3), 2048);
  EXPECT_EQ(team_bytes(3), 3'276'800);
}

TEST(GroupFormat, KeepsItsNumbers) {
  const auto count_from_zero = [](auto... values) {
    int expected = 0;
    return ((static_cast<int>(values) == expected++) && ...);
  };
  using enum Operation;
  EXPECT_TRUE(count_from_zero(decline, barrier, broadcast, all_reduce, reduce, reduce_scatter,
                              all_gather, uneven_all_gather, all_to_all, uneven_all_to_all, send,
                              empty, Operation::free, register_buffer, unregister_buffer, split,
                              split_strided, split_2d, reshard, kernel_handle));
  using enum Cause;
  EXPECT_TRUE(count_from_zero(none, died, left, aborted, timed_out, gave_up, mismatched, kernel));
}

}  // namespace
