// What a bus says of its names, without opening them.
#include <algorithm>
#include <set>

#include "base/limits.hpp"
#include "bus/state.hpp"
#include "channel/naming.hpp"
#include "snapshot/received.hpp"

namespace tensorbus {
namespace {

bool in_every_part(const keeper::Status& status, const auto& holds) {
  return holds(status.entry) && std::ranges::all_of(status.other_parts, holds);
}

Listing listing_of(const keeper::Status& status, Summary summary, bool publishers_alive) {
  return {.name = status.entry.name,
          .version = status.version,
          .step = status.entry.portion.step,
          .parts = static_cast<std::uint32_t>(status.other_parts.size() + 1),
          .tensor_count = summary.tensor_count,
          .nbytes = static_cast<std::uint64_t>(summary.nbytes),
          .devices = std::move(summary.devices),
          .persist = in_every_part(status, [](const keeper::Entry& part) { return part.persist; }),
          .writable = summary.writable,
          .live = summary.live,
          .copied = summary.copied,
          .publisher_alive = publishers_alive,
          .publisher_pid = status.entry.pid,
          .reader_pids = status.reader_pids};
}

/// Throws NotFound if it has gone since the keeper spoke of it.
Listing list_channel(keeper::Client& client, const keeper::Status& status, bool writer_alive) {
  Listing listing = listing_of(status, {}, writer_alive);
  listing.channel = channel_status(client, status);
  if (!listing.channel) fail<NotFound>("the channel has just gone");
  return listing;
}

TensorInfo info_of(const std::string& name, const IndexedTensor& tensor, const Described& version) {
  std::set<std::string_view> devices;
  for (const TensorRecord* record : tensor.records) {
    devices.insert(version.segments[record->segment].device);
  }
  std::string joined;
  for (const std::string_view device : devices)
    joined += text("{}{}", joined.empty() ? "" : ",", device);
  const std::int64_t bytes = Geometry::contiguous(tensor.shape, tensor.dtype).nbytes();
  return {name,         tensor.shape, tensor.dtype, joined, static_cast<std::uint64_t>(bytes),
          tensor.layout};
}

Description describe_name(detail::BusState& bus, const std::string& name) {
  const auto session = bus.session();
  const auto found = session->client().open({.name = name, .peek = true}, {});
  if (found.status.entry.type == keeper::Type::channel) {
    const sync::Liveness writer(found.descriptors[keeper::liveness_descriptor]);
    const bool alive = writer.state() == sync::Life::alive;
    return {list_channel(session->client(), found.status, alive), {}, {}};
  }
  const Described version(found, *bus.read_cache());
  Description description{
      listing_of(found.status, version.summary, version.publishers_alive()), version.metadata, {}};
  for (const auto& [tensor_name, tensor] : version.index->tensors()) {
    description.tensors.push_back(info_of(tensor_name, tensor, version));
  }
  return description;
}

Listing list_name(detail::BusState& bus, const keeper::Status& status, bool alive) {
  if (status.entry.type == keeper::Type::channel) {
    return list_channel(bus.session()->client(), status, alive);
  }
  if (status.other_parts.empty()) return listing_of(status, summary_of(status), alive);
  // Only their manifests tell which tensors the parts have in common.
  return describe_name(bus, status.entry.name).listing;
}

}  // namespace

std::vector<Listing> Bus::list() const {
  const keeper::Listed listed = state_->session()->client().list();
  std::vector<Listing> listings;
  for (const keeper::Status& status : listed.names) {
    try {
      listings.push_back(list_name(*state_, status, listed.is_alive(status.entry)));
    } catch (const NotFound&) {
      continue;  // it has gone meanwhile
    }
  }
  return listings;
}

Description Bus::describe(std::string_view name) const {
  return in_context("describe", name, [&] {
    check_name(name);
    return describe_name(*state_, std::string(name));
  });
}

}  // namespace tensorbus
