#include "channel/step_kernel.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "base/limits.hpp"
#include "device/event.hpp"
#include "device/own_kernel.hpp"
#include "device/registry.hpp"

namespace tensorbus {
namespace {

using kernels::tb_step_source;

constexpr Duration longest_wait = std::chrono::seconds(10);
/// A stage is a flag, and then counts, ids, states and stop as 64-bit words.
constexpr std::int64_t stage_header_bytes = 64;

const LoadedKernel& send_kernel(Backend& backend) {
  const OwnKernel& kernel = own_kernel(backend, kernels::send_step_source, "tb_send_step");
  if (!kernel.loaded) fail<Unsupported>("sending from a device needs a kernel: {}", kernel.absence);
  return *kernel.loaded;
}

bool is_on_host(const StepSource::Input& input) {
  return View::of(*input.tensor).storage->backend->is_host();
}

void check_device(const StepSource::Input& input, const Backend& backend) {
  const Backend* own = View::of(*input.tensor).storage->backend;
  const bool can_be_staged =
      input.column != &tb_step_source::top_tokens && input.column != &tb_step_source::top_logprobs;
  if (own == &backend || (own->is_host() && can_be_staged)) return;
  fail<InvalidArgument>("{} is on {}, and the tokens on {}", input.name, own->name(),
                        backend.name());
}

/// The kernel keeps a word for each slot in shared memory, beside a little of its own.
void check_batch(std::uint64_t batch, const Backend& backend) {
  const std::uint64_t most = (backend.properties().max_shared_bytes_per_block - kibibyte) / 4;
  if (batch <= most) return;
  fail<InvalidArgument>("the batch is {}, and {} can send {} slots at most; send it in parts",
                        batch, backend.name(), most);
}

/// Enough threads for a token each, up to the limit.
std::int64_t block_for(const kernels::tb_step_header& most, const LoadedKernel& kernel) {
  const std::int64_t warp = kernel.backend().properties().warp_width;
  const std::int64_t words = std::int64_t{most.tokens} * std::max(most.top_k, 1U);
  const std::int64_t wanted = divide_up(std::max<std::int64_t>(words, most.batch), warp) + 1;
  return std::min(wanted, kernel.max_threads_per_block() / warp) * warp;
}

}  // namespace

StepKernel::StepKernel(std::shared_ptr<DeviceCursor> cursor, const kernels::tb_ring_shape& shape,
                       std::int64_t most_batch)
    : cursor_(std::move(cursor)),
      backend_(cursor_->backend()),
      kernel_(send_kernel(backend_)),
      shape_(shape),
      stage_bytes_(round_up(stage_header_bytes + 8 * (3 * most_batch + 1), 64)) {}

void StepKernel::queue(const StepSource& source, Duration timeout, void* stream) {
  for (const StepSource::Input& input : source.inputs()) check_device(input, backend_);
  check_batch(source.columns().most.batch, backend_);
  if (is_capturing(backend_, stream)) prepare_for_replay(source);
  for (const StepSource::Input& input : source.inputs()) {
    View::of(*input.tensor).storage->order_before(stream);
  }
  const auto patience = static_cast<std::uint64_t>(std::min(timeout, longest_wait).count() * 1e9);
  kernels::tb_step_request request{source.columns(), shape_, patience};
  std::uint32_t* staged = stage_host_columns(source, request);
  const kernels::tb_step_header& most = request.source.most;
  try {
    kernel_.launch_values({1, block_for(most, kernel_), 4 * (std::int64_t{most.batch} + 1), stream},
                          cursor_->ring(), cursor_->state(), request);
  } catch (...) {
    if (staged != nullptr) shared(*staged).store(0);
    throw;
  }
}

void StepKernel::prepare_for_replay(const StepSource& source) {
  for (const StepSource::Input& input : source.inputs()) {
    if (!is_on_host(input)) continue;
    fail<InvalidArgument>("{} is on the host, so the graph would freeze its values; put it on {}",
                          input.name, backend_.name());
  }
  if ((source.columns().most.flags & TB_STEP_STOP) != 0) {
    fail<InvalidArgument>("the graph would freeze stop as true; pass a tensor on {}",
                          backend_.name());
  }
  // Nothing tells when the graph goes, so what its kernel touches must never go.
  static auto* const kept = new std::vector<std::shared_ptr<DeviceCursor>>;
  if (std::exchange(captured_, true)) return;
  const os::ProcessLock lock;
  kept->push_back(cursor_);
}

StepKernel::Stage StepKernel::free_stage() {
  for (std::size_t tried = 0; tried < stages_.size(); ++tried) {
    const Stage stage = stages_[next_stage_++ % stages_.size()];
    if (shared(*reinterpret_cast<std::uint32_t*>(stage.on_host)).load() == 0) return stage;
  }
  const std::int64_t count = std::max<std::int64_t>(std::ssize(stages_), 16);
  const auto segment = Segment::allocate(host_backend(), count * stage_bytes_);
  segment->inherit(false);
  const HostAccess& memory = stage_memory_.emplace_back(
      backend_, std::shared_ptr<std::byte>(segment, segment->address()), segment->share().bytes);
  for (std::int64_t at = 0; at < count * stage_bytes_; at += stage_bytes_) {
    stages_.push_back({memory.on_host() + at, memory.on_device() + at});
  }
  return stages_.back();
}

std::uint32_t* StepKernel::stage_host_columns(const StepSource& source,
                                              kernels::tb_step_request& request) {
  if (std::ranges::none_of(source.inputs(), is_on_host)) return nullptr;
  const Stage stage = free_stage();
  std::int64_t at = stage_header_bytes;
  for (const StepSource::Input& input : source.inputs()) {
    if (!is_on_host(input)) continue;
    kernels::tb_column& column = request.source.*input.column;
    auto* words = reinterpret_cast<std::int64_t*>(stage.on_host + at);
    const auto count = static_cast<std::uint32_t>(input.tensor->size());
    for (std::uint32_t slot = 0; slot < count; ++slot) {
      words[slot] = kernels::tb_column_at(&column, slot, 0, 0);
    }
    column = {reinterpret_cast<std::uintptr_t>(stage.on_device + at), {8, 0, 0}, 8, 1};
    at += 8 * std::int64_t{count};
  }
  request.staged = reinterpret_cast<std::uintptr_t>(stage.on_device);
  auto* flag = reinterpret_cast<std::uint32_t*>(stage.on_host);
  shared(*flag).store(1);
  return flag;
}

}  // namespace tensorbus
