// The subcommands that only look.

#include "listings.hpp"

#include <algorithm>
#include <array>
#include <tensorbus/bus.hpp>

#include "commands.hpp"

namespace tensorbus::cli {
namespace {

template <class Number>
std::string show_numbers(const std::vector<Number>& numbers) {
  std::vector<std::string> parts;
  parts.reserve(numbers.size());
  for (const Number number : numbers) parts.push_back(std::to_string(number));
  return join(parts);
}

std::string show_step(const Listing& listing) {
  return listing.step ? std::to_string(*listing.step) : "-";
}

std::string show_flags(const Listing& listing) {
  std::vector<std::string> flags{listing.live ? "live" : "frozen"};
  if (listing.parts > 1) flags.push_back(show_count(listing.parts, "part"));
  if (listing.persist) flags.emplace_back("persistent");
  if (listing.writable) flags.emplace_back("writable");
  if (listing.copied) flags.emplace_back("copied");
  return join(flags);
}

const char* show_state(const ChannelStatus& channel) {
  constexpr std::array names{"open", "closed", "broken"};
  return names.at(static_cast<std::size_t>(channel.state));
}

const char* show_content(const ChannelStatus& channel) {
  return channel.has_steps ? "steps" : "messages";
}

std::string show_publisher(const Listing& listing) {
  return text("{} ({})", listing.publisher_pid, listing.publisher_alive ? "alive" : "gone");
}

using cli::as_json;

Json as_json(const ChannelStatus& channel) {
  Json readers = Json::array();
  for (const auto& [backlog, pid] : channel.readers) {
    readers.push_back({{"backlog", backlog}, {"pid", pid ? Json(*pid) : Json()}});
  }
  return {{"has_steps", channel.has_steps}, {"state", show_state(channel)},
          {"capacity", channel.capacity},   {"sent", channel.sent},
          {"dropped", channel.dropped},     {"readers", readers}};
}

Json as_json(const TensorInfo& tensor) {
  return {{"name", tensor.name},
          {"dtype", tensor.dtype.name()},
          {"shape", tensor.shape},
          {"device", tensor.device},
          {"nbytes", tensor.nbytes},
          {"layout", tensor.layout ? Json(tensor.layout->describe()) : Json()}};
}

std::vector<std::string> capabilities_of(const Device& device) {
  std::vector<std::string> names;
  for (const Capability capability : device.capabilities())
    names.emplace_back(to_string(capability));
  return names;
}

Json as_json(const Device& device) {
  const DeviceProperties& properties = device.properties();
  return {{"name", device.name()},
          {"model", properties.model},
          {"uuid", properties.uuid},
          {"memory_bytes", properties.memory_bytes},
          {"free_bytes", device.free_bytes()},
          {"capabilities", capabilities_of(device)},
          {"max_shared_bytes_per_block", properties.max_shared_bytes_per_block},
          {"max_threads_per_block", properties.max_threads_per_block},
          {"max_threads_per_multiprocessor", properties.max_threads_per_multiprocessor},
          {"max_blocks_per_multiprocessor", properties.max_blocks_per_multiprocessor},
          {"multiprocessor_count", properties.multiprocessor_count},
          {"max_grid", properties.max_grid},
          {"max_block", properties.max_block},
          {"warp_width", properties.warp_width}};
}

template <class Item>
Json as_json(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(as_json(item));
  return list;
}

Json as_json(const Description& description) {
  Json document = as_json(description.listing);
  document["metadata"] = description.metadata;
  document["tensors"] = as_json(description.tensors);
  return document;
}

void print_summary(const Description& description) {
  const Listing& listing = description.listing;
  std::vector<Row> rows{{"name", listing.name},
                        {"version", std::to_string(listing.version)},
                        {"step", show_step(listing)},
                        {"size", text("{} in {}", show_bytes(listing.nbytes),
                                      show_count(listing.tensor_count, "tensor"))},
                        {"state", show_flags(listing)},
                        {"publisher", show_publisher(listing)},
                        {"readers", or_dash(show_numbers(listing.reader_pids))}};
  for (const auto& [key, value] : description.metadata) {
    rows.push_back({"metadata", text("{}={}", key, value)});
  }
  print_table(std::move(rows));
}

void print_tensors(const std::vector<TensorInfo>& tensors) {
  std::vector<Row> rows{{"TENSOR", "DTYPE", "SHAPE", "DEVICE", "SIZE"}};
  const bool sharded =
      std::ranges::any_of(tensors, [](const TensorInfo& each) { return each.layout.has_value(); });
  if (sharded) rows.front().emplace_back("LAYOUT");
  for (const TensorInfo& tensor : tensors) {
    rows.push_back({tensor.name, tensor.dtype.name(), text("[{}]", show_numbers(tensor.shape)),
                    tensor.device, show_bytes(tensor.nbytes)});
    if (sharded) rows.back().push_back(tensor.layout ? tensor.layout->describe() : "-");
  }
  print_table(std::move(rows));
}

void print_channel(const Listing& listing, const ChannelStatus& channel) {
  print_table({{"name", listing.name},
               {"carries", show_content(channel)},
               {"state", show_state(channel)},
               {"capacity", show_bytes(static_cast<std::uint64_t>(channel.capacity))},
               {"sent", std::to_string(channel.sent)},
               {"dropped", std::to_string(channel.dropped)},
               {"writer", show_publisher(listing)}});
  print_line("");
  std::vector<Row> rows{{"READER", "BACKLOG", "PROCESS"}};
  for (const auto& [backlog, pid] : channel.readers) {
    rows.push_back({std::to_string(rows.size() - 1), std::to_string(backlog),
                    pid ? std::to_string(*pid) : "-"});
  }
  print_table(std::move(rows));
}

Row snapshot_row(const Listing& listing) {
  return {listing.name,
          std::to_string(listing.version),
          show_step(listing),
          std::to_string(listing.tensor_count),
          show_bytes(listing.nbytes),
          or_dash(join(listing.devices)),
          std::to_string(listing.reader_pids.size()),
          show_flags(listing)};
}

Row channel_row(const std::string& name, const ChannelStatus& channel) {
  std::vector<std::string> backlogs;
  backlogs.reserve(channel.readers.size());
  for (const auto& [backlog, pid] : channel.readers) {
    backlogs.push_back(text("{}{}", backlog, pid ? "" : " (absent)"));
  }
  return {name,
          show_content(channel),
          show_state(channel),
          show_bytes(static_cast<std::uint64_t>(channel.capacity)),
          std::to_string(channel.sent),
          std::to_string(channel.dropped),
          join(backlogs)};
}

}  // namespace

Json as_json(const Listing& listing) {
  return {{"name", listing.name},
          {"version", listing.version},
          {"step", listing.step ? Json(*listing.step) : Json()},
          {"parts", listing.parts},
          {"tensor_count", listing.tensor_count},
          {"nbytes", listing.nbytes},
          {"devices", listing.devices},
          {"persist", listing.persist},
          {"writable", listing.writable},
          {"live", listing.live},
          {"copied", listing.copied},
          {"publisher_alive", listing.publisher_alive},
          {"publisher_pid", listing.publisher_pid},
          {"reader_pids", listing.reader_pids},
          {"channel", listing.channel ? as_json(*listing.channel) : Json()}};
}

std::vector<Row> channel_table(const std::vector<Listing>& listings) {
  std::vector<Row> rows{{"CHANNEL", "CARRIES", "STATE", "CAPACITY", "SENT", "DROPPED", "BACKLOG"}};
  for (const Listing& listing : listings) {
    if (listing.channel) rows.push_back(channel_row(listing.name, *listing.channel));
  }
  return rows;
}

std::vector<Row> group_table(const std::vector<GroupUsage>& groups) {
  std::vector<Row> rows{{"GROUP", "RANKS HERE", "STATE", "MEMORY"}};
  for (const GroupUsage& group : groups) {
    rows.push_back({group.name, text("{} of {}", group.ranks.size(), group.size),
                    group.failed ? "failed" : "open", show_memory(memory_of(group))});
  }
  return rows;
}

std::string show_memory(const DeviceBytes& memory) {
  std::vector<std::string> parts;
  for (const auto& [device, bytes] : memory)
    parts.push_back(text("{} on {}", show_bytes(bytes), device));
  return or_dash(join(parts));
}

void add_memory(DeviceBytes& total, const DeviceBytes& more) {
  for (const auto& [device, bytes] : more) total[device] += bytes;
}

DeviceBytes memory_of(const GroupUsage& group) {
  DeviceBytes total;
  for (const RankUsage& rank : group.ranks) add_memory(total, rank.memory);
  return total;
}

void run_list(const Arguments& arguments) {
  if (arguments.prometheus) return print_prometheus(Survey(arguments.directory));
  const Bus bus(arguments.directory);
  const std::vector<Listing> listings = bus.list();
  if (arguments.json) return print_json(as_json(listings));
  const Usage usage = bus.usage();
  std::vector<Row> snapshots{
      {"NAME", "VERSION", "STEP", "TENSORS", "SIZE", "DEVICES", "READERS", "STATE"}};
  for (const Listing& listing : listings) {
    if (!listing.channel) snapshots.push_back(snapshot_row(listing));
  }
  std::vector<std::vector<Row>> tables{snapshots, channel_table(listings),
                                       group_table(usage.groups)};
  std::erase_if(tables, [](const auto& table) { return table.size() == 1; });
  if (tables.empty()) return print_table(std::move(snapshots));
  for (std::vector<Row>& table : tables) {
    if (&table != tables.data()) print_line("");
    print_table(std::move(table));
  }
}

void run_show(const Arguments& arguments) {
  const Description description = Bus(arguments.directory).describe(arguments.name);
  if (arguments.json) return print_json(as_json(description));
  if (const auto& channel = description.listing.channel) {
    return print_channel(description.listing, *channel);
  }
  print_summary(description);
  print_line("");
  print_tensors(description.tensors);
}

void run_devices(const Arguments& arguments) {
  if (arguments.json) return print_json(as_json(devices()));
  std::vector<Row> rows{{"DEVICE", "MODEL", "MEMORY", "FREE", "UNITS", "WARP", "BLOCK", "SHARED",
                         "UUID", "CAPABILITIES"}};
  for (const Device& device : devices()) {
    const DeviceProperties& properties = device.properties();
    rows.push_back(
        {device.name(), properties.model, show_bytes(properties.memory_bytes),
         show_bytes(device.free_bytes()), std::to_string(properties.multiprocessor_count),
         std::to_string(properties.warp_width), std::to_string(properties.max_threads_per_block),
         show_bytes(properties.max_shared_bytes_per_block), or_dash(properties.uuid),
         or_dash(join(capabilities_of(device)))});
  }
  print_table(std::move(rows));
}

}  // namespace tensorbus::cli
