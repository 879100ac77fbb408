#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "compat/shmem/active_sets.hpp"
#include "compat/shmem/blocks.hpp"
#include "compat/shmem/ending.hpp"
#include "compat/shmem/teams.hpp"

namespace tensorbus::shmem {

/// All that a PE has from its first initialisation to its last finalisation.
class Job : Immovable {
 public:
  /// Only the first of a nested series joins. These three are for one thread at a time.
  static void initialize(int thread_level, const std::function<Group()>& join);
  static void finalize();
  /// Makes a clean exit finalise, as start_pes does.
  static void finalize_at_exit() noexcept;

  /// Null if there is none.
  [[nodiscard]] static Job* current() noexcept { return running.load(std::memory_order_acquire); }
  [[nodiscard]] static Job& get() {
    Job* job = current();
    if (job == nullptr) refuse();
    return *job;
  }

  [[nodiscard]] const Group& world() const noexcept { return world_; }
  [[nodiscard]] int thread_level() const noexcept { return thread_level_; }
  [[nodiscard]] Blocks& blocks() noexcept { return blocks_; }
  [[nodiscard]] Teams& teams() noexcept { return teams_; }
  [[nodiscard]] ActiveSets& active_sets() noexcept { return active_sets_; }

  /// Collective. They are zeros on every PE by the time that any returns.
  [[nodiscard]] const Block& allocate_words(int count);
  /// Waits for what other PEs do to symmetric memory. Throws once none is left to do it.
  void wait(const std::function<bool()>& ready, std::optional<int> source = {});

 private:
  Job(Group world, int thread_level);
  [[noreturn]] static void refuse();
  static void handle_exits_and_forks();
  [[nodiscard]] Common& common_of(int pe) const noexcept;
  void leave_together();

  static inline std::atomic<Job*> running{nullptr};

  Group world_;
  int thread_level_;
  /// Initialisations that have not been finalised.
  int depth_ = 1;
  Blocks blocks_;
  const Block& commons_;
  Common& common_;
  Lookout lookout_;
  /// The PEs that have not begun to finalise.
  Group unfinished_;
  Teams teams_;
  ActiveSets active_sets_;
};

}  // namespace tensorbus::shmem
