#include "device/registry.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <sstream>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "device/host.hpp"
#include "device/plugin.hpp"
#include "os/file.hpp"

namespace tensorbus {
namespace {

namespace fs = std::filesystem;

void load_folder(const fs::path& folder, std::vector<Plugin*>& plugins) {
  std::vector<fs::path> paths;
  std::error_code absent;
  for (const fs::path& path : fs::directory_iterator(fs::absolute(folder, absent), absent)) {
    if (path.extension() == ".so" || path.extension() == ".missing") paths.push_back(path);
  }
  std::ranges::sort(paths);
  for (const fs::path& path : paths) plugins.push_back(new Plugin(path));
}

/// Those on $TENSORBUS_PLUGIN_PATH come first, and so take the place of ours.
const std::vector<Plugin*>& all_plugins() {
  static const std::vector<Plugin*>* plugins = nullptr;
  const os::ProcessLock lock;
  if (plugins == nullptr) {
    std::vector<Plugin*> found;
    std::istringstream folders(setting("TENSORBUS_PLUGIN_PATH").value_or(""));
    for (std::string folder; std::getline(folders, folder, ':');) load_folder(folder, found);
    load_folder(os::private_directory() / "plugins", found);
    plugins = new std::vector(std::move(found));
  }
  return *plugins;
}

/// The first that loaded, else one that can say why not.
Plugin& plugin_for(std::string_view type) {
  Plugin* broken = nullptr;
  std::string known = "cpu";
  for (Plugin* plugin : all_plugins()) {
    if (plugin->type() == type && plugin->loaded()) return *plugin;
    if (plugin->type() == type) broken = plugin;
    if (plugin->loaded()) known += ", " + plugin->type();
  }
  if (broken != nullptr) return *broken;
  fail<InvalidArgument>("unknown type of device {}; the types here are {}", quote(type), known);
}

const std::vector<Backend*>& started_backends(Plugin& plugin) {
  const std::vector<Backend*>& backends = plugin.backends();
  if (backends.empty()) fail<Unsupported>("{} cannot be used: {}", plugin.type(), plugin.problem());
  return backends;
}

Backend& backend_at(Plugin& plugin, std::int32_t index) {
  const std::vector<Backend*>& backends = started_backends(plugin);
  if (index < 0 || index >= std::ssize(backends)) {
    fail<NotFound>("there is no {0}:{1}; this process sees {0}:0 to {0}:{2}", plugin.type(), index,
                   backends.size() - 1);
  }
  return *backends[static_cast<std::size_t>(index)];
}

/// For plugins that do not keep it themselves.
thread_local std::map<const tb_plugin*, std::int32_t> current_indices;

Backend& current_backend(Plugin& plugin) {
  Backend& first = *started_backends(plugin).front();
  const auto current = plugin.table().current_device;
  if (current == nullptr) return backend_at(plugin, current_indices[&plugin.table()]);
  std::int32_t index = 0;
  first.check(current(&index));
  return backend_at(plugin, index);
}

}  // namespace

Backend& host_backend() {
  static auto* const host = new Backend(host_plugin(), 0, "cpu");
  return *host;
}

Backend& find_backend(std::string_view name) {
  if (name == "cpu" || name == "cpu:0") return host_backend();
  const std::size_t colon = name.find(':');
  if (colon == std::string_view::npos) return current_backend(plugin_for(name));
  std::int32_t index = -1;
  const char* end = name.data() + name.size();
  if (std::from_chars(name.data() + colon + 1, end, index).ptr != end || index < 0 ||
      name.starts_with("cpu:")) {
    fail<InvalidArgument>("{} is no device; write cpu, or a type and an index such as cuda:0",
                          quote(name));
  }
  return backend_at(plugin_for(name.substr(0, colon)), index);
}

Backend& find_backend(std::string_view name, const Uuid& uuid) {
  if (name == "cpu") return host_backend();
  Plugin& plugin = plugin_for(name.substr(0, name.find(':')));
  for (Backend* backend : plugin.backends()) {
    if (backend->uuid() == uuid) return *backend;
  }
  fail<Unsupported>(
      "it is on the device with UUID {} ({} to its publisher), which is not visible "
      "here: {}",
      show_uuid(uuid), quote(name),
      plugin.problem().empty() ? "check which devices this process is given" : plugin.problem());
}

void make_current_backend(Backend& backend) {
  if (backend.table().set_current_device != nullptr) {
    backend.call(&tb_plugin::set_current_device);
  } else {
    current_indices[&backend.table()] = backend.index();
  }
}

Residence residence_of(const void* address) {
  for (Plugin* plugin : all_plugins()) {
    const auto query = plugin->table().query_pointer;
    auto info = sized<tb_pointer_info>();
    if (query == nullptr) continue;
    if (const tb_status status = query(address, &info); status != TB_OK) {
      fail_plugin(plugin->table(), status, plugin->type());
    }
    if (info.kind == TB_MEMORY_UNKNOWN) continue;
    if (info.kind == TB_MEMORY_PINNED) return {&host_backend(), MemoryKind::pinned};
    return {&backend_at(*plugin, info.device),
            info.kind == TB_MEMORY_MANAGED ? MemoryKind::managed : MemoryKind::device,
            static_cast<std::byte*>(info.base), static_cast<std::int64_t>(info.bytes)};
  }
  return {&host_backend(), MemoryKind::host};
}

Residence residence_of(DlpackDevice device) {
  if (device.type == host_plugin().dlpack_device) return {&host_backend(), MemoryKind::host};
  for (Plugin* plugin : all_plugins()) {
    const tb_plugin& table = plugin->table();
    if (device.type == 0) break;
    if (device.type == table.dlpack_pinned) return {&host_backend(), MemoryKind::pinned};
    if (device.type == table.dlpack_device || device.type == table.dlpack_managed) {
      return {&backend_at(*plugin, device.index),
              device.type == table.dlpack_device ? MemoryKind::device : MemoryKind::managed};
    }
  }
  fail<Unsupported>("no plugin serves DLPack's device type {}; see tensorbus doctor", device.type);
}

std::vector<PluginStatus> plugins() {
  std::vector<PluginStatus> statuses{{"cpu", {}, {Device()}, {}}};
  for (Plugin* plugin : all_plugins()) {
    PluginStatus& status =
        statuses.emplace_back(PluginStatus{plugin->type(), plugin->path(), {}, {}});
    if (const Plugin& chosen = plugin_for(plugin->type()); plugin->loaded() && &chosen != plugin) {
      status.problem = text("{} takes its place", quote_path(chosen.path()));
      continue;
    }
    for (Backend* backend : plugin->backends()) status.devices.push_back(backend->device());
    status.problem = plugin->problem();
  }
  return statuses;
}

}  // namespace tensorbus
