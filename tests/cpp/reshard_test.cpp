#include "ranks.hpp"

namespace {

using test::on_ranks;
using Values = std::vector<std::int32_t>;

const tb::Shape shape{4, 6};

tb::Layout on(const std::vector<int>& ranks, tb::Placement placement) {
  return {tb::Mesh(ranks), {std::move(placement)}};
}

/// Of the tensor in which each element is its own index.
Values values_in(std::int32_t first_row, std::int32_t rows, std::int32_t first_column,
                 std::int32_t columns) {
  Values values;
  for (std::int32_t index = 0; index < rows * columns; ++index) {
    values.push_back((first_row + index / columns) * 6 + first_column + index % columns);
  }
  return values;
}

tb::Sharded row_of(int rank) {
  return {test::ordinary(values_in(rank, 1, 0, 6)).reshape({1, 6}), shape,
          on({0, 1, 2, 3}, tb::Shard{0}), rank};
}

TEST(Layout, SurvivesEncodingAndRefusesAnyTruncation) {
  const tb::Shard fused{.dimension = -1, .sections = {{8, 4}, {2, 1}}, .order = 1};
  const tb::Shard sized{.dimension = 0, .sizes = {4, 8}, .block = 4};
  const tb::Mesh mesh({2, 1, 2, 1}, {5, 3, 1, 0});
  for (const tb::Layout& layout :
       {tb::Layout(mesh, {fused, tb::Partial{tb::ReduceOp::max}, sized, tb::Replicate{}}),
        tb::Layout::from_boxes({{2, {{{0, 1}, {2, 3}}}}, {4, {}}}, 1), tb::Layout::whole()}) {
    const std::string bytes = layout.encode();
    EXPECT_EQ(tb::Layout::decode(bytes), layout);
    EXPECT_EQ(tb::Layout::decode(bytes).describe(), layout.describe());
    for (std::size_t length = 0; length < bytes.size(); ++length) {
      EXPECT_ERROR(tb::Corrupt, "damaged", tb::Layout::decode(bytes.substr(0, length)));
    }
  }
}

TEST(Plan, GivesEachPieceItsThreeStarts) {
  const tb::Plan plan = tb::plan(shape, on({0, 1}, tb::Shard{0}), on({2, 3}, tb::Shard{1}), 3);
  EXPECT_EQ(plan.local_shape, (tb::Shape{4, 3}));
  ASSERT_EQ(plan.pieces.size(), 2U);
  const tb::Piece& piece = plan.pieces[1];
  EXPECT_EQ(piece.sources, std::vector{1});
  EXPECT_EQ(piece.shape, (tb::Shape{2, 3}));
  EXPECT_EQ(piece.global_start, (tb::Shape{2, 3}));
  EXPECT_EQ(piece.source_start, (tb::Shape{0, 3}));
  EXPECT_EQ(piece.destination_start, (tb::Shape{2, 0}));
}

TEST(Reshard, GoesFromFourRanksToTwo) {
  on_ranks(4, [](const tb::Group& group) {
    const tb::Layout columns = on({2, 3}, tb::Shard{1});
    const tb::Sharded result = tb::reshard(group, row_of(group.rank()), columns);
    EXPECT_EQ(result.global_shape, shape);
    EXPECT_EQ(result.layout, columns);
    ASSERT_EQ(result.local.has_value(), group.rank() >= 2);
    if (!result.local) return;
    EXPECT_EQ(test::values_of<std::int32_t>(*result.local),
              values_in(0, 4, 3 * (group.rank() - 2), 3));
  });
}

TEST(Reshard, CountsRanksWithinATeam) {
  on_ranks(5, [](const tb::Group& group) {
    const tb::Tensor terms = test::symmetric(group, Values{group.rank(), 10 * group.rank()});
    const std::optional<tb::Group> team = group.split_strided(2, 2, 2);
    if (!team) return;
    const tb::Sharded source{terms, {2}, on({0, 1}, tb::Partial{}), team->rank()};
    const tb::Sharded result = tb::reshard(*team, source, on({0, 1}, tb::Shard{0}));
    EXPECT_EQ(test::values_of<std::int32_t>(*result.local), Values{team->rank() == 0 ? 6 : 60});
  });
}

class ReshardOnDevice : public test::OnDevice {};
ON_EVERY_DEVICE(ReshardOnDevice);

TEST_P(ReshardOnDevice, FillsGivenMemoryWithNamedTensors) {
  on_ranks(4, [](const tb::Group& group) {
    tb::Sharded source = row_of(group.rank());
    source.local = source.local->copy_to(device());
    const tb::Layout everywhere = on({0, 1, 2, 3}, tb::Replicate{});
    const tb::Sharded to{tb::empty(shape, tb::int32, device()), shape, everywhere, group.rank()};
    tb::reshard(group, {{"w", source}}, {{"w", to}});
    const tb::ShardedTensors made = tb::reshard(group, {{"w", source}}, {{"w", everywhere}});
    for (const tb::Tensor& result : {*to.local, *made.at("w").local}) {
      EXPECT_EQ(result.device(), device());
      EXPECT_EQ(test::values_of<std::int32_t>(result.copy_to("cpu")), values_in(0, 4, 0, 6));
    }
  });
}

TEST(Reshard, ThrowsOneRanksErrorOnAll) {
  on_ranks(4, [](const tb::Group& group) {
    tb::Sharded source = row_of(group.rank());
    if (group.rank() == 2) source.local = source.local->slice(1, 0, 5);
    EXPECT_ERROR(tb::InvalidArgument,
                 "tensor \"w\": the source: rank 2 has a local tensor of shape",
                 tb::reshard(group, {{"w", source}}, {{"w", tb::Layout::whole()}}));
    test::expect_working(group);
  });
}

}  // namespace
