#include "tensor/pieces.hpp"

#include "layout/window.hpp"
#include "memory/identity_element.hpp"

namespace tensorbus {

Region box_of(const Region& local, const Shape& start, const Shape& shape) {
  Window window = window_of(local.geometry, start, shape);
  Region box{local.start, std::move(window.geometry)};
  box.start.offset += window.offset;
  return box;
}

void add_plan(CopyProgram& program, const Plan& plan, const Region& destination,
              const std::function<Region(int rank)>& source) {
  if (plan.fill) program.fill(destination, element_of(*plan.fill, destination.geometry.dtype));
  std::vector<Region> terms;
  for (const Piece& piece : plan.pieces) {
    terms.clear();
    for (const int rank : piece.sources) {
      terms.push_back(box_of(source(rank), piece.source_start, piece.shape));
    }
    const Region box = box_of(destination, piece.destination_start, piece.shape);
    if (plan.reduction) {
      program.reduce(box, terms, *plan.reduction);
    } else {
      program.copy(box, terms.front());
    }
  }
}

}  // namespace tensorbus
