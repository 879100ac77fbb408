// Each call of device/group.cuh, beside the same done on the host.
#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <set>

#include "crew.hpp"
#include "plain_reduction.hpp"

namespace test {
namespace {

using KernelCalls = InKernels;

INSTANTIATE_TEST_SUITE_P(, KernelCalls,
                         testing::Values(Crew{"sim:0", 3, true}, Crew{"cuda:0", 2, false},
                                         Crew{"cuda:0", 4, false}, Crew{"cuda:0", 8, false},
                                         Crew{"cuda:0", 2, true}),
                         testing::PrintToStringParamName());

Bytes noise(int rank, int bytes) {
  return random_bytes(static_cast<std::size_t>(bytes), static_cast<std::uint64_t>(rank) + 1);
}

Bytes filler(int bytes) { return Bytes(static_cast<std::size_t>(bytes), 0xee); }

Bytes part(const Bytes& bytes, int first, int count) {
  return {bytes.begin() + first, bytes.begin() + first + count};
}

/// What each rank gives, in order of rank.
template <class Give>
auto from_all(int size, const Give& give) {
  decltype(give(0)) all;
  for (int rank = 0; rank < size; ++rank) std::ranges::copy(give(rank), std::back_inserter(all));
  return all;
}

TEST_P(KernelCalls, KnowTheirRanksAndReachPeersByPointer) {
  on_seats([](Seat& seat) {
    const tb::Group backwards = seat.group.split(seat.rank % 2, -seat.rank).value();
    const tb::gpu::Team other = backwards.kernel_handle(seat.device);
    const tb::Tensor answers = seat.local(filler(4 * (seat.size + 3))).view(tb::int32);
    const tb::Tensor mailbox = seat.symmetric(filler(4 * seat.size)).view(tb::int32);
    ASSERT_TRUE(seat.run("queries", {tb::Argument::bytes_of(other), answers, mailbox}));

    std::vector<int> expected{seat.rank, seat.size};
    std::vector<int> letters;
    for (int rank = 0; rank < seat.size; ++rank) {
      expected.push_back(seat.group.translate(rank, backwards).value_or(-1));
      letters.push_back(100 * rank + seat.rank);
    }
    expected.push_back(-1);
    EXPECT_EQ(values_from<int>(seat.read(answers)), expected);
    EXPECT_EQ(values_from<int>(seat.read(mailbox)), letters);
    seat.group.barrier();
  });
}

/// Where to, where from and how many bytes, with a gap after each.
std::vector<int> moves_at_every_alignment() {
  std::vector<int> moves;
  int end = 0;
  for (const int bytes : {0, 1, 15, 16, 33, 1024, 7001}) {
    for (const int to : {0, 1, 2, 4, 8, 13}) {
      for (const int from : {0, 1, 6, 8, 12}) {
        moves.insert(moves.end(), {end + to, from, bytes});
        end += (bytes + 47) / 16 * 16;
      }
    }
  }
  return moves;
}

TEST_P(KernelCalls, PutAndGetByThreadWarpAndBlockAtAnyAlignment) {
  on_seats([](Seat& seat) {
    const std::vector<int> moves = moves_at_every_alignment();
    const int length = moves[moves.size() - 3] + 8000;
    const tb::Tensor table = seat.local(bytes_from(moves)).view(tb::int32);
    const tb::Tensor from = seat.symmetric(noise(seat.rank, 8000));
    for (const bool puts : {true, false}) {
      const Bytes source = noise(puts ? previous_rank(seat.group) : next_rank(seat.group), 8000);
      Bytes expected = filler(length);
      for (auto move = moves.begin(); move != moves.end(); move += 3) {
        std::copy_n(source.begin() + move[1], move[2], expected.begin() + move[0]);
      }
      for (const int scope : {0, 1, 2}) {
        const tb::Tensor to = puts ? seat.symmetric(filler(length)) : seat.local(filler(length));
        ASSERT_TRUE(seat.run("transfers", {scope, puts, to, from, table, moves.size() / 3}));
        EXPECT_TRUE(same_bytes(seat.read(to), expected)) << "puts " << puts << ", scope " << scope;
      }
    }
  });
}

template <class T>
std::vector<T> operands_of(int rank) {
  std::vector<T> operands;
  for (const std::uint8_t byte : noise(rank, Seat::threads)) {
    operands.push_back(static_cast<T>((byte - 100) * 8 + 4));
  }
  return operands;
}

/// All but the word that is exchanged.
template <class T>
std::vector<T> after_updates(std::vector<T> words, const std::vector<T>& operands) {
  for (const T operand : operands) {
    words[0] += 1;
    words[2] = std::min(words[2], operand);
    words[3] = std::max(words[3], operand);
    words[4] += operand;
    if constexpr (std::is_integral_v<T>)
      words[5] &= operand, words[6] |= operand, words[7] ^= operand;
  }
  return words;
}

template <class T>
void check_atomics(const Seat& seat, const std::string& kernel) {
  SCOPED_TRACE(kernel);
  constexpr tb::DType dtype = tb::dtype_of<T>;
  const std::vector<T> initial{0, 5, 9000, 0, 7, 255, 1, 2};
  const tb::Tensor words = seat.symmetric(bytes_from(initial)).view(dtype);
  const tb::Tensor operands = seat.local(bytes_from(operands_of<T>(seat.rank))).view(dtype);
  const tb::Tensor earlier = seat.symmetric(Bytes(2 * sizeof(T) * Seat::threads)).view(dtype);
  ASSERT_TRUE(seat.run(kernel, {words, operands, earlier}));
  seat.group.barrier();

  const std::vector<T> final = values_from<T>(seat.read(seat.group.peer(words, 0)));
  std::vector<T> given = from_all(seat.size, operands_of<T>);
  std::vector<T> expected = after_updates(initial, given);
  expected[1] = final[1];
  EXPECT_EQ(final, expected);

  // Each ticket was drawn once, and each value that was swapped in came out once, or is still
  // there.
  const std::vector<T> seen = from_all(seat.size, [&](int rank) {
    return values_from<T>(seat.read(seat.group.peer(earlier, rank)));
  });
  std::multiset<T> tickets;
  std::multiset<T> in_order;
  std::multiset<T> taken{final[1]};
  for (std::size_t thread = 0; thread < given.size(); ++thread) {
    tickets.insert(seen[2 * thread]);
    in_order.insert(static_cast<T>(thread));
    taken.insert(seen[2 * thread + 1]);
  }
  given.push_back(initial[1]);
  EXPECT_EQ(tickets, in_order);
  EXPECT_EQ(taken, std::multiset<T>(given.begin(), given.end()));
  seat.group.barrier();
}

TEST_P(KernelCalls, AtomicsOfAllThreadsLoseNoUpdate) {
  on_seats([](Seat& seat) {
    check_atomics<std::int32_t>(seat, "atomics_int32");
    check_atomics<std::uint64_t>(seat, "atomics_uint64");
    check_atomics<float>(seat, "atomics_float32");
    check_atomics<double>(seat, "atomics_float64");
  });
}

TEST_P(KernelCalls, WhoeverSeesASignalSeesItsData) {
  on_seats([](Seat& seat) {
    constexpr int length = 333;
    constexpr int rounds = 25;
    const auto message_of = [](int rank, int hops) {
      std::vector<int> message(length);
      std::iota(message.begin(), message.end(), 1000 * rank + hops);
      return bytes_from(message);
    };
    Bytes first = message_of(seat.rank, 0);
    first.resize(first.size() * (rounds + 1));
    const tb::Tensor messages = seat.symmetric(first).view(tb::int32);
    const tb::Tensor signals = seat.symmetric(Bytes(sizeof(long) * rounds)).view(tb::int64);
    ASSERT_TRUE(seat.run("relays", {messages, signals, length, rounds}));
    const int origin = (seat.rank + rounds * (seat.size - 1)) % seat.size;
    EXPECT_TRUE(same_bytes(part(seat.read(messages), 4 * length * rounds, 4 * length),
                           message_of(origin, rounds)));

    const tb::Tensor signal = seat.symmetric(bytes_from<int>({-1})).view(tb::int32);
    for (const int value : {-2, -1, 1}) {
      int compare = 0;
      for (const bool holds :
           {-1 == value, -1 != value, value > -1, value >= -1, value < -1, value <= -1}) {
        EXPECT_EQ(seat.run("tests", {signal, compare++, value}), holds) << value << ' ' << compare;
      }
    }
  });
}

/// The destination has room for `count` bytes from each rank, and one more that must stay.
void check_moving_collectives(const Seat& seat, const tb::Tensor& to, int count) {
  SCOPED_TRACE(std::to_string(count) + " bytes");
  const int length = count * seat.size;
  const tb::Tensor from = seat.local(noise(seat.rank, length + 1));
  const auto expect_received = [&](Bytes expected) {
    expected.resize(static_cast<std::size_t>(to.size()), 0xee);
    EXPECT_TRUE(same_bytes(seat.read(to), expected));
    tb::fill_bytes(to, 0xee, seat.stream);
  };
  const auto piece = [&](int rank, int index) {
    return part(noise(rank, length), index * count, count);
  };

  ASSERT_TRUE(seat.run("exchanges", {to, from, count}));
  expect_received(from_all(seat.size, [&](int rank) { return piece(rank, seat.rank); }));
  const Bytes gathered = from_all(seat.size, [&](int rank) { return piece(rank, 0); });
  ASSERT_TRUE(seat.run("gathers", {to, from, count}));
  expect_received(gathered);

  const tb::Tensor own = to.slice(0, count * seat.rank, count * (seat.rank + 1));
  tb::copy(own, from.slice(0, 0, count), {.stream = seat.stream});
  ASSERT_TRUE(seat.run("gathers", {to, own, count}));
  expect_received(gathered);

  const int root = seat.size - 1;
  tb::copy(to.slice(0, 0, length), from.slice(0, 0, length), {.stream = seat.stream});
  ASSERT_TRUE(seat.run("broadcasts", {to, length, root}));
  expect_received(noise(root, length));
}

TEST_P(KernelCalls, CollectivesMoveBytesOnAnyTeamAndIntoRegisteredBuffers) {
  on_seats([](Seat& seat) {
    const tb::Tensor heap = seat.symmetric(filler(20'001 * seat.size + 1));
    for (const int count : {0, 1, 1024, 20'001}) check_moving_collectives(seat, heap, count);

    const tb::Tensor buffer = seat.local(filler(50'000)).slice(0, seat.rank, 40'000 + seat.rank);
    check_moving_collectives(seat, seat.group.register_buffer(buffer), 4096);

    const Seat half(seat.group.split(seat.rank % 2, -seat.rank).value(), seat.kernels,
                    std::chrono::nanoseconds(seat.handle.timeout_nanoseconds));
    seat.stream.synchronize();
    seat.group.barrier();
    check_moving_collectives(half, heap, 48);
    half.stream.synchronize();
    seat.group.barrier();

    seat.block = 1;
    check_moving_collectives(seat, heap, 48);
  });
}

/// Among them are NaNs, infinities and zeros of either sign, each against each.
Bytes terms_of(int rank, tb::DType dtype, int count) {
  const int width = dtype.bits / 8;
  Bytes terms = random_operands(dtype, std::size_t{8} * static_cast<unsigned>(count + rank));
  const std::uint64_t sign = std::uint64_t{1} << (dtype.bits - 1U);
  const int fraction = width == 8 ? 52 : width == 4 ? 23 : dtype == tb::float16 ? 10 : 7;
  const std::array<std::uint64_t, 5> odd{0, sign, 1, sign - (1ULL << fraction), ~0ULL};
  for (std::size_t index = 0; index < 25; ++index) {
    const std::uint64_t& bits = odd[rank % 2 == 0 ? index % 5 : index / 5];
    std::memcpy(&terms[index * dtype.bits / 8], &bits, dtype.bits / 8);
  }
  return part(terms, 0, width * count);
}

void check_reduction(const Seat& seat, tb::DType dtype, tb::ReduceOp op, int skipped) {
  SCOPED_TRACE(dtype.name() + " " + std::string(to_string(op)));
  constexpr int count = 1237;
  const int width = dtype.bits / 8;
  const std::vector<Bytes> terms = from_all(
      seat.size, [&](int rank) { return std::vector<Bytes>{terms_of(rank, dtype, count)}; });
  const Bytes& own = terms[static_cast<std::size_t>(seat.rank)];
  const tb::Tensor from = seat.symmetric(own);
  const tb::Tensor to = skipped == 0 ? seat.symmetric(own) : from;
  const auto rest = [&](const tb::Tensor& all) {
    return all.slice(0, skipped * width, all.size());
  };
  const tb::Tensor rest_to = rest(to);
  const tb::Tensor rest_from = rest(from);
  ASSERT_TRUE(seat.run("reduce_" + dtype.name(),
                       {rest_to, rest_from, count - skipped, static_cast<int>(op)}));
  Bytes expected = reduce_plainly({terms.begin(), terms.end()}, dtype, op);
  std::copy_n(own.begin(), skipped * width, expected.begin());
  EXPECT_TRUE(same_bytes(seat.read(to), expected));
}

TEST_P(KernelCalls, AllReduceGivesTheHostsBits) {
  on_seats([](Seat& seat) {
    for (const tb::DType dtype :
         {tb::int8, tb::uint32, tb::int64, tb::float16, tb::bfloat16, tb::float32, tb::float64}) {
      const std::vector<tb::ReduceOp> ops = reductions_of(dtype);
      const bool is_integer = std::ranges::count(ops, tb::ReduceOp::bitwise_or) != 0;
      for (const tb::ReduceOp op : ops) {
        if (op != tb::ReduceOp::avg || !is_integer) check_reduction(seat, dtype, op, 0);
      }
      // In place, and off the alignment of a vector.
      check_reduction(seat, dtype, tb::ReduceOp::sum, 1);
    }
  });
}

using Words = std::vector<std::uint32_t>;

std::vector<Words> churned(const std::vector<Words>& before, std::size_t count) {
  std::vector<Words> after = before;
  Words folded(count);
  for (std::size_t rank = 0; rank < before.size(); ++rank) {
    for (std::size_t at = 0; at < before[0].size(); ++at) {
      after[rank][at] = 3 * before[at / count][rank * count + at % count] + 1;
      if (at < count) folded[at] ^= after[rank][at];
    }
  }
  for (Words& words : after) std::ranges::copy(folded, words.begin());
  return after;
}

TEST_P(KernelCalls, CollectivesFollowOneAnotherWithinAKernelAndInReplaysOfIt) {
  on_seats([](Seat& seat) {
    constexpr int count = 256;
    const int rounds = GetParam().has_processes ? 7 : 400;
    std::vector<Words> all = from_all(seat.size, [&](int rank) {
      return std::vector<Words>{values_from<std::uint32_t>(noise(rank, 4 * count * seat.size))};
    });
    const auto own = static_cast<std::size_t>(seat.rank);
    const tb::Tensor one = seat.symmetric(bytes_from(all[own])).view(tb::uint32);
    const tb::Tensor other = seat.symmetric(bytes_from(all[own])).view(tb::uint32);
    const auto replay = seat.capture("churns", {one, other, count, rounds});
    for (int launch = 0; launch < 3; ++launch) {
      seat.group.barrier();
      launch == 0 ? seat.launch("churns", {one, other, count, rounds}) : replay();
      ASSERT_TRUE(seat.outcome());
      for (int round = 0; round < rounds; ++round) all = churned(all, count);
      EXPECT_TRUE(same_bytes(seat.read(one), bytes_from(all[own])));
    }
  });
}

}  // namespace
}  // namespace test
