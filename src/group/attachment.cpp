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

/// Even an idle stream takes a moment to answer, so the shortest timeouts are stretched.
Deadline deadline_for_stream(Duration timeout) {
  Deadline::check(timeout);
  return Deadline::after(std::max<Duration>(timeout, std::chrono::milliseconds(50)));
}

void await_work(Deadline deadline, const std::function<bool()>& done) {
  if (!poll_until(deadline, std::cref(done)))
    fail<Timeout>("the work queued before the call did not end in time");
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
  const std::pair key(queue.stream, std::this_thread::get_id());
  if (!marks_.contains(key)) {
    std::erase_if(marks_, [](const auto& entry) { return entry.second->done(); });
  }
  return marks_[key] = event;
}

std::vector<Mark> Attachment::marks() {
  std::vector<Mark> marks;
  const std::scoped_lock lock(mutex_);
  marks.reserve(marks_.size());
  for (const auto& [stream, mark] : marks_) marks.push_back(mark);
  return marks;
}

void Attachment::finish(Duration timeout) {
  const Deadline deadline = deadline_for_stream(timeout);
  for (const Mark& mark : marks()) {
    await_work(deadline, [&] { return roster_.failure().cause != Cause::none || mark->done(); });
  }
}

void Attachment::finish_or_fail() noexcept try {
  finish();
  watchdog_.collect_fault();
} catch (...) {
  roster_.keep_first(failure_of(Cause::gave_up, roster_.rank()));
}

Venue venue_of(const Queue& queue) {
  return is_capturing(*queue.backend, queue.stream) ? Venue::graph : Venue::device;
}

void wait_on_host(const Stream& stream, Duration timeout) {
  Backend& backend = Backend::of(stream.device());
  if (is_capturing(backend, stream.handle())) {
    fail<Unsupported>("the host must wait for the stream in this call, so no graph can capture it");
  }
  Event event(backend);
  event.record(stream.handle());
  await_work(deadline_for_stream(timeout), [&] { return event.done(); });
}

}  // namespace tensorbus::group
