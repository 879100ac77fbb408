// Groups on accelerators, with ranks that are threads.
#include <algorithm>
#include <latch>

#include "ranks.hpp"

namespace {

using namespace test;
using namespace std::chrono_literals;

template <class T>
tb::Tensor filled(const tb::Tensor& tensor, std::vector<T> values) {
  tb::copy(tensor, ordinary(std::move(values)));
  return tensor;
}

template <class T>
tb::Tensor on(tb::Device device, const std::vector<T>& values) {
  return filled(tb::empty({std::ssize(values)}, tb::dtype_of<T>, device), values);
}

/// Collective: every rank has filled it by the time that any returns.
template <class T>
tb::Tensor symmetric_on(const tb::Group& group, tb::Device device, const std::vector<T>& values) {
  const tb::Tensor tensor =
      filled(group.empty({std::ssize(values)}, tb::dtype_of<T>, {.device = device}), values);
  group.barrier();
  return tensor;
}

template <class T>
std::vector<T> read(const tb::Tensor& tensor, const tb::Stream& stream) {
  const tb::Tensor here = ordinary(std::vector<T>(static_cast<std::size_t>(tensor.size())));
  tb::copy(here, tensor, {.stream = stream});
  return values_of<T>(here);
}

class GroupStreams : public OnDevice {};
ON_EVERY_ACCELERATOR(GroupStreams);

TEST_P(GroupStreams, RanksOnOneStreamSurviveSynchronisingTheDevice) {
  on_ranks(4, [](const tb::Group& group) {
    const tb::Tensor total = on<int>(device(), {group.rank()});
    for (int round = 0; round < 4; ++round) {
      group.all_reduce(total);
      if (group.rank() == round) device().synchronize();
    }
    EXPECT_EQ(read<int>(total, tb::Stream(device())), std::vector{6 * 4 * 4 * 4});
  });
}

TEST_P(GroupStreams, CallsOfOneTeamKeepTheirOrderAcrossStreams) {
  on_ranks(2, [](const tb::Group& group) {
    const std::array streams{tb::Stream::create(device()), tb::Stream::create(device())};
    const tb::Tensor value = on<int>(device(), {1});
    for (std::size_t round = 0; round < 6; ++round)
      group.all_reduce(value, {.stream = streams.at(round % 2)});
    EXPECT_EQ(read<int>(value, streams[1]), std::vector{64});
  });
}

TEST_P(GroupStreams, MessagesGoRoundARingFromAnyMemory) {
  const std::size_t longest = device().type() == "sim" ? 5000 : 70 * mebibyte + 1;
  for (const int ranks : {1, 3}) {
    on_ranks(ranks, [&](const tb::Group& group) {
      const tb::Stream stream = tb::Stream::create(device());
      for (const std::size_t bytes : {std::size_t{3}, std::size_t{0}, longest}) {
        const auto message_of = [&](int rank) {
          return random_bytes(bytes, bytes + static_cast<std::size_t>(rank));
        };
        const Bytes own = message_of(group.rank());
        for (const bool is_symmetric : {false, true}) {
          const tb::Tensor source =
              is_symmetric ? symmetric_on(group, device(), own) : on(device(), own);
          const tb::Tensor inbox = on(device(), Bytes(bytes));
          group.send_receive(source, next_rank(group), inbox, previous_rank(group),
                             {.stream = stream});
          ASSERT_TRUE(
              same_bytes(read<std::uint8_t>(inbox, stream), message_of(previous_rank(group))));
        }
      }
    });
  }
}

TEST_P(GroupStreams, APutWithASignalArrivesWhole) {
  on_ranks(3, [](const tb::Group& group) {
    const tb::Stream stream = tb::Stream::create(device());
    const tb::Tensor inbox = symmetric_on(group, device(), std::vector<int>(1001));
    const tb::Tensor signal = symmetric_on<std::int64_t>(group, device(), {0});
    const tb::Tensor source = on(device(), std::vector<int>(1001, group.rank() + 1));
    group.put_signal(inbox, source, signal, 7, next_rank(group), {.stream = stream});
    group.wait_until<std::int64_t>(signal, tb::Compare::equal, 7,
                                   {.source = previous_rank(group), .stream = stream});
    EXPECT_EQ(read<int>(inbox, stream), std::vector<int>(1001, previous_rank(group) + 1));
    group.barrier();
  });
}

TEST_P(GroupStreams, GetsReachStridedViewsAndTheHost) {
  on_ranks(2, [](const tb::Group& group) {
    const int other = next_rank(group);
    const tb::Tensor values = symmetric_on<int>(group, device(), {group.rank(), 1, 2, 3});
    const tb::Tensor pair = on<int>(device(), {-1, -1});
    group.get(pair, values.slice(0, 0, 4, 2), other);
    EXPECT_EQ(read<int>(pair, tb::Stream(device())), (std::vector{other, 2}));
    const tb::Tensor here = ordinary<int>({0, 0, 0, 0});
    group.get(here, values, other);
    EXPECT_EQ(values_of<int>(here), (std::vector{other, 1, 2, 3}));
    EXPECT_EQ(bytes_of(group.peer(values, other)), bytes_of(here));
  });
}

TEST_P(GroupStreams, AtomicsHandOutEachTicketOnce) {
  std::vector<int> tickets(12);
  on_ranks(3, [&](const tb::Group& group) {
    const tb::Tensor counter = symmetric_on<int>(group, device(), {0});
    for (std::size_t turn = 0; turn < 4; ++turn) {
      tickets.at(4 * static_cast<std::size_t>(group.rank()) + turn) =
          group.atomic<int>(counter, tb::AtomicOp::add, 1, 0);
    }
    group.barrier();
    EXPECT_EQ(group.compare_exchange<int>(counter, 11, 0, 0), 12);
    EXPECT_EQ(group.atomic_load<int>(counter, 0), 12);
    EXPECT_EQ(group.test<int>(counter, tb::Compare::greater, 0), group.rank() == 0);
  });
  std::ranges::sort(tickets);
  EXPECT_EQ(tickets, (std::vector{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
}

TEST_P(GroupStreams, TeamsUseTheirGroupsMemoryAtTheSameTime) {
  on_ranks(4, [](const tb::Group& group) {
    const tb::Stream stream = tb::Stream::create(device());
    const tb::Tensor value = symmetric_on<int>(group, device(), {1 << group.rank()});
    const auto [row, column] = group.split_2d(2);
    row.all_reduce(value, {.stream = stream});
    EXPECT_EQ(read<int>(value, stream), std::vector{group.rank() < 2 ? 3 : 12});
    column.all_reduce(value, {.stream = stream});
    EXPECT_EQ(read<int>(value, stream), std::vector{15});
  });
}

TEST_P(GroupStreams, RanksThatDifferInPlaceOrInRegistrationAllGetAnError) {
  on_ranks(2, [](const tb::Group& group) {
    const tb::Device own = group.rank() == 0 ? device() : tb::Device();
    const tb::Tensor kept = symmetric_on<int>(group, device(), {5});
    EXPECT_ERROR(tb::InvalidArgument, "on a device", group.all_reduce(on<int>(own, {1})));
    EXPECT_ERROR(tb::InvalidArgument, "on a device", group.empty({1}, tb::int32, {.device = own}));
    EXPECT_ERROR(tb::InvalidArgument, "rank 0 gave 4 bytes, and rank 1 gave 8",
                 group.register_buffer(tb::empty({group.rank() + 1}, tb::int32, device())));
    EXPECT_ERROR(tb::InvalidArgument, "is on cpu", group.all_reduce(ordinary<int>({0}), kept));
    group.all_reduce(kept);
    EXPECT_EQ(read<int>(kept, tb::Stream(device())), std::vector{10});
  });
}

TEST(GroupStreamsOnSim, ARankKeepsToOneDevice) {
  on_ranks(1, [](const tb::Group& group) {
    group.all_reduce(on<int>("sim:0", {1}));
    EXPECT_ERROR(tb::InvalidArgument, "uses sim:0", group.all_reduce(on<int>("sim:1", {1})));
    EXPECT_ERROR(tb::InvalidArgument, "the stream is on sim:1",
                 group.all_reduce(on<int>("sim:0", {1}), {.stream = tb::Stream("sim:1")}));
  });
}

TEST(GroupStreamsOnSim, ATimeoutReleasesTheStreamNamesTheLateRankAndWritesNothing) {
  std::latch released(2);
  on_ranks(2, [&](const tb::Group& group) {
    const tb::Stream stream = tb::Stream::create("sim:0");
    const tb::Tensor value = symmetric_on<int>(group, "sim:0", {1});
    std::optional<Hold> hold;
    if (group.rank() == 1) hold.emplace(stream);
    group.all_reduce(value, {.timeout = group.rank() == 0 ? tb::Duration(500ms) : tb::forever,
                             .stream = stream});
    if (group.rank() == 0) {
      EXPECT_EQ(read<int>(value, stream), std::vector{1});
    }
    released.arrive_and_wait();
    EXPECT_ERROR(tb::Timeout, "rank 0 of the group timed out waiting for rank 1", group.check());
  });
}

TEST(GroupStreamsOnSim, MemoryIsNotReusedUnderQueuedWork) {
  on_ranks(1, [](const tb::Group& group) {
    const auto allocate = [&] {
      return group.empty({64}, tb::uint8, {.device = "sim:0"}).data<void>();
    };
    const tb::Stream stream = tb::Stream::create("sim:0");
    Hold hold(stream);
    const void* first = allocate();
    EXPECT_NE(allocate(), first);
    hold.release();
    EXPECT_TRUE(eventually([&] { return allocate() == first; }));
  });
}

}  // namespace
