#include "channel/step_source.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace tensorbus {
namespace {

using kernels::tb_step_source;

void check_integers(const char* name, DType dtype, bool may_be_boolean) {
  const bool whole = dtype.code == DType::Code::signed_integer ||
                     (dtype.code == DType::Code::unsigned_integer && dtype.bits < 64) ||
                     (dtype == boolean && may_be_boolean);
  if (whole && dtype.lanes == 1 && dtype.bits >= 8 && dtype.bits <= 64) return;
  fail<InvalidArgument>("{} is {}; pass integers that int64 can hold", name, dtype.name());
}

const Shape& shape_of(const Tensor& tensor) { return View::of(tensor).geometry.shape; }

/// The view's dimensions are some of slot, place and rank, in that order. It fills the column in
/// place, because copying a structure that has just been written stalls the processor.
void describe(kernels::tb_column& column, const View& view) {
  const Geometry& geometry = view.geometry;
  column.address = reinterpret_cast<std::uintptr_t>(view.data);
  column.bytes = geometry.dtype.bits / 8U;
  column.is_signed = geometry.dtype.code != DType::Code::unsigned_integer;
  for (std::size_t axis = 0; axis < std::min<std::size_t>(geometry.strides.size(), 3); ++axis) {
    column.stride[axis] = geometry.shape[axis] > 1 ? geometry.strides[axis] * column.bytes : 0;
  }
}

}  // namespace

StepSource::StepSource(const Tensor& tokens, const std::optional<Tensor>& counts,
                       const StepOptions& options, StepLimits limits) {
  const Shape& shape = shape_of(tokens);
  if (shape.empty() || shape.size() > 2) {
    fail<InvalidArgument>("tokens has shape {}, not [batch] or [batch, width]", show_list(shape));
  }
  const std::int64_t width = shape.size() == 2 ? shape[1] : 1;
  if (shape[0] > limits.batch || width > limits.tokens) {
    fail<InvalidArgument>("tokens has shape {}, and the writer has max_batch={} and max_tokens={}",
                          show_list(shape), limits.batch, limits.tokens);
  }
  columns_.width = static_cast<std::uint32_t>(width);
  columns_.most.batch = static_cast<std::uint32_t>(shape[0]);
  columns_.most.tokens = columns_.most.batch * columns_.width;
  check_integers("tokens", View::of(tokens).geometry.dtype, false);
  add({"tokens", &tokens, &tb_step_source::tokens});
  add_by_slot("counts", counts, &tb_step_source::counts);
  add_by_slot("request_ids", options.request_ids, &tb_step_source::ids);
  add_by_slot("states", options.states, &tb_step_source::states);
  if (options.request_ids) columns_.most.flags |= TB_STEP_HAS_IDS;
  if (options.states) columns_.most.flags |= TB_STEP_HAS_STATES;
  if (options.top_tokens || options.top_logprobs) add_top(tokens, options);
  add_stop(options.stop);
}

void StepSource::add(const Input& input) {
  kernels::tb_column& column = columns_.*input.column;
  describe(column, View::of(*input.tensor));
  if ((column.address & (column.bytes - 1)) != 0 && input.tensor->size() != 0) {
    fail<InvalidArgument>("{} is not aligned to the size of its elements", input.name);
  }
  inputs_.at(count_++) = input;
}

void StepSource::add_by_slot(const char* name, const std::optional<Tensor>& tensor, Member column) {
  if (!tensor) return;
  const Shape& shape = shape_of(*tensor);
  // Some engines keep each of these as a column.
  const bool flat = shape.size() == 1 || (shape.size() == 2 && shape[1] == 1);
  if (!flat || shape[0] != columns_.most.batch) {
    fail<InvalidArgument>("{} has shape {}, and the batch is {}", name, show_list(shape),
                          columns_.most.batch);
  }
  check_integers(name, View::of(*tensor).geometry.dtype, column != &tb_step_source::ids);
  add({name, &*tensor, column});
}

void StepSource::add_top(const Tensor& tokens, const StepOptions& options) {
  if (!options.top_tokens || !options.top_logprobs) {
    fail<InvalidArgument>("top_tokens and top_logprobs go together");
  }
  const Shape& shape = shape_of(*options.top_tokens);
  if (shape.empty() ||
      !std::ranges::equal(std::span(shape).first(shape.size() - 1), tokens.shape()) ||
      shape != shape_of(*options.top_logprobs)) {
    fail<InvalidArgument>(
        "top_tokens has shape {} and top_logprobs {}; both need the tokens' {}, and then k",
        show_list(shape), show_list(options.top_logprobs->shape()), show_list(tokens.shape()));
  }
  check_integers("top_tokens", options.top_tokens->dtype(), false);
  if (options.top_logprobs->dtype() != float32) {
    fail<InvalidArgument>("top_logprobs is {}, not float32", options.top_logprobs->dtype().name());
  }
  if (shape.back() > INT32_MAX / std::max<std::int64_t>(columns_.most.tokens, 1)) {
    fail<InvalidArgument>("top_tokens has shape {}, which is too large", show_list(shape));
  }
  columns_.most.top_k = static_cast<std::uint32_t>(shape.back());
  add({"top_tokens", &*options.top_tokens, &tb_step_source::top_tokens});
  add({"top_logprobs", &*options.top_logprobs, &tb_step_source::top_logprobs});
  if (shape.size() == 3) return;
  for (kernels::tb_column* column : {&columns_.top_tokens, &columns_.top_logprobs}) {
    column->stride[2] = std::exchange(column->stride[1], 0);
  }
}

void StepSource::add_stop(const std::variant<bool, Tensor>& stop) {
  const Tensor* tensor = std::get_if<Tensor>(&stop);
  if (tensor == nullptr) {
    if (std::get<bool>(stop)) columns_.most.flags |= TB_STEP_STOP;
    return;
  }
  if (tensor->size() != 1) {
    fail<InvalidArgument>("stop has shape {}, not one element", show_list(tensor->shape()));
  }
  check_integers("stop", tensor->dtype(), true);
  add({"stop", tensor, &tb_step_source::stop});
}

}  // namespace tensorbus
