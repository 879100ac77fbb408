#pragma once

#include <optional>
#include <span>
#include <vector>

#include "snapshot/manifest.hpp"
#include "tensor/view.hpp"

namespace tensorbus {

/// Where tensors will lie in new memory: one region for each device.
class Arrangement {
 public:
  /// What cudaMalloc gives, and so what GPU libraries count on.
  static constexpr std::int64_t alignment = 256;

  struct Region {
    Backend* backend = nullptr;
    std::int64_t bytes = 0;
  };

  /// The source goes there packed, row-major.
  struct Copy {
    View source;
    std::uint32_t region = 0;
    std::int64_t offset = 0;
  };

  Arrangement() = default;
  /// For a copy of the tensors. Those that overlap keep doing so, and keep their strides, if the
  /// memory around them has no gaps. Any other is packed, row-major.
  Arrangement(const Tensors& tensors, const std::optional<Device>& device);

  /// Adds a contiguous tensor, whose record it gives.
  const TensorRecord& add(const std::string& name, const Shape& shape, DType dtype,
                          Backend& backend);

  [[nodiscard]] const std::vector<Region>& regions() const noexcept { return regions_; }
  [[nodiscard]] const std::vector<TensorRecord>& records() const noexcept { return records_; }
  [[nodiscard]] const std::vector<Copy>& copies() const noexcept { return copies_; }
  /// Without the padding.
  [[nodiscard]] std::int64_t nbytes() const noexcept { return nbytes_; }

  /// Copies the constructor's tensors into the regions, which start at these places.
  void fill(std::span<const Place> bases, const std::optional<Stream>& stream) const;

 private:
  /// Makes room for the source, packed, that many bytes past an aligned address.
  [[nodiscard]] Copy place(View source, Backend& target, std::int64_t misalignment = 0);
  [[nodiscard]] std::uint32_t region_of(Backend& backend);

  std::vector<Region> regions_;
  std::vector<TensorRecord> records_;
  std::vector<Copy> copies_;
  std::int64_t nbytes_ = 0;
};

struct NamedView {
  const std::string* name;
  const View* view;
  std::byte* begin;
  std::byte* end;

  [[nodiscard]] Backend* backend() const noexcept { return view->storage->backend; }
};

/// By device, then by lowest byte, then longest first.
[[nodiscard]] std::vector<NamedView> in_address_order(const Tensors& tensors);

}  // namespace tensorbus
