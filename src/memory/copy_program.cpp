#include "memory/copy_program.hpp"

#include <algorithm>
#include <mutex>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/settings.hpp"
#include "memory/host_copy.hpp"
#include "memory/scratch.hpp"
#include "memory/staged_copy.hpp"

namespace tensorbus {
namespace {

/// A fill copies from about this many bytes of its element, again and again.
constexpr std::int64_t pattern_bytes = 32 * kibibyte;
/// Smaller pieces of pinned memory, if there are many, are better packed into loads.
constexpr std::int64_t worth_a_call = 64 * kibibyte;

/// What a device does on the caller's stream.
struct DirectWork {
  std::vector<Transfer> copies;
  std::vector<Reduction> reductions;
  /// Plain, and to or from pinned memory.
  DeviceWork::Group pinned;
  DeviceWork::Group compiled_copies;
  DeviceWork::Group compiled_reductions;
};

template <class Piece>
void compile_into(DeviceWork::Group& group, std::vector<Piece>& pieces, DeviceWork& device) {
  if (pieces.empty()) return;
  group = device.compile(pieces);
  pieces = std::vector<Piece>();
}

/// The accelerator that reaches the pinned side of a plain transfer, if there is one.
Backend* pinned_route(const Transfer& transfer) {
  if (!transfer.is_plain()) return nullptr;
  if (transfer.source.pinned) return transfer.destination.backend;
  return transfer.destination.pinned ? transfer.source.backend : nullptr;
}

void check_shapes(const Region& destination, const Region& source) {
  if (destination.geometry.shape == source.geometry.shape) return;
  fail<InvalidArgument>("the destination's shape is {} and the source's is {}",
                        show_list(destination.geometry.shape), show_list(source.geometry.shape));
}

}  // namespace

struct CopyProgram::Parts {
  void admit(const Transfer& transfer);
  [[nodiscard]] Location pattern_of(Backend& backend, std::span<const std::byte> element);
  void compile();
  void wait_for_earlier_work(const std::optional<Stream>& stream) const;

  std::mutex mutex;
  bool started = false;
  bool compiled = false;
  std::size_t base_count = 0;
  HostWork host;
  DeviceWorks devices;
  std::map<Backend*, DirectWork> direct;
  StagedCopies staged;
  std::vector<Reduction> through_host;
  std::map<std::pair<Backend*, std::string>, std::shared_ptr<std::byte>> patterns;
};

void CopyProgram::Parts::admit(const Transfer& transfer) {
  if (started) fail<InvalidArgument>("a copy program takes no more pieces once it has run");
  for (const Location& location : {transfer.destination, transfer.source}) {
    Backend& backend = *location.backend;
    if (!backend.is_host()) devices.try_emplace(&backend, backend);
    if (location.base == Location::absolute) continue;
    base_count = std::max(base_count, std::size_t{location.base} + 1);
  }
}

Location CopyProgram::Parts::pattern_of(Backend& backend, std::span<const std::byte> element) {
  const std::string key(reinterpret_cast<const char*>(element.data()), element.size());
  std::shared_ptr<std::byte>& kept = patterns[{&backend, key}];
  if (!kept) {
    std::string pattern;
    while (std::ssize(pattern) < pattern_bytes) pattern += key;
    auto memory = borrow_scratch(backend, pattern.size());
    upload_now(backend, memory.get(), std::as_bytes(std::span(pattern)), nullptr);
    kept = std::move(memory);
  }
  return Location::of({&backend, kept.get()});
}

// It may fail, and be tried again.
void CopyProgram::Parts::compile() {
  started = true;
  staged.compile(devices);
  for (auto& [backend, work] : direct) {
    compile_into(work.compiled_copies, work.copies, devices.at(backend));
    compile_into(work.compiled_reductions, work.reductions, devices.at(backend));
  }
  compiled = true;
}

/// The host and the lanes do not follow the caller's stream.
void CopyProgram::Parts::wait_for_earlier_work(const std::optional<Stream>& stream) const {
  if (host.empty() && staged.empty() && through_host.empty()) return;
  if (stream) wait_for_stream(Backend::of(stream->device()), stream->handle());
}

CopyProgram::CopyProgram() : parts_(std::make_unique<Parts>()) {}
CopyProgram::CopyProgram(CopyProgram&&) noexcept = default;
CopyProgram& CopyProgram::operator=(CopyProgram&&) noexcept = default;
CopyProgram::~CopyProgram() = default;

void CopyProgram::copy(const Region& destination, const Region& source) {
  check_shapes(destination, source);
  copy(Transfer::between(destination, source));
}

void CopyProgram::copy(Transfer transfer) {
  if (transfer.run == 0) return;
  parts_->admit(transfer);
  if (Backend* backend = transfer.destination.backend; backend == transfer.source.backend) {
    if (backend->is_host()) return parts_->host.add(transfer);
    return parts_->direct[backend].copies.push_back(std::move(transfer));
  }
  if (Backend* backend = pinned_route(transfer)) {
    std::vector<Transfer>& calls = parts_->direct[backend].pinned.singly;
    if (transfer.run >= worth_a_call || calls.size() < DeviceWork::few) {
      return calls.push_back(std::move(transfer));
    }
  }
  parts_->staged.add(transfer, parts_->devices);
}

void CopyProgram::reduce(const Region& destination, std::span<const Region> sources, ReduceOp op) {
  if (sources.empty()) fail<InvalidArgument>("a reduction needs at least one source");
  const DType dtype = sources.front().geometry.dtype;
  for (const Region& source : sources) {
    check_shapes(destination, source);
    if (source.geometry.dtype == dtype) continue;
    fail<InvalidArgument>("a reduction's sources are {} and {}, and must have one dtype",
                          dtype.name(), source.geometry.dtype.name());
  }
  const Reducer reducer = reducer_for(dtype, op);
  Reduction reduction{Transfer::alike(destination, sources), dtype, op, reducer};
  if (reduction.terms.front().run == 0) return;
  for (const Transfer& term : reduction.terms) parts_->admit(term);
  Backend* backend = reduction.device();
  if (backend != nullptr && backend->is_host()) return parts_->host.add(reduction);
  if (backend != nullptr && parts_->devices.at(backend).can_do(reduction)) {
    return parts_->direct[backend].reductions.push_back(std::move(reduction));
  }
  if (parts_->through_host.empty()) log("no one device can do a reduction, so the host does");
  parts_->through_host.push_back(std::move(reduction));
}

void CopyProgram::fill(const Region& destination, std::span<const std::byte> element) {
  const DType dtype = destination.geometry.dtype;
  const std::int64_t width = dtype.element_bits() % 8 == 0 ? dtype.element_bits() / 8 : 1;
  if (std::ssize(element) != width) {
    fail<InvalidArgument>("a fill of {} takes {} bytes, not {}", dtype.name(), width,
                          element.size());
  }
  Transfer whole = Transfer::between(destination, destination);
  if (whole.run == 0) return;
  whole.source = parts_->pattern_of(*destination.start.backend, element);
  for (Axis& axis : whole.axes) axis.source = 0;
  const std::int64_t repeat = pattern_bytes / width * width;
  Transfer rest = whole;
  rest.run = whole.run % repeat;
  rest.destination.offset += whole.run - rest.run;
  copy(std::move(rest));
  if (whole.run < repeat) return;
  whole.axes.push_back({whole.run / repeat, repeat, 0});
  whole.run = repeat;
  copy(std::move(whole));
}

void CopyProgram::run(std::span<std::byte* const> bases, const RunOptions& options) {
  Parts& parts = *parts_;
  const std::scoped_lock lock(parts.mutex);
  if (bases.size() < parts.base_count) {
    fail<InvalidArgument>("the copies need {} bases, and have {}", parts.base_count, bases.size());
  }
  if (!parts.compiled) parts.compile();
  for (auto& [backend, device] : parts.devices) {
    device.prepare(bases, stream_on(*backend, options.stream));
  }
  parts.wait_for_earlier_work(options.stream);
  std::map<Backend*, StreamGuard> queued;
  for (const auto& [backend, work] : parts.direct) {
    void* stream = stream_on(*backend, options.stream);
    queued.try_emplace(backend, *backend, stream);
    for (const DeviceWork::Group* group :
         {&work.compiled_copies, &work.compiled_reductions, &work.pinned}) {
      parts.devices.at(backend).queue(*group, {bases}, stream);
    }
  }
  parts.host.run(bases, options);
  parts.staged.run(bases, options.threads);
  reduce_through_host(parts.through_host, bases, {options.stream, options.threads});
  for (auto& [backend, guard] : queued) guard.finish();
}

}  // namespace tensorbus
