// The heap's free list.
#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "group/free_list.hpp"

namespace {

using namespace tensorbus::group;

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

}  // namespace
