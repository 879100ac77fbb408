#include "ranks.hpp"

#include <cstdlib>
#include <future>
#include <latch>

namespace test {

void on_threads(int count, const std::function<void(int)>& body) {
  const auto play = [&](int number) {
    SCOPED_TRACE("rank " + std::to_string(number) + " of " + std::to_string(count));
    try {
      body(number);
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
  };
  std::vector<std::future<void>> threads;
  threads.reserve(static_cast<std::size_t>(count));
  for (int number = 0; number < count; ++number) {
    threads.push_back(std::async(std::launch::async, play, number));
  }
  for (const std::future<void>& thread : threads) {
    if (thread.wait_for(std::chrono::minutes(4)) == std::future_status::ready) continue;
    ADD_FAILURE() << "rank " << &thread - threads.data() << " hangs";
    std::abort();
  }
}

bool is_on_two_hosts() { return std::getenv("TENSORBUS_TEST_TWO_HOSTS") != nullptr; }

void on_ranks(int size, const std::function<void(const tb::Group&)>& body) {
  const PrivateBus bus;
  std::optional<PrivateBus> other_bus;
  std::optional<tb::UniqueId> id;
  if (is_on_two_hosts()) {
    other_bus.emplace();
    id = tb::unique_id({"127.0.0.1"});
  }
  // Other hosts cannot reach the memory of a rank that has left, so there all leave together.
  std::latch ended(size);
  on_threads(size, [&](int rank) {
    // Six ranks take turns, so that no host's are consecutive.
    const bool is_second = size == 6 ? rank % 2 == 1 : rank >= size / 2;
    const tb::Group group =
        id ? (is_second ? *other_bus : bus).join(*id, rank, size) : bus.join("ranks", rank, size);
    try {
      body(group);
    } catch (...) {
      group.abort();
      ended.count_down();
      throw;
    }
    id ? ended.arrive_and_wait() : ended.count_down();
    group.close();
  });
}

void expect_working(const tb::Group& group) {
  const tb::Tensor sum = ordinary<int>({group.rank() + 1});
  group.all_reduce(sum);
  EXPECT_EQ(*sum.data<int>(), group.size() * (group.size() + 1) / 2);
}

}  // namespace test
