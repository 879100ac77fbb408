#include <algorithm>
#include <array>

#include "device/backend.hpp"

namespace tensorbus {
namespace {

struct Row {
  Capability capability;
  std::string_view name;
  bool (*offered)(const Backend& backend);
};

template <auto... Entries>
bool has(const Backend& backend) {
  return ((backend.table().*Entries != nullptr) && ...);
}

bool has_sharing(const Backend& backend) {
  return has<&tb_plugin::create_shared>(backend) && backend.granularity() > 0;
}

#define TB_ROW(name, ...) \
  Row { Capability::name, #name, __VA_ARGS__ }
constexpr std::array rows{
    TB_ROW(sharing, has_sharing),
    TB_ROW(exporting, has<&tb_plugin::export_pointer>),
    TB_ROW(pinned_memory, has<&tb_plugin::allocate_pinned>),
    TB_ROW(pointer_queries, has<&tb_plugin::query_pointer>),
    TB_ROW(device_events, has<&tb_plugin::record_device_event>),
    TB_ROW(kernels, has<&tb_plugin::launch>),
    TB_ROW(module_cache, has<&tb_plugin::launch, &tb_plugin::identify_compiler>),
    TB_ROW(source_pass, has<&tb_plugin::launch, &tb_plugin::rewrite_source>),
    TB_ROW(host_access, has<&tb_plugin::launch, &tb_plugin::register_host>),
    TB_ROW(stream_flags, has<&tb_plugin::queue_flags, &tb_plugin::register_host>),
    TB_ROW(peer_access, has<&tb_plugin::enable_peer>),
};
#undef TB_ROW

}  // namespace

std::string_view to_string(Capability capability) noexcept {
  const auto* row = std::ranges::find(rows, capability, &Row::capability);
  return row != rows.end() ? row->name : "unknown";
}

bool Device::supports(Capability capability) const noexcept {
  const auto* row = std::ranges::find(rows, capability, &Row::capability);
  return row != rows.end() && row->offered(*backend_);
}

std::vector<Capability> Device::capabilities() const {
  std::vector<Capability> offered;
  for (const Row& row : rows) {
    if (row.offered(*backend_)) offered.push_back(row.capability);
  }
  return offered;
}

}  // namespace tensorbus
