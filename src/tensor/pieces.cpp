#include "tensor/pieces.hpp"

#include "layout/window.hpp"

namespace tensorbus {

Region box_of(const Region& local, const Shape& start, const Shape& shape) {
  Window window = window_of(local.geometry, start, shape);
  Region box{local.start, std::move(window.geometry)};
  box.start.offset += window.offset;
  return box;
}

}  // namespace tensorbus
