// Broadcast, and all-gather and all-to-all with blocks of one size.
#include "base/checked.hpp"
#include "group/exchange.hpp"

namespace tensorbus {
namespace {

using namespace group;

struct Broadcast {
  static constexpr bool is_personal = false;
  int rank;
  int root;
  Route route;

  [[nodiscard]] Route incoming(int from) const { return from == root ? route : Route{}; }
  [[nodiscard]] Route outgoing(int) const { return rank == root ? route : Route{}; }
};

struct AllGather {
  static constexpr bool is_personal = false;
  int rank;
  std::int64_t block;

  [[nodiscard]] Route incoming(int from) const { return {0, from * block, block}; }
  [[nodiscard]] Route outgoing(int) const { return {0, rank * block, block}; }
};

struct AllToAll {
  static constexpr bool is_personal = true;
  int rank;
  std::int64_t block;

  [[nodiscard]] Route incoming(int from) const { return {rank * block, from * block, block}; }
  [[nodiscard]] Route outgoing(int to) const { return {to * block, rank * block, block}; }
};

/// The root would otherwise only wait, so it writes the end of everyone's copy.
void broadcast_directly(Call& call, const Buffer& buffer, int root, const Locations& locations) {
  const std::int64_t split = (buffer.bytes - buffer.bytes / call.size()) / 64 * 64;
  const bool is_root = call.rank() == root;
  const Broadcast pattern{call.rank(), root,
                          is_root ? Route{split, split, buffer.bytes - split} : Route{0, 0, split}};
  const Exchange exchange(call, buffer, buffer, pattern, buffer.bytes);
  is_root ? exchange.push(locations) : exchange.pull(locations);
  call.release();
}

/// A large all-gather reads each source once. A fold of one source is a copy to many places.
void fan_out(Call& call, const Buffer& source, const Locations& locations) {
  std::vector<std::byte*>& copies = call.team().collectives().destinations;
  for (int places = 0; places < call.size(); ++places) {
    copies.data()[places] = locations.reach(Side::destination, call.team().after(places),
                                            call.rank() * source.bytes, source.bytes);
  }
  reducer_for(uint8,
              ReduceOp::bitwise_or)({copies, {&source.data, 1}, source.bytes, Stores::streaming});
  call.release();
}

}  // namespace

void Group::broadcast(const Tensor& tensor, int root, const CallOptions& options) const {
  run_collective(*team_, Operation::broadcast, options.timeout, [&](Call& call) {
    team_->check_rank(root, "root");
    const Buffer buffer = call.rank() == root ? Buffer::to_read(tensor, "tensor")
                                              : Buffer::to_write(tensor, "tensor");
    call.aim(buffer, buffer, options.stream);
    const auto signature = Signature::of(call.operation(), buffer.dtype, buffer.count, root);
    const Broadcast pattern{call.rank(), root, {0, 0, buffer.bytes}};
    const Exchange exchange(call, buffer, buffer, pattern, buffer.bytes);
    exchange.open_and_run(signature, buffer.bytes > tuning::eager_broadcast_bytes,
                          [&](const Locations& locations) {
                            if (!locations.are_symmetric(Side::source))
                              return exchange.run(locations);
                            broadcast_directly(call, buffer, root, locations);
                          });
  });
}

void Group::all_gather(const Tensor& destination, const Tensor& source,
                       const CallOptions& options) const {
  run_collective(*team_, Operation::all_gather, options.timeout, [&](Call& call) {
    const Buffer from = Buffer::to_read(source);
    const Buffer to = Buffer::to_write(destination);
    to.expect(checked_multiply(from.count, call.size()), from);
    to.check_apart(from, call.rank() * from.bytes);
    call.aim(from, to, options.stream);
    const auto signature = Signature::of(call.operation(), from.dtype, from.count);
    const AllGather pattern{call.rank(), from.bytes};
    const Exchange exchange(call, from, to, pattern, from.bytes);
    exchange.open_and_run(
        signature, from.bytes > tuning::eager_bytes, [&](const Locations& locations) {
          const bool fans_out = tuning::stores_for(to.bytes, call.size()) == Stores::streaming &&
                                locations.are_symmetric(Side::destination);
          fans_out ? fan_out(call, from, locations) : exchange.run(locations);
        });
  });
}

void Group::all_to_all(const Tensor& destination, const Tensor& source,
                       const CallOptions& options) const {
  run_collective(*team_, Operation::all_to_all, options.timeout, [&](Call& call) {
    const Buffer from = Buffer::to_read(source);
    const Buffer to = Buffer::to_write(destination);
    to.expect(from.count, from);
    to.check_apart(from, 0);
    call.aim(from, to, options.stream);
    const auto signature = Signature::of(call.operation(), from.dtype, from.count);
    const AllToAll pattern{call.rank(), from.bytes_of(from.block_for(call.size()))};
    const Exchange exchange(call, from, to, pattern, pattern.block);
    exchange.open_and_run(signature, pattern.block > tuning::eager_bytes,
                          [&](const Locations& locations) { exchange.run(locations); });
  });
}

}  // namespace tensorbus
