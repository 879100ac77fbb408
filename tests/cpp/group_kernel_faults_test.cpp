// What goes wrong inside a kernel ends it without a trap, and reaches the host.
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <map>

#include "crew.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

using KernelFaults = InKernels;
using KernelDeaths = InKernels;
using KernelThreads = InKernels;

INSTANTIATE_TEST_SUITE_P(, KernelFaults,
                         testing::Values(Crew{"sim:0", 2, true}, Crew{"cuda:0", 2, false}),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, KernelDeaths,
                         testing::Values(Crew{"sim:0", 3, true}, Crew{"cuda:0", 3, true}),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, KernelThreads, testing::Values(Crew{"cuda:0", 2, false}),
                         testing::PrintToStringParamName());

const Bytes untouched(256, 0xee);

/// Returns once the group has failed, for a rank that takes no part.
void await_failure(const Seat& seat) {
  EXPECT_TRUE(eventually([&] { return throws<tb::Error>("", [&] { seat.group.check(); }); }));
}

void expect_device_usable(Joiner& joiner) { EXPECT_TRUE(joiner.join().run("barriers")); }

/// Every other rank's kernel is waiting when rank 1, which has queued nothing, does the deed.
void lose_rank_one(Joiner& joiner, const std::string& kernel,
                   const std::function<void(const Seat&)>& deed) {
  SCOPED_TRACE(kernel);
  const Seat seat = joiner.join();
  const tb::Tensor signal = seat.symmetric(Bytes(4)).view(tb::int32);
  const tb::Tensor note = ordinary<int>({0});
  seat.group.barrier();
  if (seat.rank == 1) {
    for (int rank = 0; rank < seat.size; ++rank) {
      if (rank != 1) seat.group.receive(note, rank);
    }
    deed(seat);
    return;
  }
  const auto start = Clock::now();
  seat.launch(kernel, kernel == "waits" ? std::vector<tb::Argument>{signal, 1}
                                        : std::vector<tb::Argument>{});
  seat.group.send(note, 1);
  EXPECT_FALSE(seat.outcome());
  EXPECT_LT(Clock::now() - start, joiner.patience) << "only its limit ended the wait";
  EXPECT_ERROR(tb::PeerDied, "rank 1", seat.group.check());
}

TEST_P(KernelDeaths, AKilledRankEndsTheOthersKernels) {
  void* list = nullptr;
  std::size_t length = 0;
  if (::syscall(SYS_get_robust_list, 0, &list, &length) != 0) {
    GTEST_SKIP() << "deaths show through robust futexes, which this kernel or emulator lacks";
  }
  const auto die = [](const Seat&) { static_cast<void>(std::raise(SIGKILL)); };
  on_crew([&](Joiner& joiner) { lose_rank_one(joiner, "barriers", die); }, 1);
}

TEST_P(KernelFaults, ARankThatAbortsOrLeavesEndsTheOthersKernels) {
  on_crew([](Joiner& joiner) {
    for (const char* kernel : {"barriers", "waits"}) {
      lose_rank_one(joiner, kernel, [](const Seat& seat) { seat.group.abort(); });
      lose_rank_one(joiner, kernel, [](const Seat& seat) { seat.group.close(); });
    }
    expect_device_usable(joiner);
  });
}

TEST_P(KernelFaults, AWaitPastItsLimitNamesTheRankAndFailsLaterCalls) {
  on_crew([](Joiner& joiner) {
    for (const bool is_collective : {true, false}) {
      const Seat seat = joiner.join(30ms);
      const tb::Tensor to = seat.symmetric(Bytes(4));
      const tb::Tensor signal = to.view(tb::int32);
      const tb::Tensor from = seat.local(untouched);
      seat.group.barrier();
      if (seat.rank == 0) {
        is_collective ? seat.launch("barriers") : seat.launch("waits", {signal, 1});
        EXPECT_FALSE(seat.outcome());
        EXPECT_ERROR(tb::Timeout, "rank 1", seat.group.check());
        seat.launch("puts_one", {to, from, 4, 0});
        EXPECT_FALSE(seat.outcome());
        EXPECT_EQ(seat.read(to), Bytes(4));
      }
      await_failure(seat);
    }
    expect_device_usable(joiner);
  });
}

struct Buffers {
  tb::Tensor to;
  tb::Tensor twin;
  tb::Tensor from;
  tb::Tensor local;
};

using Attempt = std::function<bool(const Seat&, const Buffers&)>;

/// Each attempt has a group of its own, fails it on every rank, and writes nothing.
void expect_refused(Joiner& joiner, const char* words, const std::map<std::string, Attempt>& all) {
  for (const auto& [name, attempt] : all) {
    SCOPED_TRACE(name);
    const Seat seat = joiner.join();
    const Buffers buffers{
        seat.symmetric(untouched), seat.group.register_buffer(seat.local(untouched)),
        seat.group.register_buffer(seat.local(random_bytes(256))), seat.local(untouched)};
    EXPECT_FALSE(attempt(seat, buffers));
    await_failure(seat);
    EXPECT_ERROR(tb::InvalidArgument, words, seat.group.check());
    for (const tb::Tensor& tensor : {buffers.to, buffers.twin, buffers.local}) {
      EXPECT_TRUE(same_bytes(seat.read(tensor), untouched));
    }
  }
  expect_device_usable(joiner);
}

const void* at(const tb::Tensor& tensor, int offset) {
  return tensor.data<const std::uint8_t>() + offset;
}

#define ATTEMPT(name, ...) \
  {name, [](const Seat& seat, [[maybe_unused]] const Buffers& in) { return seat.run(__VA_ARGS__); }}

TEST_P(KernelFaults, RanksThatDisagreeAllFailAndWriteNothing) {
  const std::map<std::string, Attempt> attempts{
      ATTEMPT("call", seat.rank == 0 ? "exchanges" : "gathers", {in.to, in.from, 16}),
      ATTEMPT("count", "exchanges", {in.to, in.from, 16 + seat.rank}),
      ATTEMPT("offset", "exchanges", {at(in.to, 16 * seat.rank), in.from, 16}),
      ATTEMPT("buffer", "exchanges", {seat.rank == 0 ? in.from : in.twin, in.local, 16}),
      ATTEMPT("root", "broadcasts", {in.to, 16, seat.rank}),
      ATTEMPT("type", seat.rank == 0 ? "reduce_uint32" : "reduce_float32", {in.to, in.from, 4, 0}),
      ATTEMPT("op", "reduce_float32", {in.to, in.from, 4, seat.rank}),
      ATTEMPT("source", "reduce_float32", {in.to, at(in.from, 16 * seat.rank), 4, 0})};
  on_crew([&](Joiner& joiner) { expect_refused(joiner, "another collective call", attempts); });
}

TEST_P(KernelFaults, AnAddressOutsideSymmetricMemoryIsRefused) {
  const std::map<std::string, Attempt> attempts{
      ATTEMPT("local", "puts_one", {in.local, in.from, 16, 0}),
      ATTEMPT("null", "puts_one", {nullptr, in.from, 16, 0}),
      ATTEMPT("null source", "puts_one", {in.to, nullptr, 16, 0}),
      ATTEMPT("one too many", "puts_one", {at(in.twin, 1), in.from, 256, 0}),
      ATTEMPT("negative count", "exchanges", {in.to, in.from, -1}),
      ATTEMPT("overlap", "exchanges", {in.to, at(in.to, 16), 16}),
      ATTEMPT("misaligned atomic", "adds_one", {at(in.to, 2), 0}),
      ATTEMPT("misaligned sum", "reduce_float32", {at(in.to, 2), in.from, 4, 0}),
      ATTEMPT("on one rank", "gathers", {seat.rank == 0 ? in.to : in.local, in.from, 16})};
  on_crew([&](Joiner& joiner) { expect_refused(joiner, "misaligned or not symmetric", attempts); });
}

TEST_P(KernelFaults, ARankOutsideTheTeamIsRefused) {
  const std::map<std::string, Attempt> attempts{
      ATTEMPT("too high", "puts_one", {in.to, in.from, 16, seat.size}),
      ATTEMPT("negative", "adds_one", {in.to, -1}), ATTEMPT("root", "broadcasts", {in.to, 16, 64})};
  on_crew([&](Joiner& joiner) { expect_refused(joiner, "out of range", attempts); });
}

TEST_P(KernelFaults, AHandleOfAnotherVersionIsNotFollowed) {
  on_seats([](Seat& seat) {
    const tb::Tensor to = seat.symmetric(untouched);
    const tb::Tensor from = seat.symmetric(random_bytes(256));
    const tb::gpu::Team good = seat.handle;
    seat.handle = {good.format + 1, good.rank, good.size, 0, 0, nullptr, nullptr, nullptr};
    EXPECT_FALSE(seat.run("puts_one", {to, from, 16, 0}));
    EXPECT_FALSE(seat.run("adds_one", {to, 0}));
    EXPECT_FALSE(seat.run("broadcasts", {to, 16, 0}));
    EXPECT_FALSE(seat.run("exchanges", {to, from, 16}));
    EXPECT_FALSE(seat.run("reduce_float32", {to, from, 4, 0}));
    EXPECT_TRUE(same_bytes(seat.read(to), untouched));
    seat.handle = good;
    EXPECT_TRUE(seat.run("barriers"));
  });
}

TEST_P(KernelFaults, NoRankEndsAnAllReduceThatAnotherGaveUp) {
  on_crew([](Joiner& joiner) {
    Seat seat = joiner.join();
    if (seat.rank == 0) seat.handle.timeout_nanoseconds = 200'000'000;
    const tb::Tensor words = seat.symmetric(Bytes(8)).view(tb::uint32);
    EXPECT_FALSE(seat.run("straggles", {words}));
    EXPECT_ERROR(tb::Timeout, "rank 1", seat.group.check());
  });
}

TEST_P(KernelThreads, TwoBlocksInOneTeamsCollectivesAreCaught) {
  on_crew([](Joiner& joiner) {
    Seat seat = joiner.join();
    seat.group.barrier();
    seat.grid = 2;
    if (seat.rank == 0) seat.launch("barriers");
    EXPECT_FALSE(seat.outcome());
    await_failure(seat);
    EXPECT_ERROR(tb::InvalidArgument, "two blocks", seat.group.check());
  });
}

/// Both ranks do what `prepare` gives while rank 0's kernel is waiting for rank 1's.
template <class Prepare>
void expect_no_deadlock(Joiner& joiner, const char* what, const Prepare& prepare) {
  SCOPED_TRACE(what);
  const Seat seat = joiner.join(1s);
  auto deed = prepare(seat);
  static_cast<void>(seat.kernels.kernel("barriers"));
  seat.group.barrier();
  if (seat.rank == 0) seat.launch("barriers");
  EXPECT_NO_THROW(seat.group.barrier(); deed());
  if (seat.rank != 0) seat.launch("barriers");
  EXPECT_TRUE(seat.outcome());
}

TEST_P(KernelThreads, DoNotDeadlockWhileAnotherRanksKernelWaits) {
  on_crew([](Joiner& joiner) {
    expect_no_deadlock(joiner, "first launch", [](const Seat&) { return [] {}; });
    expect_no_deadlock(joiner, "allocating and freeing", [](const Seat& seat) {
      return
          [&] { seat.group.free(seat.group.empty({1 << 28}, tb::uint8, {.device = seat.device})); };
    });
    expect_no_deadlock(joiner, "dropping tensors", [](const Seat& seat) {
      return [kept = std::vector{seat.symmetric(untouched), seat.local(untouched)}]() mutable {
        kept.clear();
      };
    });
    expect_no_deadlock(joiner, "closing another group", [&](const Seat&) {
      const Seat other = joiner.join();
      static_cast<void>(other.symmetric(untouched));
      return [group = other.group] { group.close(); };
    });
  });
}

}  // namespace
}  // namespace test
