#include "channel/device_cursor.hpp"

#include "base/error.hpp"
#include "device/event.hpp"

namespace tensorbus {

using kernels::tb_device_cursor;

DeviceCursor::DeviceCursor(Backend& backend, const Ring& ring,
                           const kernels::tb_ring_cursor& cursor)
    : backend_(backend),
      ring_(backend, {ring.segment(), ring.segment()->address()}, ring.segment()->share().bytes),
      stream_(Stream::create(backend.device())) {
  void* address = nullptr;
  backend.call(&tb_plugin::allocate, sizeof(tb_device_cursor), &address);
  state_.reset(address,
               [&backend](void* owned) { backend.release(&tb_plugin::deallocate, owned); });
  store(cursor);
}

kernels::tb_ring_cursor DeviceCursor::fetch() const {
  wait_for_device(backend_);
  tb_device_cursor fetched{};
  copy(&fetched, state(), sizeof fetched, TB_DEVICE_TO_HOST);
  return fetched.cursor;
}

void DeviceCursor::store(const kernels::tb_ring_cursor& cursor) const {
  const tb_device_cursor stored{.cursor = cursor};
  copy(state(), &stored, sizeof stored, TB_HOST_TO_DEVICE);
}

void DeviceCursor::end(std::uint32_t ending) const {
  copy(static_cast<std::byte*>(state()) + offsetof(tb_device_cursor, ending), &ending,
       sizeof ending, TB_HOST_TO_DEVICE);
}

void DeviceCursor::copy(void* to, const void* from, std::size_t bytes,
                        tb_direction direction) const {
  backend_.call(&tb_plugin::copy, to, from, bytes, direction, stream_.handle());
  backend_.call(&tb_plugin::synchronize_stream, stream_.handle());
}

}  // namespace tensorbus
