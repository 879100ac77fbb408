// What ls shares with top and with its Prometheus text.
#pragma once

#include <string>
#include <tensorbus/bus.hpp>
#include <vector>

#include "json.hpp"
#include "output.hpp"
#include "probe.hpp"

namespace tensorbus::cli {

[[nodiscard]] Json as_json(const Listing& listing);

/// These two tables start with their headings.
[[nodiscard]] std::vector<Row> channel_table(const std::vector<Listing>& listings);
[[nodiscard]] std::vector<Row> group_table(const std::vector<GroupUsage>& groups);

/// "1.00 GiB on cpu, 2.00 GiB on cuda:0"
[[nodiscard]] std::string show_memory(const DeviceBytes& memory);
void add_memory(DeviceBytes& total, const DeviceBytes& more);
[[nodiscard]] DeviceBytes memory_of(const GroupUsage& group);

void print_prometheus(const Survey& survey);

}  // namespace tensorbus::cli
