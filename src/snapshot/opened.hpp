#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <tensorbus/snapshot.hpp>

#include "snapshot/device_copies.hpp"
#include "snapshot/received.hpp"

namespace tensorbus::detail {

/// The inside of a Snapshot. It makes no Tensor until one is asked for, so that an engine that only
/// calls read_into pays for none.
class Opened : Immovable {
 public:
  using Records = std::vector<const TensorRecord*>;

  [[nodiscard]] static std::shared_ptr<const Opened> map(std::shared_ptr<const Received> received,
                                                         bool writable);
  [[nodiscard]] std::shared_ptr<const Opened> with_private(
      const std::vector<std::string>& names) const;
  /// The same version, in which these records are copies.
  [[nodiscard]] std::shared_ptr<const Opened> with_copies(const Records& records) const;

  [[nodiscard]] const Received& received() const noexcept { return *received_; }
  [[nodiscard]] const Index::ByName& tensors() const noexcept {
    return received_->index->tensors();
  }
  /// Throws NotFound, or InvalidArgument if its parts contradict each other.
  [[nodiscard]] const IndexedTensor& find(std::string_view name) const;
  /// Of each segment.
  [[nodiscard]] const std::vector<Place>& bases() const noexcept { return bases_; }
  [[nodiscard]] bool has_private_tensors() const noexcept { return !private_.empty(); }

  /// Where a record's bytes are. Asking copies nothing.
  [[nodiscard]] View view(const TensorRecord& record) const;
  [[nodiscard]] Locate locator() const;
  /// These two give tensors on their own devices, by the records' names.
  [[nodiscard]] const Tensor& at(const TensorRecord& record) const;
  [[nodiscard]] const Tensors& all() const;

  /// Waits for all the work that is queued on its devices.
  void wait_for_writers() const;
  /// Throws Corrupt for one whose shared bytes no longer have the checksum that it came with.
  void check_sums(const Records& records) const;
  /// Those of all the tensors.
  [[nodiscard]] Records records() const;

 private:
  [[nodiscard]] std::shared_ptr<Opened> clone() const;
  void copy_privately(const Records& records);
  [[nodiscard]] DeviceCopies& handed_out() const;

  std::shared_ptr<const Received> received_;
  std::vector<std::shared_ptr<const Storage>> storages_;
  std::vector<Place> bases_;
  /// By the records' names.
  Tensors private_;
  mutable std::once_flag once_;
  mutable std::optional<DeviceCopies> handed_out_;
};

}  // namespace tensorbus::detail
