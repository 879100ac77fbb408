// Prometheus's text format, version 0.0.4.

#include <unistd.h>

#include <cstdio>
#include <map>

#include "listings.hpp"

namespace tensorbus::cli {
namespace {

std::string label(std::string_view key, std::string_view value) {
  std::string escaped;
  for (const char byte : value) {
    if (byte == '\\' || byte == '"' || byte == '\n') escaped += '\\';
    escaped += byte == '\n' ? 'n' : byte;
  }
  return text("{}=\"{}\"", key, escaped);
}

/// The format wants all of a metric's samples together.
class Metrics {
 public:
  template <class Number>
  void add(std::string_view name, std::string_view help, const std::string& labels, Number value) {
    std::vector<std::string>& lines = families_[name];
    if (lines.empty()) {
      lines = {
          text("# HELP tensorbus_{} {}", name, help),
          text("# TYPE tensorbus_{} {}", name, name.ends_with("_total") ? "counter" : "gauge")};
    }
    lines.push_back(text("tensorbus_{}{{{}}} {:d}", name, labels, value));
  }

  /// The format cannot escape a control character, so only a terminal is spared them.
  void print() const {
    const bool is_terminal = ::isatty(STDOUT_FILENO) != 0;
    for (const auto& [name, lines] : families_) {
      for (const std::string& line : lines)
        std::puts((is_terminal ? printable(line) : line).c_str());
    }
  }

 private:
  std::map<std::string_view, std::vector<std::string>> families_;
};

void add_snapshot(Metrics& metrics, const Listing& listing) {
  const std::string name = label("name", listing.name);
  metrics.add("snapshot_version", "The newest version.", name, listing.version);
  if (listing.step) metrics.add("snapshot_step", "Its training step.", name, *listing.step);
  metrics.add("snapshot_tensors", "Its tensors.", name, listing.tensor_count);
  metrics.add("snapshot_bytes", "The bytes of its tensors.", name, listing.nbytes);
  metrics.add("snapshot_readers", "Processes that hold it.", name, listing.reader_pids.size());
  metrics.add("snapshot_publisher_alive", "1 while its publisher runs.", name,
              listing.publisher_alive);
}

void add_channel(Metrics& metrics, const std::string& name, const ChannelStatus& channel) {
  metrics.add("channel_open", "0 once it is closed or broken.", name,
              channel.state == ChannelState::open);
  metrics.add("channel_capacity_bytes", "The size of its ring.", name, channel.capacity);
  metrics.add("channel_sent_total", "Messages sent.", name, channel.sent);
  metrics.add("channel_dropped_total", "Messages dropped.", name, channel.dropped);
  for (std::size_t index = 0; index < channel.readers.size(); ++index) {
    const std::string labels = text("{},reader=\"{}\"", name, index);
    const auto& [backlog, pid] = channel.readers[index];
    metrics.add("channel_backlog", "Messages that a reader has not consumed.", labels, backlog);
    metrics.add("channel_reader_present", "1 while a process has this index.", labels,
                pid.has_value());
  }
}

void add_versions(Metrics& metrics, const std::vector<VersionUsage>& versions) {
  std::map<std::string, DeviceBytes> totals;
  for (const VersionUsage& version : versions) {
    const char* state = version.retired ? "retired" : "current";
    add_memory(totals[text("{},state=\"{}\"", label("name", version.name), state)], version.memory);
  }
  for (const auto& [labels, memory] : totals) {
    for (const auto& [device, bytes] : memory) {
      metrics.add("memory_bytes", "Memory of a name's version, or of older ones that are held.",
                  text("{},{}", labels, label("device", device)), bytes);
    }
  }
}

void add_group(Metrics& metrics, const GroupUsage& group) {
  const std::string labels = text("{},id=\"{:016x}\"", label("name", group.name), group.id);
  metrics.add("group_size", "Its ranks, on all hosts.", labels, group.size);
  metrics.add("group_ranks", "Those that are in it on this host.", labels, group.ranks.size());
  metrics.add("group_failed", "1 once a rank has met a failure.", labels, group.failed);
  for (const auto& [device, bytes] : memory_of(group)) {
    metrics.add("group_memory_bytes", "Its symmetric heaps on this host.",
                text("{},{}", labels, label("device", device)), bytes);
  }
}

}  // namespace

void print_prometheus(const Survey& survey) {
  const auto& [directory, is_running, listings, usage] = survey;
  Metrics metrics;
  metrics.add("up", "0 if the bus has neither a keeper nor a group.", "", is_running);
  metrics.add("names", "Snapshots and channels on the bus.", "", listings.size());
  for (const Listing& listing : listings) {
    if (listing.channel) {
      add_channel(metrics, label("name", listing.name), *listing.channel);
    } else {
      add_snapshot(metrics, listing);
    }
  }
  add_versions(metrics, usage.versions);
  for (const GroupUsage& group : usage.groups) add_group(metrics, group);
  metrics.print();
}

}  // namespace tensorbus::cli
