#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/immovable.hpp"
#include "snapshot/manifest.hpp"

namespace tensorbus {

/// All that a version's parts say of one tensor.
struct IndexedTensor {
  /// The global one.
  Shape shape;
  DType dtype;
  /// Absent for a plain tensor.
  std::optional<Layout> layout{};
  /// Its shards by rank, or for a plain tensor that of the first part that has it.
  std::vector<const TensorRecord*> records{};
  /// How the parts contradict each other, if they do. It cannot then be read.
  std::string conflict{};

  /// The rank is one that has a shard, and 0 for a plain tensor.
  [[nodiscard]] const TensorRecord& record_of(int rank) const;
};

/// The tensors of all of a version's parts. Versions that are laid out alike share one. Its records
/// number the parts' segments in turn, and a shard's has a name that no tensor can have.
class Index : Immovable {
 public:
  using ByName = std::map<std::string, IndexedTensor, std::less<>>;

  /// Throws Corrupt for a record that makes no sense.
  explicit Index(std::span<const Manifest> parts);

  [[nodiscard]] bool describes(std::span<const Manifest> parts) const;
  /// Throws Corrupt unless every tensor lies within its segment.
  void check_bounds(std::span<const SegmentRecord> segments) const;

  [[nodiscard]] const ByName& tensors() const noexcept { return tensors_; }
  /// Counting through the parts' tables in turn.
  [[nodiscard]] std::size_t position_of(const TensorRecord& record) const noexcept {
    return static_cast<std::size_t>(&record - records_.data());
  }
  /// Of a part's first record. After the last part, it is the count of them all.
  [[nodiscard]] std::size_t first_position(std::size_t part) const noexcept {
    return part < sources_.size() ? sources_[part].first_position : records_.size();
  }
  /// The name of a tensor that is sharded or has a conflict, if there is one.
  [[nodiscard]] const std::optional<std::string>& first_special() const noexcept {
    return first_special_;
  }

 private:
  struct Source {
    std::string table;
    std::size_t segments = 0;
    std::size_t first_position = 0;
  };

  void note_extent(const TensorRecord& record);
  void add(TensorRecord& record, const std::optional<Layout>& layout);

  std::vector<Source> sources_;
  std::vector<TensorRecord> records_;
  /// The bytes of each segment that its tensors reach.
  std::vector<std::int64_t> reached_;
  ByName tensors_;
  std::optional<std::string> first_special_;
};

}  // namespace tensorbus
