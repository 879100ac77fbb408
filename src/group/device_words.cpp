#include "group/device_words.hpp"

#include <cstring>

#include "group/attachment.hpp"
#include "group/tuning.hpp"
#include "memory/lane.hpp"
#include "memory/vectors.hpp"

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

detail::Word change_on_device(World& world, Backend& backend, std::byte* word,
                              const WordChange& change) {
  const std::shared_ptr<Lane> lane = Lane::borrow(backend);
  const Queue queue = world.attach(backend).queue_on(Stream(backend.device(), lane->stream()));
  queue_change(queue, word, change, reinterpret_cast<std::uint64_t*>(lane->scratch()));
  detail::Word before{change.value.dtype};
  fetch(*lane, &before.bits, lane->scratch(), before.dtype.bits / 8);
  world.check();  // after a failure the kernel does nothing
  return before;
}

void read_out(const Buffer& buffer, std::int64_t offset, Stretch to) {
  if (to.bytes == 0) return;
  if (buffer.backend().is_host()) return copy_bytes(to.data, buffer.data + offset, to.bytes);
  const std::shared_ptr<Lane> lane = Lane::borrow(buffer.backend());
  for (std::int64_t at = 0; at < to.bytes; at += Lane::piece_bytes) {
    fetch(*lane, to.data + at, buffer.data + offset + at,
          std::min(Lane::piece_bytes, to.bytes - at));
  }
}

void write_in(const Buffer& buffer, std::int64_t offset, const std::byte* from,
              std::int64_t bytes) {
  if (bytes == 0) return;
  if (buffer.backend().is_host()) {
    return copy_bytes(buffer.data + offset, from, bytes, tuning::stores_for(buffer.bytes));
  }
  const std::shared_ptr<Lane> lane = Lane::borrow(buffer.backend());
  for (std::int64_t at = 0; at < bytes; at += Lane::piece_bytes) {
    const std::int64_t length = std::min(Lane::piece_bytes, bytes - at);
    Lane::Buffer& pinned = lane->next_buffer();
    copy_bytes(pinned.address(), from + at, length);
    lane->upload(buffer.data + offset + at, pinned, length);
  }
  lane->finish();
}

}  // namespace tensorbus::group
