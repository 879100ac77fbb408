#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "snapshot/arrangement.hpp"
#include "snapshot/publisher.hpp"

namespace tensorbus::detail {

/// New memory for a version, between its allocation and its commit.
class Staged : Immovable {
 public:
  enum class Reuse : std::uint8_t { yes, no };

  Staged(std::shared_ptr<Publisher> publisher, Terms terms, Arrangement arrangement, Reuse reuse);

  [[nodiscard]] const Terms& terms() const noexcept { return terms_; }
  [[nodiscard]] const Arrangement& arrangement() const noexcept { return arrangement_; }
  /// Of each region. It is on the host if the region's device cannot share memory.
  [[nodiscard]] const std::vector<Place>& bases() const noexcept { return bases_; }

  /// Makes the tensors of a draft, which has one region, for the user to fill on that stream.
  void expose(std::optional<Stream> stream);
  [[nodiscard]] const Tensors& tensors() const noexcept { return tensors_; }

  [[nodiscard]] std::uint64_t commit();
  [[nodiscard]] bool committed() const noexcept { return committed_; }

 private:
  /// Whether the draft's tensors are apart from its region, and are copied into it at the commit.
  [[nodiscard]] bool filled_by_copy() const noexcept;
  void copy_from_device();
  /// Whether the user can still write the memory.
  [[nodiscard]] bool finish_filling();

  std::shared_ptr<Publisher> publisher_;
  Terms terms_;
  Arrangement arrangement_;
  keeper::Ledger ledger_ = keeper::Ledger::create();
  std::shared_ptr<Spares> spares_;
  /// Null for a region of no bytes.
  std::vector<std::shared_ptr<Segment>> segments_;
  std::vector<Place> bases_;
  Tensors tensors_;
  std::optional<Stream> stream_;
  bool committed_ = false;
};

}  // namespace tensorbus::detail
