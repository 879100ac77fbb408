// Ranks, as threads or as processes, that run the kernels of group_kernels.cu.
#pragma once

#include <cstring>
#include <ostream>

#include "ranks.hpp"

namespace test {

struct Crew {
  const char* device;
  int size;
  /// sim runs one kernel at a time in a process, so its ranks cannot be threads.
  bool has_processes;

  [[nodiscard]] bool is_real() const { return device[0] != 's'; }
};

void PrintTo(const Crew& crew, std::ostream* out);

/// One rank of a group, with a stream of its own.
class Seat {
 public:
  /// Its last warp is short.
  static constexpr int threads = 100;

  /// Collective.
  Seat(tb::Group joined, tb::Module module, tb::Duration wait_limit);

  /// Collective.
  [[nodiscard]] tb::Tensor symmetric(const Bytes& contents) const;
  [[nodiscard]] tb::Tensor local(const Bytes& contents) const;
  [[nodiscard]] Bytes read(const tb::Tensor& tensor) const;

  /// Queues a kernel, with the handle and the count of successes before these arguments.
  void launch(const std::string& kernel, const std::vector<tb::Argument>& arguments = {}) const;
  /// Waits for it, and gives what its call returned, on which all its threads must agree.
  [[nodiscard]] bool outcome() const;
  /// Collective: both, once every rank is ready.
  [[nodiscard]] bool run(const std::string& kernel,
                         const std::vector<tb::Argument>& arguments = {}) const;
  /// Captures a launch in a graph, and gives what queues that graph.
  [[nodiscard]] std::function<void()> capture(const std::string& kernel,
                                              const std::vector<tb::Argument>& arguments) const;

  tb::Group group;
  int rank;
  int size;
  tb::Module kernels;
  tb::Device device;
  tb::Stream stream;
  tb::gpu::Team handle;
  int grid = 1;
  int block = threads;

 private:
  tb::Tensor successes_;
};

/// Makes the ranks' next group, as often as a test needs one.
class Joiner {
 public:
  Joiner(const tb::Bus& bus, tb::Module module, Crew crew, int rank);

  [[nodiscard]] Seat join(tb::Duration wait_limit);
  [[nodiscard]] Seat join() { return join(patience); }

  const int rank;
  /// A limit that a test never means to reach.
  const tb::Duration patience;

 private:
  const tb::Bus& bus_;
  tb::Module module_;
  int size_;
  int groups_ = 0;
};

class InKernels : public testing::TestWithParam<Crew> {
 protected:
  void SetUp() override;

  /// Call it once, as the whole of a test: each process is this program, running this test.
  static void on_crew(const std::function<void(Joiner&)>& body, int killed_rank = -1);
  static void on_seats(const std::function<void(Seat&)>& body);
};

template <class T>
[[nodiscard]] Bytes bytes_from(const std::vector<T>& values) {
  const auto* first = reinterpret_cast<const std::uint8_t*>(values.data());
  return {first, first + values.size() * sizeof(T)};
}

template <class T>
[[nodiscard]] std::vector<T> values_from(const Bytes& bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

}  // namespace test
