#include "group/device_words.hpp"

#include <cstring>

#include "group/attachment.hpp"
#include "memory/lane.hpp"

namespace tensorbus::group {
namespace {

void fetch(Lane& lane, void* to, const std::byte* from, std::int64_t bytes) {
  std::byte* pinned = lane.next_buffer().address();
  lane.download(pinned, from, bytes).wait();
  std::memcpy(to, pinned, static_cast<std::size_t>(bytes));
}

}  // namespace

void wait_for_earlier_work(const View& view, const std::optional<Stream>& stream,
                           Duration timeout) {
  Backend& backend = *view.storage->backend;
  if (stream || !backend.is_host())
    wait_on_host(stream.value_or(Stream(backend.device())), timeout);
  if (view.storage->ready) view.storage->ready->wait();
}

detail::Word change_on_device(Team& team, Backend& backend, std::byte* word,
                              const WordChange& change) {
  const std::shared_ptr<Lane> lane = Lane::borrow(backend);
  const Queue queue =
      team.world().attach(backend).queue_on(Stream(backend.device(), lane->stream()));
  queue_change(queue, word, change, reinterpret_cast<std::uint64_t*>(lane->scratch()));
  detail::Word before{change.value.dtype};
  fetch(*lane, &before.bits, lane->scratch(), before.dtype.bits / 8);
  team.check();  // after a failure the kernel does nothing
  return before;
}

void download(const Buffer& buffer, std::vector<std::byte>& bytes) {
  const std::shared_ptr<Lane> lane = Lane::borrow(buffer.backend());
  bytes.resize(static_cast<std::size_t>(buffer.bytes));
  for (std::int64_t at = 0; at < buffer.bytes; at += Lane::piece_bytes) {
    fetch(*lane, bytes.data() + at, buffer.data + at,
          std::min(Lane::piece_bytes, buffer.bytes - at));
  }
}

}  // namespace tensorbus::group
