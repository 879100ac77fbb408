#include "tensor/pieces.hpp"

#include "base/error.hpp"
#include "layout/window.hpp"
#include "tensor/number.hpp"

namespace tensorbus {
namespace {

Region box_of(Region local, const Shape& start, const Shape& shape) {
  Window window = window_of(local.geometry, start, shape);
  local.start.offset += window.offset;
  return {local.start, std::move(window.geometry)};
}

void add_fill(CopyProgram& program, const Region& destination, double value) {
  const DType dtype = destination.geometry.dtype;
  const bool is_float =
      dtype == float64 || dtype == float32 || dtype == float16 || dtype == bfloat16;
  const bool is_integer = dtype == boolean || dtype.code == DType::Code::signed_integer ||
                          dtype.code == DType::Code::unsigned_integer;
  if (!is_float && !(is_integer && dtype.lanes == 1 && dtype.bits >= 8)) {
    fail<Unsupported>("{} has no reductions, so it cannot be Partial", dtype.name());
  }
  const std::uint64_t bits =
      is_float ? bits_of_number({value}, dtype) : static_cast<std::uint64_t>(value);
  program.fill(destination, std::as_bytes(std::span(&bits, 1)).first(dtype.bits / 8U));
}

}  // namespace

void add_plan(CopyProgram& program, const Plan& plan, const Region& destination,
              const std::function<Region(int rank)>& source) {
  if (plan.fill) add_fill(program, destination, *plan.fill);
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
