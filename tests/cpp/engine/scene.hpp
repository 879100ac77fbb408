// Memory on a device, beside what a plain reference says that it should hold.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>

#include "memory/copy_program.hpp"
#include "memory/dialect.hpp"
#include "placements.hpp"

namespace test {

/// Hands out regions that do not overlap, all relative to one base.
class Arena {
 public:
  Arena(tb::Device device, std::uint32_t base) : device_(device), base_(base) {}

  struct Box {
    tb::Region region;
    /// The first byte of each element, in row-major order.
    std::vector<std::int64_t> positions;

    [[nodiscard]] tb::DType dtype() const { return region.geometry.dtype; }
  };

  [[nodiscard]] Box take(const Placement& placement) {
    const auto start = static_cast<std::int64_t>(size_);
    size_ += (placement.buffer_bytes + 15) / 16 * 16;
    Box box{{{&tb::Backend::of(device_), base_, start + placement.first_byte},
             {placement.dtype, placement.shape, placement.strides}},
            placement.positions()};
    for (std::int64_t& position : box.positions) position = start + position / 8;
    return box;
  }

  [[nodiscard]] tb::Device device() const { return device_; }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  tb::Device device_;
  std::uint32_t base_;
  std::size_t size_ = 0;
};

[[nodiscard]] inline Bytes read_box(const Bytes& memory, const Arena::Box& box) {
  const std::int64_t width = box.dtype().element_bits() / 8;
  Bytes elements;
  for (const std::int64_t at : box.positions) {
    elements.insert(elements.end(), memory.begin() + at, memory.begin() + at + width);
  }
  return elements;
}

[[nodiscard]] inline std::uint32_t format_of(tb::DType dtype) {
  if (dtype == tb::float32) return TB_FORMAT_FLOAT32;
  return dtype == tb::float16 ? TB_FORMAT_FLOAT16 : TB_FORMAT_BFLOAT16;
}

/// copy_test.cpp checks the conversion itself against arithmetic.
inline void write_box(Bytes& memory, const Arena::Box& box, const Bytes& elements,
                      tb::DType dtype) {
  const auto width = static_cast<std::size_t>(dtype.element_bits() / 8);
  for (std::size_t index = 0; index < box.positions.size(); ++index) {
    std::uint8_t* to = memory.data() + box.positions[index];
    if (dtype == box.dtype()) {
      std::memcpy(to, &elements.at(index * width), width);
      continue;
    }
    std::uint32_t value = 0;
    std::memcpy(&value, &elements.at(index * width), width);
    value = tb::kernels::tb_convert(value, format_of(dtype), format_of(box.dtype()));
    std::memcpy(to, &value, box.dtype().bits / 8U);
  }
}

/// A program from one arena into another, and the same steps done one element at a time.
struct Scene {
  Scene(tb::Device from, tb::Device to) : sources(from, 0), destinations(to, 1) {}

  void copy(const Placement& to, const Placement& from) {
    const Arena::Box destination = destinations.take(to);
    const Arena::Box source = sources.take(from);
    program.copy(destination.region, source.region);
    steps.emplace_back([=](Bytes& output, const Bytes& input) {
      write_box(output, destination, read_box(input, source), source.dtype());
    });
  }

  /// Runs in new memory, with each base that many bytes into it. Whole arenas are compared, so a
  /// write outside a destination shows too.
  [[nodiscard]] testing::AssertionResult run(const Bytes& input, std::size_t from_shift = 0,
                                             std::size_t to_shift = 0) {
    Bytes expected = random_bytes(destinations.size(), 99);
    const Buffer destination(destinations.device(), shifted(expected, to_shift));
    const Buffer source(sources.device(), shifted(input, from_shift));
    const std::array bases{reinterpret_cast<std::byte*>(source.data() + from_shift),
                           reinterpret_cast<std::byte*>(destination.data() + to_shift)};
    program.run(bases);
    for (const auto& step : steps) step(expected, input);
    return same_bytes(destination.read(), shifted(expected, to_shift));
  }

  [[nodiscard]] Bytes random_input(std::uint64_t seed = 1) const {
    return random_bytes(sources.size(), seed);
  }

  [[nodiscard]] static Bytes shifted(Bytes bytes, std::size_t shift) {
    bytes.insert(bytes.begin(), shift, 0);
    bytes.push_back(0);
    return bytes;
  }

  Arena sources;
  Arena destinations;
  tb::CopyProgram program;
  std::vector<std::function<void(Bytes&, const Bytes&)>> steps;
};

}  // namespace test
