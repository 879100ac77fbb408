// The live view of a bus.

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <map>
#include <numeric>
#include <thread>

#include "commands.hpp"
#include "listings.hpp"

namespace tensorbus::cli {
namespace {

using Table = std::vector<Row>;

struct Holder {
  DeviceBytes memory;
  std::vector<std::string> holds;
};

std::uint64_t total_of(const DeviceBytes& memory) {
  return std::accumulate(memory.begin(), memory.end(), std::uint64_t{0},
                         [](std::uint64_t sum, const auto& each) { return sum + each.second; });
}

/// A survey, summed up.
struct View : Survey {
  explicit View(const std::filesystem::path& path) : Survey(path), channels(listings) {
    std::erase_if(channels, [](const Listing& listing) { return !listing.channel; });
    std::ranges::stable_sort(usage.versions, std::greater(),
                             [](const VersionUsage& each) { return total_of(each.memory); });
    for (const VersionUsage& version : usage.versions) add(version);
    for (const GroupUsage& group : usage.groups) add(group);
  }

  void add(const VersionUsage& version) {
    add_memory(devices, version.memory);
    if (version.retired) add_memory(retired, version.memory);
    std::vector<std::int32_t> pids = version.reader_pids;
    if (version.publisher_pid && std::ranges::count(pids, *version.publisher_pid) == 0) {
      pids.push_back(*version.publisher_pid);
    }
    for (const std::int32_t pid : pids) {
      add_memory(holders[pid].memory, version.memory);
      holders[pid].holds.push_back(text("{} v{}", version.name, version.version));
    }
  }

  void add(const GroupUsage& group) {
    for (const auto& [rank, pid, memory] : group.ranks) {
      add_memory(devices, memory);
      add_memory(holders[pid].memory, memory);
      holders[pid].holds.push_back(text("{} rank {}", group.name, rank));
    }
  }

  std::vector<Listing> channels;
  DeviceBytes devices;
  DeviceBytes retired;
  std::map<std::int32_t, Holder> holders;
};

/// The first few, and how many more there are.
std::string show_some(std::vector<std::string> items) {
  constexpr std::size_t most = 4;
  if (items.size() <= most) return or_dash(join(items));
  const std::size_t more = items.size() - most;
  items.resize(most);
  return text("{} and {} more", join(items), more);
}

Table device_table(const View& view) {
  Table rows{{"DEVICE", "MEMORY", "OF IT RETIRED"}};
  for (const auto& [device, bytes] : view.devices) {
    const auto retired = view.retired.find(device);
    rows.push_back({device, show_bytes(bytes),
                    retired == view.retired.end() ? "-" : show_bytes(retired->second)});
  }
  return rows;
}

Table version_table(const View& view) {
  Table rows{{"NAME", "VERSION", "MEMORY", "PUBLISHER", "READERS"}};
  for (const auto& [name, version, retired, memory, publisher, pids] : view.usage.versions) {
    std::vector<std::string> readers;
    readers.reserve(pids.size());
    for (const std::int32_t pid : pids) readers.push_back(std::to_string(pid));
    rows.push_back({name, text("{}{}", version, retired ? " (retired)" : ""), show_memory(memory),
                    publisher ? std::to_string(*publisher) : "-", show_some(readers)});
  }
  return rows;
}

Table holder_table(const View& view) {
  std::vector<std::pair<std::int32_t, Holder>> holders(view.holders.begin(), view.holders.end());
  std::ranges::stable_sort(holders, std::greater(),
                           [](const auto& each) { return total_of(each.second.memory); });
  Table rows{{"PROCESS", "MEMORY", "HOLDS"}};
  for (const auto& [pid, holder] : holders) {
    rows.push_back({std::to_string(pid), show_memory(holder.memory), show_some(holder.holds)});
  }
  return rows;
}

/// Cuts the longest tables alike, until all fit in that many lines with a gap before each.
void fit(std::vector<Table>& tables, std::size_t lines) {
  const auto lines_with = [&](std::size_t most) {
    std::size_t sum = 0;
    for (const Table& table : tables) sum += std::min(table.size(), most) + 1;
    return sum;
  };
  std::size_t most = std::max<std::size_t>(lines, 3);
  while (most > 3 && lines_with(most) > lines) --most;
  for (Table& table : tables) {
    if (table.size() <= most) continue;
    const std::size_t more = table.size() - (most - 1);
    table.resize(most - 1);
    table.push_back({text("and {} more", more)});
  }
}

/// Takes out the middle, since related names mostly differ at one end.
std::string shortened(const std::string& name, std::size_t bytes) {
  if (name.size() <= bytes) return name;
  const std::size_t half = (bytes - 3) / 2;
  std::string_view head = std::string_view(name).substr(0, half);
  std::string_view tail = std::string_view(name).substr(name.size() - half);
  while (!is_utf8(head)) head.remove_suffix(1);
  while (!is_utf8(tail)) tail.remove_prefix(1);
  return text("{}...{}", head, tail);
}

/// Each table's first column has the names, and a long one would push the figures off the screen.
/// No character is wider than its bytes are many.
void shorten_names(Table& table, std::size_t columns) {
  std::vector<std::size_t> widths(table.front().size());
  for (const Row& row : table) {
    for (std::size_t at = 1; at < row.size(); ++at)
      widths[at] = std::max(widths[at], row[at].size() + 2);
  }
  const std::size_t others = std::min(std::reduce(widths.begin(), widths.end()), columns);
  const auto room = std::max<std::size_t>({columns - others, columns / 3, 16});
  for (Row& row : table) row.front() = shortened(printable(row.front()), room);
}

void print_frame(const View& view, bool is_first) {
  std::vector<Table> tables{device_table(view), version_table(view), holder_table(view),
                            channel_table(view.channels), group_table(view.usage.groups)};
  std::erase_if(tables, [](const Table& table) { return table.size() == 1; });
  winsize screen{};
  const bool redraws = ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) == 0 && screen.ws_row > 2;
  if (redraws) {
    fit(tables, screen.ws_row - 2U);
    for (Table& table : tables) shorten_names(table, screen.ws_col);
  }
  // Long lines are cut and not wrapped, for this frame only, so Ctrl-C has nothing to put back.
  std::fputs(redraws ? "\x1b[H\x1b[J\x1b[?7l" : is_first ? "" : "\n", stdout);
  const std::string counts = text("{}, {}, {}", show_count(view.usage.versions.size(), "version"),
                                  show_count(view.channels.size(), "channel"),
                                  show_count(view.usage.groups.size(), "group"));
  print_line(text("bus {}: {}", quoted_text(view.directory.native()),
                  view.is_running ? counts : "no keeper is running"));
  for (Table& table : tables) {
    print_line("");
    print_table(std::move(table));
  }
  if (redraws) std::fputs("\x1b[?7h", stdout);
}

Json as_json(const View& view) {
  Json document{{"up", view.is_running}, {"devices", view.devices}};
  for (const char* key : {"versions", "holders", "channels", "groups"})
    document[key] = Json::array();
  for (const auto& [name, version, retired, memory, publisher, readers] : view.usage.versions) {
    document["versions"].push_back({{"name", name},
                                    {"version", version},
                                    {"retired", retired},
                                    {"memory", memory},
                                    {"publisher_pid", publisher ? Json(*publisher) : Json()},
                                    {"reader_pids", readers}});
  }
  for (const auto& [pid, holder] : view.holders) {
    document["holders"].push_back({{"pid", pid}, {"memory", holder.memory}});
  }
  for (const Listing& channel : view.channels)
    document["channels"].push_back(cli::as_json(channel));
  for (const auto& [name, id, size, failed, ranks] : view.usage.groups) {
    Json listed = Json::array();
    for (const auto& [rank, pid, memory] : ranks) {
      listed.push_back({{"rank", rank}, {"pid", pid}, {"memory", memory}});
    }
    document["groups"].push_back({{"name", name},
                                  {"id", text("{:016x}", id)},
                                  {"size", size},
                                  {"failed", failed},
                                  {"ranks", listed}});
  }
  return document;
}

}  // namespace

void run_top(const Arguments& arguments) {
  // A frame reaches a terminal in one piece, so that it does not flicker.
  static std::array<char, 1U << 16U> buffer;
  std::setvbuf(stdout, buffer.data(), _IOFBF, buffer.size());
  for (std::uint64_t frame = 0; frame != arguments.frames; ++frame) {
    if (frame > 0) std::this_thread::sleep_for(arguments.interval);
    const View view(arguments.directory);
    if (arguments.json) {
      std::puts(to_line(as_json(view)).c_str());
    } else {
      print_frame(view, frame == 0);
    }
    flush_output();
  }
}

}  // namespace tensorbus::cli
