#pragma once

#include <span>
#include <vector>

#include "memory/reduction.hpp"

namespace tensorbus {

/// How a job of this many bytes should write them.
[[nodiscard]] Stores stores_for(std::int64_t bytes) noexcept;
/// How many threads those bytes are worth, up to a limit that is 0 if there is none.
[[nodiscard]] int threads_within(int most_threads, std::int64_t bytes);

/// One transfer within host memory, on this thread.
void copy_on_host(const Transfer& transfer, const Bases& bases, Stores stores = Stores::cached);

/// The pieces that one program runs within host memory, cut into tasks for threads.
class HostWork {
 public:
  [[nodiscard]] bool empty() const noexcept { return bytes_ == 0; }

  void add(const Transfer& transfer);
  void add(const Reduction& reduction);
  void run(std::span<std::byte* const> bases, const RunOptions& options) const;

 private:
  std::vector<Transfer> copies_;
  std::vector<Reduction> reductions_;
  std::int64_t bytes_ = 0;
};

}  // namespace tensorbus
