#pragma once

#include <span>
#include <string>
#include <tensorbus/snapshot.hpp>
#include <tuple>
#include <vector>

#include "tensor/view.hpp"

namespace tensorbus {

/// A message of tensors: an encoded table, and then each tensor, contiguous, at the next multiple
/// of 64 bytes.
class Bundle {
 public:
  explicit Bundle(const TensorSpecs& specs);
  explicit Bundle(const Tensors& tensors);
  /// Throws Corrupt unless the tensors lie within the payload.
  [[nodiscard]] static Bundle read(std::span<const std::byte> payload);

  [[nodiscard]] std::size_t bytes() const noexcept { return static_cast<std::size_t>(bytes_); }
  void write_table(std::span<std::byte> payload) const;
  /// Views of a payload, which keep its owner.
  [[nodiscard]] Tensors tensors_in(const std::byte* payload, bool writable,
                                   std::shared_ptr<const void> owner) const;

  struct Row {
    std::string name;
    DType dtype;
    Shape shape;
    std::string layout{};

    static auto fields(auto& self) {
      return std::tie(self.name, self.dtype.code, self.dtype.bits, self.dtype.lanes,
                      self.dtype.padded, self.shape, self.layout);
    }
  };

 private:
  explicit Bundle(std::vector<Row> rows);

  std::vector<Row> rows_;
  std::string table_;
  std::vector<std::int64_t> offsets_;
  std::int64_t bytes_ = 0;
};

}  // namespace tensorbus
