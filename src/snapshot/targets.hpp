#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tensorbus/snapshot.hpp>
#include <vector>

#include "base/error.hpp"
#include "base/immovable.hpp"
#include "tensor/view.hpp"

namespace tensorbus {

class ReadPlan;

[[nodiscard]] bool same_region(const Region& first, const Region& second);

/// All that a plan depends on of one destination. It does not keep the memory alive.
struct Target {
  std::string name;
  /// Nothing outside the mesh.
  std::optional<Region> local;
  Shape global_shape;
  Layout layout;
  int rank = 0;

  [[nodiscard]] bool is_plain() const { return layout == Layout::whole(); }
  /// `"w"`, or `"w" of rank 1`.
  [[nodiscard]] std::string describe() const;
  [[nodiscard]] bool operator==(const Target& other) const;

  /// Runs the body, and names the tensor and the rank before any error.
  template <class Body>
  void in_context(Body&& body) const try {
    std::forward<Body>(body)();
  } catch (const Error& error) {
    fail_as(error.kind(), text("tensor {}: {}", describe(), error.what()));
  }
};

using TargetList = std::vector<Target>;

namespace detail {

/// The inside of a Destinations. Each has been checked by itself.
class Targets : Immovable {
 public:
  explicit Targets(const Tensors& tensors);
  explicit Targets(const ShardedTensors& tensors);

  [[nodiscard]] const std::shared_ptr<TargetList>& list() const noexcept { return list_; }
  /// Whether some destination may lie in these bytes, through any mapping of them.
  [[nodiscard]] bool may_touch(Place start, std::int64_t bytes) const;
  /// Waits for the work that came before on their devices, and on the others.
  void wait(std::set<Backend*> others, const std::optional<Stream>& stream) const;

  /// The plan that last filled them, which is the likeliest for the next version.
  [[nodiscard]] std::shared_ptr<ReadPlan> last_plan() const;
  void remember(std::shared_ptr<ReadPlan> plan) const;

 private:
  struct Range {
    /// The device, and the identity of the first byte.
    std::pair<Backend*, std::uint64_t> begin;
    std::uint64_t end = 0;
  };

  void add(const std::string& name, const Sharded& tensor);
  void merge_ranges();

  std::shared_ptr<TargetList> list_ = std::make_shared<TargetList>();
  std::vector<Tensor> kept_;
  std::vector<Range> ranges_;
  std::set<Backend*> devices_;
  std::vector<std::shared_ptr<const Event>> ready_;
  /// Even asking thousands of events that are done would show beside the copy.
  mutable std::atomic<bool> all_ready_{false};
  mutable std::shared_ptr<ReadPlan> last_plan_;  // guarded by the process lock
};

}  // namespace detail
}  // namespace tensorbus
