// The symmetric heap.
#include <cstring>
#include <fstream>
#include <random>
#include <set>

#include "ranks.hpp"

namespace {

using namespace test;

constexpr std::int64_t mega = 1 << 20;

std::uintptr_t address_of(const tb::Tensor& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.data<const void>());
}

bool is_mapped(std::uintptr_t address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const std::uintptr_t begin = std::stoull(line, nullptr, 16);
    const std::uintptr_t end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
    if (begin <= address && address < end) return line.find("memfd:") != std::string::npos;
  }
  return false;
}

/// A block whose bytes, on each rank, are all one value.
struct Marked {
  tb::Tensor tensor;
  int mark;

  void write(int rank) const { tb::fill_bytes(tensor, static_cast<std::uint8_t>(mark + rank)); }

  [[nodiscard]] testing::AssertionResult is_whole(const tb::Group& group, int rank) const {
    return same_bytes(
        bytes_of(group.peer(tensor, rank)),
        Bytes(static_cast<std::size_t>(tensor.nbytes()), static_cast<std::uint8_t>(mark + rank)));
  }
};

TEST(GroupHeap, GivesEachRankACopyThatTheOthersSee) {
  on_ranks(3, [](const tb::Group& group) {
    const tb::Tensor own = group.empty({2, 3}, tb::int32);
    EXPECT_EQ(list(own.shape()), (tb::Shape{2, 3}));
    EXPECT_TRUE(own.is_contiguous() && own.writable() && group.is_symmetric(own));
    EXPECT_EQ(address_of(group.peer(own, group.rank())), address_of(own));
    for (int rank = 0; rank < 3; ++rank) {
      const tb::Tensor column = group.peer(own.select(1, group.rank()), rank);
      tb::copy(column, ordinary<int>({group.rank(), 10 * rank}));
    }
    group.barrier();
    const int mark = 10 * group.rank();
    EXPECT_EQ(values_of<int>(own), (std::vector{0, 1, 2, mark, mark, mark}));
  });
}

TEST(GroupHeap, GrowsWithoutMovingOrDisturbingAnything) {
  on_ranks(2, [](const tb::Group& group) {
    std::vector<Marked> blocks;
    std::vector<std::uintptr_t> addresses;
    for (std::int64_t bytes = 1; bytes < 12 * mega; bytes += bytes / 2 + 1) {
      const int mark = 3 * static_cast<int>(blocks.size());
      blocks.push_back({group.empty({bytes}, tb::uint8), mark});
      blocks.back().write(group.rank());
      addresses.push_back(address_of(group.peer(blocks.back().tensor, next_rank(group))));
    }
    group.barrier();
    for (std::size_t index = 0; index < blocks.size(); ++index) {
      EXPECT_EQ(address_of(group.peer(blocks[index].tensor, next_rank(group))), addresses[index]);
      EXPECT_TRUE(blocks[index].is_whole(group, next_rank(group)));
    }
  });
}

TEST(GroupHeap, AlignsEveryRanksCopyAndItsPeersAgreeWhereThatIs) {
  on_ranks(3, [](const tb::Group& group) {
    std::vector<Marked> blocks;
    for (std::int64_t alignment = 1; alignment <= 4 * mega; alignment *= 4) {
      const tb::Tensor block = group.empty({100}, tb::uint8, {.alignment = alignment});
      EXPECT_EQ(address_of(block) % static_cast<std::uintptr_t>(alignment), 0U);
      blocks.push_back({block, 3 * static_cast<int>(blocks.size())});
      blocks.back().write(group.rank());
    }
    group.barrier();
    for (const Marked& block : blocks) EXPECT_TRUE(block.is_whole(group, next_rank(group)));
  });
}

// Ranks drop their views at different moments, so a block that is reused too soon loses its marks.
TEST(GroupHeap, KeepsBlocksApartThroughAnyOrderOfAllocatingFreeingAndDropping) {
  on_ranks(3, [](const tb::Group& group) {
    std::mt19937_64 common(5);
    std::mt19937_64 own(static_cast<std::uint64_t>(group.rank()));
    std::vector<Marked> live;
    std::vector<Marked> lingering;
    for (int round = 0; round < 400; ++round) {
      const auto bytes = static_cast<std::int64_t>(common() % (2U << common() % 18));
      live.push_back({group.empty({bytes}, tb::uint8, {.alignment = 1 << common() % 13}), round});
      live.back().write(group.rank());
      group.barrier();
      while (common() % 16 < live.size()) {
        const auto block = live.begin() + static_cast<std::ptrdiff_t>(common() % live.size());
        ASSERT_TRUE(block->is_whole(group, next_rank(group)));
        lingering.push_back({group.peer(block->tensor, group.rank()), block->mark + group.rank()});
        if (common() % 2 == 0) group.free(block->tensor);
        live.erase(block);
      }
      for (; own() % 8 < lingering.size(); lingering.pop_back()) {
        const Bytes held = bytes_of(lingering.back().tensor);
        ASSERT_EQ(held, Bytes(held.size(), static_cast<std::uint8_t>(lingering.back().mark)));
      }
    }
  });
}

TEST(GroupHeap, ReusesABlockOnceNoRankViewsIt) {
  on_ranks(2, [](const tb::Group& group) {
    const auto allocate = [&] { return group.empty({1000}, tb::uint8); };
    std::optional<tb::Tensor> view = allocate();
    const std::uintptr_t first = address_of(*view);
    view = group.rank() == 0 ? std::optional(group.peer(view->slice(0, 5, 6), 1)) : std::nullopt;
    const tb::Tensor second = allocate();
    EXPECT_NE(address_of(second), first);
    view.reset();
    EXPECT_EQ(address_of(allocate()), first);
  });
}

TEST(GroupHeap, StaysBoundedInALoopThatNeverFrees) {
  on_ranks(2, [](const tb::Group& group) {
    std::set<std::uintptr_t> addresses;
    tb::Tensor kept = group.empty({mega}, tb::uint8);
    for (int round = 0; round < 100; ++round) {
      kept = group.empty({mega}, tb::uint8);
      addresses.insert(address_of(kept));
    }
    EXPECT_EQ(addresses.size(), 2U);
  });
}

TEST(GroupHeap, ReturnsALargeFreedBlockToTheSystemWithItsLastView) {
  on_ranks(1, [](const tb::Group& group) {
    std::optional<tb::Tensor> block = group.empty({80 * mega}, tb::uint8);
    const std::uintptr_t address = address_of(*block);
    group.free(*block);
    EXPECT_TRUE(is_mapped(address));
    block.reset();
    EXPECT_FALSE(is_mapped(address));
  });
}

TEST(GroupHeap, AFreedTensorStaysValidAsOrdinaryMemory) {
  on_ranks(2, [](const tb::Group& group) {
    const tb::Tensor freed = symmetric(group, std::vector(1000, group.rank() + 1));
    group.free(freed);
    const tb::Tensor other = symmetric(group, std::vector(1000, 9));
    EXPECT_FALSE(group.is_symmetric(freed));
    EXPECT_ERROR(tb::InvalidArgument, "symmetric memory", group.peer(freed, 0));
    EXPECT_ERROR(tb::InvalidArgument, "freed", group.free(freed));
    group.all_reduce(freed);
    EXPECT_EQ(values_of<int>(freed), std::vector(1000, 3));
    EXPECT_EQ(values_of<int>(other), std::vector(1000, 9));
  });
}

TEST(GroupHeap, KnowsItsMemoryByAddressToo) {
  on_ranks(2, [](const tb::Group& group) {
    const tb::Tensor own = symmetric<int>(group, {0, group.rank(), 0});
    const tb::Tensor inner = tb::from_blob(own.data<int>() + 1, {2}, tb::int32);
    EXPECT_EQ(*group.peer(inner, next_rank(group)).data<int>(), next_rank(group));
    EXPECT_FALSE(group.is_symmetric(tb::from_blob(own.data<int>() + 1, {3}, tb::int32)));
    EXPECT_FALSE(group.is_symmetric(group.peer(own, next_rank(group))));
    EXPECT_FALSE(group.is_symmetric(tb::empty({3}, tb::int32)));
    const tb::Tensor read_only = tb::from_blob(own.data<const int>(), {3}, tb::int32);
    EXPECT_FALSE(group.peer(read_only, 0).writable());
  });
}

TEST(GroupHeap, RefusesABadRequestOnEveryRank) {
  on_ranks(3, [](const tb::Group& group) {
    const bool odd = group.rank() == 1;
    using Bad = tb::InvalidArgument;
    EXPECT_ERROR(Bad, "disagree", group.empty({odd ? 5 : 4}, tb::int32));
    EXPECT_ERROR(Bad, "disagree", group.empty({4}, odd ? tb::float32 : tb::int32));
    EXPECT_ERROR(Bad, "disagree", group.empty({4}, tb::int32, {.alignment = odd ? 128 : 64}));
    for (const std::int64_t alignment : {std::int64_t{0}, 3 * mega, 2048 * mega, INT64_MIN}) {
      EXPECT_ERROR(Bad, "power of two",
                   group.empty({4}, tb::int32, {.alignment = odd ? alignment : 64}));
    }
    EXPECT_ERROR(Bad, "-1", group.empty({odd ? -1 : 4}, tb::int32));
    EXPECT_ERROR(tb::OutOfMemory, "3 ranks", group.empty({mega, mega, 1024}, tb::uint8));
    EXPECT_ERROR(tb::Error, "", group.empty({INT64_MAX - 1}, tb::uint8));
    EXPECT_ERROR(tb::Error, "", group.empty({INT64_MAX / 8 - 1}, tb::uint8));
    group.all_reduce(symmetric(group, std::vector(500, 1)));
    expect_working(group);
  });
}

TEST(GroupHeap, RefusesABadFreeOnEveryRankAndFreesNothing) {
  on_ranks(3, [](const tb::Group& group) {
    const bool odd = group.rank() == 2;
    const tb::Tensor one = group.empty({4}, tb::int32);
    const tb::Tensor other = group.empty({4}, tb::int32);
    using Bad = tb::InvalidArgument;
    EXPECT_ERROR(Bad, "disagree", group.free(odd ? other : one));
    EXPECT_ERROR(Bad, "only a part", group.free(odd ? one.slice(0, 0, 2) : one));
    EXPECT_ERROR(Bad, "symmetric memory", group.free(odd ? ordinary<int>({1}) : one));
    EXPECT_ERROR(Bad, "call free", group.unregister_buffer(one));
    EXPECT_ERROR(Bad, "another team", group.split(0)->free(one));
    EXPECT_TRUE(group.is_symmetric(one) && group.is_symmetric(other));
    EXPECT_ERROR(Bad, "rank 3 is out of range", group.peer(one, 3));
  });
}

}  // namespace
