#include "remote/session.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "channel/naming.hpp"
#include "keeper/ledger.hpp"
#include "remote/relay.hpp"

namespace tensorbus::remote {
namespace {

using keeper::Frame;

/// A client that takes nothing for this long, in the middle of a fetch, is dropped.
constexpr Duration patience = std::chrono::seconds(60);

Frame failure_of(const Error& error) {
  return Frame::of(keeper::Failure{error.kind(), error.what()});
}

}  // namespace

Session::Session(os::Descriptor socket, keeper::Client& keeper, std::shared_ptr<ReadCache> cache)
    : keeper_(keeper),
      cache_(std::move(cache)),
      wire_(std::move(socket), largest_request, patience) {}

void Session::run() {
  std::optional<Frame> frame;
  const auto has_come = [&] { return (frame = wire_.link().control().receive()).has_value(); };
  while (wire_.run_until(has_come, Deadline::never())) {
    const Frame request = std::exchange(frame, std::nullopt).value();
    try {
      if (auto reply = answer(request)) wire_.tell(std::move(*reply));
    } catch (const Error& error) {
      wire_.tell(failure_of(error));
      // The client is waiting for loads, and would not look for a reply.
      if (request.kind == Fetch::kind || error.kind() == ErrorKind::peer_died) throw;
    }
  }
}

std::optional<Frame> Session::answer(const Frame& request) {
  if (request.kind == Open::kind) return Frame::of(open(request.as<Open>()));
  if (request.kind == Accept::kind) return Frame::of(accept(request.as<Accept>()));
  if (request.kind == Fetch::kind) return Frame::of(fetch(request.as<Fetch>()));
  if (request.kind == Verify::kind) return Frame::of(verify(request.as<Verify>()));
  if (request.kind == Attach::kind) relay(request.as<Attach>());
  request.expect(Release::kind);
  offered_.reset();
  opened_.reset();
  return std::nullopt;
}

Offer Session::open(const Open& request) {
  check_name(request.name);
  const Deadline deadline = Deadline::after(from_microseconds(request.wait_microseconds));
  auto found = keeper_.open({.name = request.name, .newer_than = request.newer_than},
                            request.wait_microseconds > 0 ? std::optional(deadline) : std::nullopt);
  const keeper::Entry& entry = found.status.entry;
  entry.expect(keeper::Type::snapshot);
  Offer offer{found.status.version, entry.portion.step, entry.portion.run};
  for (const keeper::Holding& part : found.parts()) {
    offer.manifests.push_back(
        keeper::Ledger(part.descriptors[keeper::ledger_descriptor]).manifest());
  }
  offered_ = std::move(found);
  return offer;
}

Accepted Session::accept(const Accept& request) {
  if (!offered_) fail<InvalidArgument>("no version is on offer");
  opened_ = detail::Opened::map(std::make_shared<Received>(keeper_, *offered_, cache_), false);
  keeper::Ledger(offered_->descriptors[keeper::ledger_descriptor]).add_reader(request.session);
  offered_.reset();
  return {opened_->received().summary.live,
          std::ranges::any_of(opened_->bases(), [this](const Place& base) {
            return wire_.reaches(base.backend->device().type());
          })};
}

const detail::Opened& Session::opened() const {
  if (!opened_) fail<InvalidArgument>("no version has been accepted");
  return *opened_;
}

Verified Session::verify(Verify request) const {
  std::ranges::sort(request.positions);
  detail::Opened::Records records = opened().records();
  std::erase_if(records, [&](const TensorRecord* record) {
    return !std::ranges::binary_search(request.positions,
                                       opened().received().index->position_of(*record));
  });
  opened().check_sums(records);
  return {};
}

Transfer Session::piece_of(const Extract& extract) const {
  const auto check = [](bool sound) {
    if (!sound) fail<InvalidArgument>("a piece that was asked for lies outside the version");
  };
  check(extract.segment < opened().bases().size() && extract.run > 0 &&
        extract.axes.size() <= limits::dimensions);
  Transfer piece{.run = extract.run};
  std::int64_t bytes = extract.run;
  Extent reach{extract.offset, checked_add(extract.offset, extract.run)};
  for (const auto& [length, stride] : extract.axes) {
    check(length > 1);
    bytes = checked_multiply(bytes, length);
    std::int64_t& side = stride < 0 ? reach.begin : reach.end;
    side = checked_add(side, checked_multiply(length - 1, stride));
    piece.axes.push_back({length, 0, stride});
  }
  check(reach.begin >= 0 && reach.end <= opened().received().segments[extract.segment].bytes);
  piece.source = Location::of(opened().bases()[extract.segment]);
  piece.source.offset += extract.offset;
  return piece;
}

Fetched Session::fetch(const Fetch& request) {
  std::vector<Load> loads;
  for (const std::vector<Extract>& extracts : request.loads) {
    if (extracts.empty()) fail<InvalidArgument>("a load is empty");
    Load& load = loads.emplace_back();
    for (const Extract& extract : extracts) {
      Transfer piece = piece_of(extract);
      if (!load.has_room_for(piece)) fail<InvalidArgument>("a load is too large");
      load.add(std::move(piece));
    }
  }
  return {Conveyor(wire_, request.is_direct).send(loads)};
}

void Session::relay(const Attach& request) {
  const ReaderOptions options{request.index, from_microseconds(request.wait_microseconds)};
  relay_channel(wire_, *attach_to_channel(keeper_, request.name, options, request.has_steps),
                from_microseconds(request.pulse_microseconds));
}

}  // namespace tensorbus::remote
