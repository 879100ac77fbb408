#include "remote/conveyor.hpp"

#include "base/checked.hpp"
#include "device/registry.hpp"
#include "memory/copy_engine.hpp"

namespace tensorbus::remote {
namespace {

constexpr std::size_t most_in_flight = 4;
constexpr std::size_t buffers_of_a_lane = 2;

std::span<std::byte> span_of(const ByteRange& range) {
  return {range.start.address, static_cast<std::size_t>(range.bytes)};
}

}  // namespace

bool Load::has_room_for(const Transfer& piece) const {
  return piece.source_bytes() <= most_bytes - round_up(bytes, alignment);
}

void Load::add(Transfer piece) {
  bytes = round_up(bytes, alignment) + piece.source_bytes();
  pieces.push_back(std::move(piece));
}

std::byte* Conveyor::next_buffer(Backend& backend) {
  const std::size_t lane = buffers_taken_[&backend]++ % most_in_flight / buffers_of_a_lane;
  auto& lanes = lanes_[&backend];
  if (lanes.size() == lane) lanes.push_back(Lane::borrow(backend));
  return lanes[lane]->next_buffer().address();
}

Conveyor::Flight Conveyor::prepare(const Load& load, End end) {
  const auto own_side = end == End::sending ? &Transfer::source : &Transfer::destination;
  const auto half = end == End::sending ? &Transfer::gather_into : &Transfer::scatter_from;
  const Transfer& first = load.pieces.front();
  Backend& backend = *(first.*own_side).backend;
  if (load.pieces.size() == 1 && (first.*half)({}).is_plain() &&
      (backend.is_host() || (is_direct_ && wire_.reaches(backend.device().type())))) {
    return {{{&backend, Bases().resolve(first.*own_side)}, load.bytes}};
  }
  Flight flight{{{&host_backend(), next_buffer(backend)}, load.bytes}};
  std::int64_t offset = 0;
  for (const Transfer& piece : load.pieces) {
    const bool pinned = !backend.is_host() && (piece.*own_side).backend == &backend &&
                        backend.device().supports(Capability::pinned_memory);
    const Place place{&host_backend(), flight.range.start.address + offset, pinned};
    flight.copies.push_back((piece.*half)(Location::of(place)));
    offset = round_up(offset + piece.source_bytes(), Load::alignment);
  }
  return flight;
}

void Conveyor::add_to_checksum(const ByteRange& range) {
  const std::uint64_t own =
      is_direct_ ? checksums({&range, 1}).front() : net::checksum_of(span_of(range));
  const std::array both{checksum_, own};
  checksum_ = net::checksum_of(std::as_bytes(std::span(both)));
}

std::uint64_t Conveyor::send(std::span<const Load> loads) {
  // A load is summed once it has gone, when the kernel's copy has brought it into the cache.
  const auto leave_in_flight = [this](std::size_t count) {
    for (; flights_.size() > count; flights_.pop_front()) {
      wire_.finish(flights_.front().transfer);
      add_to_checksum(flights_.front().range);
    }
  };
  for (const Load& load : loads) {
    leave_in_flight(most_in_flight - 1);
    Flight& flight = flights_.emplace_back(prepare(load, End::sending));
    if (!flight.copies.empty()) run_transfers(flight.copies, stream_);
    flight.transfer = wire_.link().send(span_of(flight.range));
  }
  leave_in_flight(0);
  return checksum_;
}

std::uint64_t Conveyor::receive(std::span<const Load> loads,
                                const std::function<void(std::int64_t bytes)>& on_load) {
  for (auto next = loads.begin(); next != loads.end() || !flights_.empty(); flights_.pop_front()) {
    while (next != loads.end() && flights_.size() < most_in_flight) {
      Flight& flight = flights_.emplace_back(prepare(*next++, End::receiving));
      flight.transfer = wire_.link().receive(span_of(flight.range));
    }
    const Flight& flight = flights_.front();
    wire_.finish(flight.transfer);
    if (std::cmp_not_equal(flight.transfer.bytes(), flight.range.bytes)) {
      fail<Corrupt>("{} bytes came in place of {}", flight.transfer.bytes(), flight.range.bytes);
    }
    add_to_checksum(flight.range);
    if (!flight.copies.empty()) run_transfers(flight.copies, stream_);
    on_load(flight.range.bytes);
  }
  return checksum_;
}

}  // namespace tensorbus::remote
