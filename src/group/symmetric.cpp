// Group's calls that make, end and view symmetric memory.
#include "group/symmetric.hpp"

#include <bit>

#include "group/buffer.hpp"
#include "group/device_words.hpp"
#include "group/queued_call.hpp"
#include "group/registration.hpp"

namespace tensorbus {
namespace {

using namespace group;

constexpr std::int64_t largest_alignment = 1024 * mebibyte;

void check_options(const AllocateOptions& options) {
  const std::int64_t largest =
      options.device.is_host()
          ? largest_alignment
          : std::max<std::int64_t>(Backend::of(options.device).granularity(), 64);
  if (options.alignment <= 0 || options.alignment > largest ||
      !std::has_single_bit(static_cast<std::uint64_t>(options.alignment))) {
    fail<InvalidArgument>("the alignment is {}, and must be a power of two up to {}",
                          options.alignment, show_bytes(static_cast<std::uint64_t>(largest)));
  }
}

/// The region that a tensor is the whole of, which this team must have made in that way.
Found region_to_end(Team& team, const Tensor& tensor, bool registered) {
  const View& view = View::of(tensor);
  Found found = find_symmetric(team, view, team.rank(), "tensor");
  if (found->registered != registered) {
    fail<InvalidArgument>("the tensor was {}", registered ? "allocated; call free"
                                                          : "registered; call unregister_buffer");
  }
  if (found->team != team.id()) fail<InvalidArgument>("another team made it, and must end it");
  if (view.begin() != found->own || view.end() != found->own + found->bytes) {
    fail<InvalidArgument>("the tensor is only a part of {} symmetric bytes; pass the whole",
                          found->bytes);
  }
  return found;
}

/// Aims the call at that device. What follows must start with an open().
Heap& prepare(Call& call, Backend& backend) {
  if (backend.is_host()) return *call.team().collectives().heap;
  call.aim(backend);
  call.agree();
  DeviceSide& side = connect_devices(call);
  call.reopen();
  return *side.collectives.heap;
}

struct Registration {
  Registration(Call& call, Tensor own, const Loan& loan)
      : buffer(std::move(own)), mapped(call, loan) {}

  Tensor buffer;
  Mapped mapped;
  Exposures::Token exposure;
};

/// The buffer is its owner's to free once this returns, so no rank's device may still be using it.
void wait_for_users(Call& call, const View& buffer, const std::optional<Stream>& stream) {
  Backend& backend = *buffer.storage->backend;
  wait_for_earlier_work(buffer, stream, call.timeout());
  if (!backend.is_host()) call.team().world().attach(backend).finish(call.timeout());
}

}  // namespace

Found group::find_on_every_rank(const Team& team, const View& view) {
  Found found = team.world().regions().find(view);
  for (int rank = 0; found && rank < team.size(); ++rank) {
    if (!found->is_held_by(team.world_rank(rank))) return {};
  }
  return found;
}

Tensor Group::empty(const Shape& shape, DType dtype, const AllocateOptions& options) const {
  return run_collective(*team_, Operation::empty, options.timeout, [&](Call& call) {
    check_options(options);
    Geometry geometry = Geometry::contiguous(shape, dtype);
    geometry.check();
    const std::string request =
        text("{} {} aligned to {}", show_list(shape), dtype.name(), options.alignment);
    Heap& heap = prepare(call, Backend::of(options.device));
    const auto region = heap.allocate(call, geometry.nbytes(), options.alignment, request);
    return view_of(region, std::move(geometry));
  });
}

void Group::free(const Tensor& tensor, const CallOptions& options) const {
  run_collective(*team_, Operation::free, options.timeout, [&](Call& call) {
    const Found found = region_to_end(*team_, tensor, false);
    if (options.stream) wait_on_host(*options.stream, options.timeout);
    prepare(call, *found->backend).free(call, *found.region);
  });
}

Tensor Group::register_buffer(const Tensor& buffer, const RegisterOptions& options) const {
  return run_collective(*team_, Operation::register_buffer, options.timeout, [&](Call& call) {
    const Buffer own = Buffer::to_write(buffer, "buffer");
    Regions& regions = team_->world().regions();
    if (own.bytes == 0) fail<InvalidArgument>("the buffer is empty");
    if (regions.overlaps(own.data, own.bytes)) {
      fail<InvalidArgument>(
          "the buffer overlaps memory that is already symmetric; register it once, on a group that "
          "holds every team that is to use it");
    }
    const Loan loan = lend(own, options.descriptor);
    if (own.view->storage->ready) own.view->storage->ready->wait();
    prepare(call, own.backend());
    const auto kept = std::make_shared<Registration>(call, buffer, loan);
    const auto region = next_region(*team_, own.backend(), own.bytes);
    region->registered = true;
    region->own = own.data;
    region->memory = outlive_device_work(own.backend(), kept);
    if (auto& row = kept->mapped.row) region->withdraw = [&row = *row] { row.erase(); };
    for (int other = 0; other < size(); ++other) {
      region->copies.data()[team_->world_rank(other)] =
          kept->mapped.copies.data()[other].memory.get();
    }
    kept->exposure = expose(call, *region, loan.memory);
    regions.add(region);
    return view_of(region, own.view->geometry, own.view->layout);
  });
}

void Group::unregister_buffer(const Tensor& alias, const CallOptions& options) const {
  run_collective(*team_, Operation::unregister_buffer, options.timeout, [&](Call& call) {
    const std::uint64_t id = region_to_end(*team_, alias, true)->id;
    wait_for_users(call, View::of(alias), options.stream);
    const std::vector<std::uint64_t> ids = call.gather(id);
    const auto odd = std::ranges::find_if(ids, [&](auto other) { return other != ids[0]; });
    if (odd != ids.end()) {
      call.refuse("the ranks disagree: rank 0 named one registration, and rank {} another",
                  odd - ids.begin());
    }
    team_->world().regions().end(id);
  });
}

Tensor Group::peer(const Tensor& tensor, int rank) const {
  return team_->act("peer", [&] {
    team_->check();
    return peer_view(*team_, View::of(tensor), rank, "tensor");
  });
}

bool Group::is_symmetric(const Tensor& tensor) const {
  return team_->world().is_this_process() && find_on_every_rank(*team_, View::of(tensor));
}

}  // namespace tensorbus
