// Random strided tensors, and the pairs of devices to copy them between.
#pragma once

#include <algorithm>
#include <numeric>
#include <random>

#include "support.hpp"

namespace test {

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::int64_t below(std::int64_t limit) {
    return static_cast<std::int64_t>(engine_() % static_cast<std::uint64_t>(limit));
  }

  tb::Shape shape() {
    tb::Shape shape(static_cast<std::size_t>(below(5)));
    for (std::int64_t& length : shape) length = below(4) == 0 ? 8 << below(2) : 1 + below(6);
    return shape;
  }

  /// Permuted, gapped and reversed. Only a source may repeat its elements.
  tb::Strides strides(const tb::Shape& shape, bool source) {
    std::vector<std::size_t> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (below(2) == 0) std::ranges::shuffle(order, engine_);
    tb::Strides strides(shape.size());
    std::int64_t step = 1;
    for (const std::size_t axis : order) {
      if (below(4) == 0) step += 1 + below(3);
      strides[axis] = below(5) == 0 ? -step : step;
      if (source && below(6) == 0) strides[axis] = below(2);
      step *= shape[axis];
    }
    return strides;
  }

 private:
  std::mt19937_64 engine_;
};

/// Where a tensor lies in its buffer.
struct Placement {
  Placement(tb::DType type, tb::Shape lengths, tb::Strides steps, std::int64_t margin = 0)
      : dtype(type), shape(std::move(lengths)), strides(std::move(steps)) {
    std::int64_t before = 0;
    std::int64_t after = 1;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      (strides[axis] < 0 ? before : after) += std::abs(strides[axis]) * (shape[axis] - 1);
    }
    const std::int64_t bits = dtype.element_bits();
    first_byte = ((before + margin) * bits + 7) / 8;
    buffer_bytes = static_cast<std::size_t>(first_byte + (after * bits / 8) + 16);
  }

  [[nodiscard]] tb::Tensor in(const Buffer& buffer) const {
    return tb::from_blob(buffer.data() + first_byte, shape, dtype, {.strides = strides});
  }

  /// The first bit of each element, in row-major order.
  [[nodiscard]] std::vector<std::int64_t> positions() const {
    std::vector<std::int64_t> found{first_byte * 8};
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      std::vector<std::int64_t> next;
      for (const std::int64_t start : found) {
        for (std::int64_t index = 0; index < shape[axis]; ++index) {
          next.push_back(start + (index * strides[axis] * dtype.element_bits()));
        }
      }
      found = std::move(next);
    }
    return found;
  }

  tb::DType dtype;
  tb::Shape shape;
  tb::Strides strides;
  std::int64_t first_byte;
  std::size_t buffer_bytes;
};

inline std::ostream& operator<<(std::ostream& out, const Placement& placement) {
  return out << placement.dtype.name() << testing::PrintToString(placement.shape) << " strides "
             << testing::PrintToString(placement.strides) << " at byte " << placement.first_byte;
}

struct Route {
  const char* from;
  const char* to;
};

inline void PrintTo(const Route& route, std::ostream* out) {
  *out << route.from << " to " << route.to;
}

class OnRoute : public testing::TestWithParam<Route> {
 protected:
  void SetUp() override {
    const std::string reason = why_absent(GetParam().from) + why_absent(GetParam().to);
    if (!reason.empty()) GTEST_SKIP() << reason;
  }
};

inline std::string route_label(const testing::TestParamInfo<Route>& info) {
  std::string label = std::string(info.param.from) + "_to_" + info.param.to;
  std::erase(label, ':');
  return label;
}

}  // namespace test

#define ON_EVERY_ROUTE(Suite)                                                               \
  INSTANTIATE_TEST_SUITE_P(                                                                 \
      , Suite,                                                                              \
      testing::Values(test::Route{"cpu", "cpu"}, test::Route{"cpu", "sim:0"},               \
                      test::Route{"sim:0", "cpu"}, test::Route{"sim:0", "sim:0"},           \
                      test::Route{"sim:0", "sim:1"}, test::Route{"cpu", "cuda:0"},          \
                      test::Route{"cuda:0", "cpu"}, test::Route{"cuda:0", "cuda:0"},        \
                      test::Route{"cuda:0", "sim:0"}, test::Route{"cpu", "opencl:0"},       \
                      test::Route{"opencl:0", "opencl:0"}, test::Route{"opencl:0", "cpu"}), \
      test::route_label)
