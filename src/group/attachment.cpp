#include "group/attachment.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace tensorbus::group {
namespace {

static_assert(gpu::detail::most_ranks <= most_operands);

Backend& prepared(Backend& backend, int ranks) {
  for (const Capability needed :
       {Capability::sharing, Capability::host_access, Capability::stream_flags}) {
    if (backend.device().supports(needed)) continue;
    fail<Unsupported>("{} lacks the capability {}, which groups need; copy the tensors to cpu",
                      backend.name(), to_string(needed));
  }
  if (ranks > gpu::detail::most_ranks) {
    fail<Unsupported>("the group has {} ranks, and one that uses devices may have {}", ranks,
                      gpu::detail::most_ranks);
  }
  load_queued_kernels(backend);
  return backend;
}

}  // namespace

Attachment::Attachment(const Roster& roster, Backend& backend)
    : roster_(roster),
      backend_(prepared(backend, roster.size())),
      ranges_(std::make_shared<RangeTable>(backend)),
      watchdog_(roster, backend, *ranges_) {}

Queue Attachment::queue_on(const std::optional<Stream>& stream) const {
  if (stream && stream->device() != backend_.device()) {
    fail<InvalidArgument>("the stream is on {}, and the tensors are on {}", stream->device().name(),
                          backend_.name());
  }
  return {&backend_, stream_on(backend_, stream), &ranges_->directory()->failed};
}

Mark Attachment::mark(const Queue& queue, Duration timeout) {
  if (is_capturing(backend_, queue.stream)) return nullptr;
  const auto event = std::make_shared<Event>(backend_);
  event->record(queue.stream);
  if (timeout != forever) watchdog_.limit(event, Deadline::after(timeout));
  const std::scoped_lock lock(mutex_);
  if (!marks_.contains(queue.stream)) {
    std::erase_if(marks_, [](const auto& entry) { return entry.second->done(); });
  }
  return marks_[queue.stream] = event;
}

std::vector<Mark> Attachment::marks() {
  std::vector<Mark> marks;
  const std::scoped_lock lock(mutex_);
  for (const auto& [stream, mark] : marks_) marks.push_back(mark);
  return marks;
}

void Attachment::finish() {
  for (const Mark& mark : marks()) {
    poll_until(Deadline::never(),
               [&] { return roster_.failure().cause != Cause::none || mark->done(); });
  }
}

void Attachment::finish_or_fail() noexcept try {
  finish();
  watchdog_.collect_fault();
} catch (...) {
  roster_.keep_first(failure_of(Cause::gave_up, roster_.rank()));
}

void wait_on_host(const Stream& stream) {
  Backend& backend = Backend::of(stream.device());
  if (is_capturing(backend, stream.handle())) {
    fail<Unsupported>("the host must wait for the stream in this call, so no graph can capture it");
  }
  wait_for_stream(backend, stream.handle());
}

}  // namespace tensorbus::group
