#include "device/plugin.hpp"

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "base/error.hpp"

namespace tensorbus {
namespace {

/// More is a count that was never set.
constexpr std::int32_t most_devices = 4096;

template <class... Entries>
void check_all_or_none(std::string_view group, Entries... entries) {
  if (((entries != nullptr) && ...) || ((entries == nullptr) && ...)) return;
  fail<Unsupported>("its table has only some of the entries for {}", group);
}

void check_entries(const tb_plugin& table) {
#define TB_REQUIRE(entry) \
  if (table.entry == nullptr) fail<Unsupported>("its table lacks the required entry " #entry)
  TB_REQUIRE(type);
  TB_REQUIRE(last_error);
  TB_REQUIRE(initialize);
  TB_REQUIRE(describe);
  TB_REQUIRE(free_memory);
  TB_REQUIRE(allocate);
  TB_REQUIRE(deallocate);
  TB_REQUIRE(copy);
  TB_REQUIRE(fill);
  TB_REQUIRE(create_stream);
  TB_REQUIRE(destroy_stream);
  TB_REQUIRE(create_event);
  TB_REQUIRE(destroy_event);
  TB_REQUIRE(record_event);
  TB_REQUIRE(query_event);
  TB_REQUIRE(stream_wait_event);
  TB_REQUIRE(synchronize_stream);
  TB_REQUIRE(synchronize_device);
#undef TB_REQUIRE
  check_all_or_none("the current device", table.current_device, table.set_current_device);
  check_all_or_none("host access", table.register_host, table.unregister_host);
  check_all_or_none("pinned memory", table.allocate_pinned, table.deallocate_pinned);
  check_all_or_none("shared memory", table.create_shared, table.reserve, table.unreserve, table.map,
                    table.unmap);
  check_all_or_none("exporting", table.export_pointer, table.open_handle, table.close_handle);
  check_all_or_none("kernels", table.runtime_source, table.compile, table.load_module,
                    table.unload_module, table.find_kernel, table.launch);
}

void check_type(std::string_view type) {
  constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyz0123456789_";
  if (type.empty() || type == "cpu" || type.find_first_not_of(letters) != std::string_view::npos) {
    fail<Unsupported>("{} cannot be the name of a type of device", quote(type));
  }
}

/// Of the exception being handled. One from a plugin breaks the ABI, but need not end the program.
std::string describe_exception() try { throw; } catch (const Error& error) {
  return error.what();
} catch (const std::exception& error) {
  return text("it threw an exception: {}", error.what());
}

/// The entries that an older, shorter table lacks are null in the copy, and so is one cut in two.
tb_plugin copy_table(const tb_plugin* offered) {
  if (offered->size < offsetof(tb_plugin, type)) {
    fail<Unsupported>("its table's size is {}; set it to sizeof(tb_plugin)", offered->size);
  }
  if (offered->abi_major != TB_PLUGIN_ABI_MAJOR) {
    fail<Unsupported>("its ABI is {}.{} and this build reads {}.x; use a matching release",
                      offered->abi_major, offered->abi_minor, TB_PLUGIN_ABI_MAJOR);
  }
  tb_plugin table{};
  const std::size_t bytes = std::min<std::size_t>(offered->size, sizeof table);
  std::memcpy(&table, offered, bytes - bytes % sizeof(void*));
  return table;
}

/// The loader maps a file that is half copied, and the process dies of touching the rest.
void check_whole(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  const auto size = static_cast<std::uint64_t>(file.tellg());
  const auto read_at = [&](std::uint64_t offset, auto& record) {
    file.seekg(static_cast<std::streamoff>(offset));
    return file.read(reinterpret_cast<char*>(&record), sizeof record).good();
  };
  Elf64_Ehdr header{};
  if (!read_at(0, header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return;
  if (header.e_ident[EI_CLASS] != ELFCLASS64) return;
  for (std::uint64_t index = 0; index < header.e_phnum; ++index) {
    Elf64_Phdr part{};
    if (!read_at(header.e_phoff + (index * sizeof part), part)) return;
    if (part.p_type != PT_LOAD || part.p_offset + part.p_filesz <= size) continue;
    fail<Unsupported>("it does not load: it is cut short, at {} bytes; install it again", size);
  }
}

tb_plugin read_table(const std::filesystem::path& path) {
  check_whole(path);
  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail<Unsupported>("it does not load: {}", ::dlerror());
  const auto entry = reinterpret_cast<const tb_plugin* (*)()>(::dlsym(library, "tb_plugin_entry"));
  if (entry == nullptr) fail<Unsupported>("it is no plugin: it does not export tb_plugin_entry");
  const tb_plugin* offered = entry();
  if (offered == nullptr) fail<Unsupported>("it is no plugin: tb_plugin_entry gives no table");
  const tb_plugin table = copy_table(offered);
  check_entries(table);
  check_type(table.type);
  return table;
}

}  // namespace

Plugin::Plugin(const std::filesystem::path& path) : type_(path.stem()) {
  if (path.extension() == ".missing") {
    std::ifstream note(path);
    std::getline(note, problem_);
    problem_ = "it was not built: " + problem_;
    return;
  }
  path_ = path;
  try {
    table_ = read_table(path);
    type_ = table_.type;
  } catch (const std::exception&) {
    problem_ = describe_exception();
  }
}

const std::vector<Backend*>& Plugin::backends() {
  if (loaded()) std::call_once(started_, [this] { start(); });
  return backends_;
}

void Plugin::start() try {
  std::int32_t count = 0;
  if (table_.initialize(&count) != TB_OK) {
    const char* reason = table_.last_error();
    fail<DeviceError>("{}",
                      reason != nullptr && *reason != '\0' ? reason : "its driver did not start");
  }
  if (count < 0 || count > most_devices) fail<DeviceError>("it claims {} devices", count);
  for (std::int32_t index = 0; index < count; ++index) {
    backends_.push_back(new Backend(table_, index, text("{}:{}", type_, index)));
  }
  if (backends_.empty()) problem_ = "no device is visible";
} catch (const std::exception&) {
  problem_ = describe_exception();
}

}  // namespace tensorbus
