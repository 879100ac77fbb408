#include "channel/bundle.hpp"

#include <cstring>

#include "base/checked.hpp"
#include "base/codec.hpp"
#include "base/limits.hpp"
#include "device/registry.hpp"

namespace tensorbus {
namespace {

std::vector<Bundle::Row> rows_of(const TensorSpecs& specs) {
  std::vector<Bundle::Row> rows;
  for (const auto& [name, spec] : specs) rows.push_back({name, spec.dtype, spec.shape});
  return rows;
}

std::vector<Bundle::Row> rows_of(const Tensors& tensors) {
  std::vector<Bundle::Row> rows;
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.device().is_host()) {
      fail<InvalidArgument>("tensor {} is on {}; copy it to cpu, or publish it and send its name",
                            quote(name), tensor.device().name());
    }
    rows.push_back({name, tensor.dtype(), View::of(tensor).geometry.shape, tensor.layout()});
  }
  return rows;
}

}  // namespace

Bundle::Bundle(const TensorSpecs& specs) : Bundle(rows_of(specs)) {}
Bundle::Bundle(const Tensors& tensors) : Bundle(rows_of(tensors)) {}

Bundle::Bundle(std::vector<Row> rows)
    : rows_(std::move(rows)), table_(encode(rows_)), bytes_(std::ssize(table_)) {
  for (const Row& row : rows_) {
    in_context("tensor", row.name, [&] {
      check_name(row.name);
      check_layout(row.layout, row.shape.size());
      const Geometry geometry = Geometry::contiguous(row.shape, row.dtype);
      geometry.check();
      offsets_.push_back(round_up(bytes_, 64));
      bytes_ = checked_add(offsets_.back(), geometry.nbytes());
    });
  }
}

Bundle Bundle::read(std::span<const std::byte> payload) try {
  Bundle bundle(
      decode<std::vector<Row>>({reinterpret_cast<const char*>(payload.data()), payload.size()}));
  if (bundle.bytes() > payload.size()) fail<Corrupt>("they reach past its end");
  return bundle;
} catch (const Error& error) {
  fail<Corrupt>("the message's tensors are damaged: {}", error.what());
}

void Bundle::write_table(std::span<std::byte> payload) const {
  std::memcpy(payload.data(), table_.data(), table_.size());
}

Tensors Bundle::tensors_in(const std::byte* payload, bool writable,
                           std::shared_ptr<const void> owner) const {
  const auto storage = Storage::mapped(host_backend(), writable, std::move(owner));
  Tensors tensors;
  for (std::size_t index = 0; index < rows_.size(); ++index) {
    const Row& row = rows_[index];
    tensors.emplace(row.name, View{storage, const_cast<std::byte*>(payload) + offsets_[index],
                                   Geometry::contiguous(row.shape, row.dtype), row.layout}
                                  .tensor());
  }
  return tensors;
}

}  // namespace tensorbus
