#include "group/buffer.hpp"

#include "base/error.hpp"

namespace tensorbus::group {

Buffer Buffer::to_read(const Tensor& tensor, const char* role) {
  const View& view = View::of(tensor);
  const Geometry& geometry = view.geometry;
  if (!geometry.is_contiguous()) {
    fail<InvalidArgument>("the {} has shape {} and strides {}; pass a contiguous tensor", role,
                          show_list(geometry.shape), show_list(geometry.strides));
  }
  Buffer buffer{&view, role, view.data, geometry.dtype, geometry.size()};
  buffer.bytes = buffer.bytes_of(buffer.count);
  return buffer;
}

Buffer Buffer::to_write(const Tensor& tensor, const char* role) {
  if (!View::of(tensor).storage->writable) fail<PermissionDenied>("the {} is read-only", role);
  return to_read(tensor, role);
}

std::int64_t Buffer::bytes_of(std::int64_t elements) const {
  const std::int64_t bits = elements * dtype.element_bits();
  if (bits % 8 != 0) {
    fail<InvalidArgument>("{} elements of {} end within a byte", elements, dtype.name());
  }
  return bits / 8;
}

std::int64_t Buffer::block_for(int ranks) const {
  if (count % ranks != 0) {
    fail<InvalidArgument>("the {} has {} elements, which {} ranks cannot share evenly", role, count,
                          ranks);
  }
  return count / ranks;
}

void Buffer::expect(std::int64_t elements, const Buffer& other) const {
  if (&backend() != &other.backend()) {
    fail<InvalidArgument>("the {} is on {} and the {} is on {}", role, backend().name(), other.role,
                          other.backend().name());
  }
  if (dtype != other.dtype) {
    fail<InvalidArgument>("the {} is {} and the {} is {}", role, dtype.name(), other.role,
                          other.dtype.name());
  }
  if (count != elements) {
    fail<InvalidArgument>("the {} has {} elements, and needs {}", role, count, elements);
  }
}

void Buffer::check_apart(const Buffer& other, std::optional<std::int64_t> in_place_at) const {
  if (bytes == 0 || other.bytes == 0) return;
  if (other.data >= data + bytes || data >= other.data + other.bytes) return;
  if (in_place_at && other.data == data + *in_place_at) return;
  fail<InvalidArgument>("the {} overlaps the {}, in a way that would lose data; use two tensors",
                        other.role, role);
}

Found find_symmetric(Team& team, const View& view, int rank, const char* role) {
  team.check_rank(rank);
  Found found = team.world().regions().find(view);
  if (!found) {
    team.check_open();  // another thread may have just left, which ends every region
    fail<InvalidArgument>(
        "the {} is not within this rank's symmetric memory; use a view of what the group's empty "
        "or register_buffer returned, that has not been freed",
        role);
  }
  if (!found->is_held_by(team.world_rank(rank))) {
    fail<InvalidArgument>("the {} is symmetric on a team that rank {} is not in", role, rank);
  }
  return found;
}

Tensor peer_view(Team& team, const View& view, int rank, const char* role) {
  team.check_rank(rank);
  if (view.geometry.size() == 0) return View(view).tensor();
  const Found found = find_symmetric(team, view, rank, role);
  if (!team.is_local(rank)) {
    fail<Unsupported>("rank {} is on another host, as is_local tells; use put and get", rank);
  }
  Storage storage{view.storage->backend, found->kind(), view.storage->writable,
                  found.hold ? found.hold : view.storage->owner};
  std::byte* data = found->copies.data()[team.world_rank(rank)] + (view.data - found->own);
  return View{std::make_shared<Storage>(std::move(storage)), data, view.geometry, view.layout}
      .tensor();
}

}  // namespace tensorbus::group
