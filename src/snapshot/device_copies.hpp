#pragma once

#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "snapshot/manifest.hpp"

namespace tensorbus {

/// A reader's tensors, of which some may belong on a device that cannot share memory. Each of those
/// is copied there when it is first asked for, together with the tensors that it overlaps.
class DeviceCopies : Immovable {
 public:
  /// The records say which of the tensors to copy. They and the segments outlive this.
  DeviceCopies(Tensors tensors, std::span<const SegmentRecord> segments,
               std::vector<const TensorRecord*> records, bool writable);

  /// The name is one of the tensors'.
  [[nodiscard]] const Tensor& at(std::string_view name);
  [[nodiscard]] const Tensors& all();

 private:
  /// One allocation, because a driver's limit for one may be far below a model's size.
  struct Group {
    const SegmentRecord* segment;
    std::int64_t begin;
    std::int64_t end;
    /// Empty once they have been copied.
    std::vector<const TensorRecord*> members{};
  };

  void copy_to_device(Group& group);

  bool writable_;
  std::map<std::string_view, std::size_t> group_of_;
  std::mutex mutex_;
  std::vector<Group> groups_;
  /// An entry is replaced at most once, before anybody is given it.
  Tensors tensors_;
};

}  // namespace tensorbus
