// Pieces as kernels take them: cut into tiles, one for each block.
#pragma once

#include <memory>
#include <span>
#include <tensorbus/reduce_op.hpp>
#include <vector>

#include "device/kernel.hpp"
#include "memory/dialect.hpp"
#include "memory/transfer.hpp"

namespace tensorbus {

/// One of some alike transfers, of fewer than TB_COPY_AXES axes. The first decides the tiles.
[[nodiscard]] kernels::tb_copy_piece describe_piece(std::span<const Transfer> alike,
                                                    std::size_t index);
[[nodiscard]] std::uint32_t count_tiles(const kernels::tb_copy_piece& piece);
[[nodiscard]] LaunchShape shape_for_tiles(const LoadedKernel& kernel, std::uint32_t tiles,
                                          void* stream);

/// Many pieces, kept on their device. Its size follows their number, not their bytes.
class TileTable {
 public:
  struct Range {
    std::uint32_t first = 0;
    std::uint32_t count = 0;
  };

  /// What a reduction does with its sources.
  struct Operation {
    ReduceOp op;
    DType dtype;
  };

  explicit TileTable(Backend& backend) noexcept : backend_(backend) {}

  [[nodiscard]] std::uint32_t tiles() const noexcept { return tiles_; }
  /// One transfer to copy, or one for each source of a reduction.
  void add(std::span<const Transfer> alike, const Operation& operation = {ReduceOp::sum, uint8});

  /// The first call sends the pieces. Any call sends the bases, if they have changed.
  void prepare(std::span<std::byte* const> bases, void* stream);
  void launch(const LoadedKernel& kernel, Range range, std::byte* staging, void* stream) const;

 private:
  void upload(void* stream);
  [[nodiscard]] std::vector<std::uint32_t> make_directory();

  Backend& backend_;
  std::vector<kernels::tb_copy_piece> pieces_;
  std::uint32_t tiles_ = 0;
  std::uint32_t shift_ = 0;
  std::size_t base_count_ = 0;
  /// As the device has them, or empty.
  std::vector<std::byte*> bases_;
  /// Holds the pieces, then the bases, then the directory.
  std::shared_ptr<std::byte> memory_;
  std::byte* bases_on_device_ = nullptr;
  std::byte* directory_on_device_ = nullptr;
};

}  // namespace tensorbus
