// Collectives that the ranks do not make alike: all throw, nothing is written, and all can go on.
#include <latch>

#include "ranks.hpp"

namespace {

using namespace test;
using namespace std::chrono_literals;
using Bad = tb::InvalidArgument;

/// One rank's tensors. One rank is the odd one, and makes another call than the rest.
struct Scene {
  const tb::Group& group;
  bool odd;
  std::int64_t block;
  tb::Tensor to;
  tb::Tensor from;

  [[nodiscard]] tb::Tensor first(const tb::Tensor& tensor, std::int64_t fewer = 0) const {
    return tensor.slice(0, 0, block - fewer);
  }
  [[nodiscard]] tb::Shape counts(std::int64_t moved = 0) const {
    return {block + moved, block, block - moved};
  }
};

/// With each rank as the odd one, on short and long tensors, in both kinds of memory.
void in_every_scene(const std::function<void(const Scene&)>& body) {
  on_ranks(3, [&](const tb::Group& group) {
    for (int scene = 0; scene < 12; ++scene) {
      const std::size_t block = scene % 2 == 0 ? 2 : 30'000;
      const auto filled = [&](int value) {
        const std::vector values(3 * block, value);
        return scene / 2 % 2 == 0 ? ordinary(values) : symmetric(group, values);
      };
      const tb::Tensor to = filled(-1 - group.rank());
      const tb::Tensor from = filled(group.rank());
      body({group, scene / 4 == group.rank(), static_cast<std::int64_t>(block), to, from});
      expect_working(group);
      ASSERT_TRUE(same_bytes(bytes_of(to), bytes_of(filled(-1 - group.rank()))));
      group.all_reduce(to, from);
      ASSERT_TRUE(same_bytes(bytes_of(to), bytes_of(filled(3))));
    }
  });
}

TEST(GroupDisagreements, OnTheOperation) {
  in_every_scene([](const Scene& scene) {
    const auto& [group, odd, block, to, from] = scene;
    EXPECT_ERROR(Bad, "barrier", odd ? group.barrier() : group.all_reduce(to, from));
    EXPECT_ERROR(Bad, "all_to_all", odd ? group.all_to_all(to, from) : group.broadcast(to, 0));
    EXPECT_ERROR(Bad, "with root 0", odd ? group.reduce(to, 0) : group.all_reduce(to));
    EXPECT_ERROR(Bad, "uneven",
                 odd ? group.all_gather(to, scene.first(from), scene.counts())
                     : group.all_gather(to, scene.first(from)));
    EXPECT_ERROR(Bad, "empty",
                 odd ? static_cast<void>(group.empty({1}, tb::int8)) : group.all_to_all(to, from));
    EXPECT_ERROR(Bad, "(max)",
                 group.all_reduce(to, {.op = odd ? tb::ReduceOp::max : tb::ReduceOp::sum}));
  });
}

TEST(GroupDisagreements, OnTheSizeDtypeOrRoot) {
  in_every_scene([](const Scene& scene) {
    const auto& [group, odd, block, to, from] = scene;
    EXPECT_ERROR(Bad, std::to_string(block - 1) + " int32",
                 group.all_reduce(scene.first(to, odd ? 1 : 0)));
    EXPECT_ERROR(Bad, "of 0 int32", group.broadcast(odd ? to.slice(0, 0, 0) : to, 1));
    EXPECT_ERROR(Bad, "of 3 int32",
                 odd ? group.all_to_all(to.slice(0, 0, 3), from.slice(0, 0, 3))
                     : group.all_to_all(to, from));
    EXPECT_ERROR(Bad, "uint32", group.all_reduce(odd ? to.view(tb::uint32) : to));
    EXPECT_ERROR(Bad, "with root 2", group.broadcast(to, odd ? 2 : 0));
    EXPECT_ERROR(Bad, "with root 1", group.reduce(to, from, odd ? 1 : 0));
  });
}

TEST(GroupDisagreements, OnUnevenCounts) {
  in_every_scene([](const Scene& scene) {
    const auto& [group, odd, block, to, from] = scene;
    const tb::Shape counts = scene.counts(odd ? 1 : 0);
    const tb::Tensor own = from.slice(0, 0, counts.at(static_cast<std::size_t>(group.rank())));
    EXPECT_ERROR(Bad, "gave the counts", group.all_gather(to, own, counts));
    EXPECT_ERROR(Bad, "which expects", group.all_to_all(to, from, counts, scene.counts()));
    EXPECT_ERROR(Bad, "which expects", group.all_to_all(to, from, scene.counts(), counts));
    const auto receiving = [&](const tb::Shape& bad) {
      scene.group.all_to_all(scene.to, scene.from, scene.odd ? bad : scene.counts(),
                             scene.counts());
    };
    EXPECT_ERROR(Bad, "one for each of 3", receiving({block, 2 * block}));
    EXPECT_ERROR(Bad, "0 or more", receiving({-1, 1, 3 * block}));
    EXPECT_ERROR(Bad, "and needs", receiving({block, block, block + 1}));
    EXPECT_ERROR(tb::Error, "", receiving({INT64_MAX, INT64_MAX, 3 * block + 2}));
  });
}

TEST(GroupDisagreements, OneRanksBadArgumentsReachAll) {
  in_every_scene([](const Scene& scene) {
    const auto& [group, odd, block, to, from] = scene;
    const tb::Tensor read_only = tb::from_blob(to.data<const int>(), {3 * block}, tb::int32);
    EXPECT_ERROR(Bad, "root 3 is out of range", group.broadcast(to, odd ? 3 : 0));
    EXPECT_ERROR(Bad, "contiguous", group.all_reduce(odd ? to.slice(0, 0, 3, 2) : to));
    EXPECT_ERROR(Bad, "and needs", group.all_gather(to, scene.first(from, odd ? 1 : 0)));
    EXPECT_ERROR(Bad, "evenly",
                 group.reduce_scatter(scene.first(to), odd ? from.slice(0, 0, 4) : from));
    EXPECT_ERROR(Bad, "float32", group.all_to_all(to, odd ? from.view(tb::float32) : from));
    EXPECT_ERROR(Bad, "overlaps",
                 group.all_gather(to, odd ? to.slice(0, 1, block + 1) : scene.first(from)));
    EXPECT_ERROR(Bad, "overlaps",
                 group.all_to_all(to, odd ? to : from, scene.counts(), scene.counts()));
    EXPECT_ERROR(Bad, "timeout", group.all_reduce(to, {.timeout = odd ? -1s : tb::forever}));
    EXPECT_ERROR(tb::PermissionDenied, "read-only", group.all_reduce(odd ? read_only : to, from));
    EXPECT_ERROR(Bad, "no reduction bitwise_or",
                 group.all_reduce(to.view(tb::float32), {.op = tb::ReduceOp::bitwise_or}));
    EXPECT_ERROR(Bad, "cannot be reduced", group.all_reduce(to.view(tb::float8_e8m0fnu)));
  });
}

TEST(GroupDisagreements, ARankThatDeclinesGivesTheOthersItsReason) {
  in_every_scene([](const Scene& scene) {
    // Several in a row, because one who declines does not wait, and must not overrun the others.
    for (const std::string& reason :
         {std::string("first"), std::string(1000, 'x'), std::string()}) {
      if (scene.odd) {
        scene.group.decline(reason);
      } else {
        EXPECT_ERROR(Bad, "could not take part: " + reason, scene.group.all_reduce(scene.to));
      }
    }
  });
}

TEST(GroupDisagreements, ASecondThreadIsTurnedAwayWithoutDisturbingTheFirst) {
  std::latch turned_away(1);
  on_ranks(2, [&](const tb::Group& group) {
    if (group.rank() == 1) {
      turned_away.wait();
      return expect_working(group);
    }
    on_threads(2, [&](int) {
      try {
        expect_working(group);
      } catch (const Bad& error) {
        EXPECT_NE(std::string(error.what()).find("already in a collective"), std::string::npos);
        turned_away.count_down();
      }
    });
  });
}

}  // namespace
