#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <sstream>
#include <system_error>
#include <tensorbus/bus.hpp>
#include <tensorbus/error.hpp>

#include "commands.hpp"
#include "isolated.hpp"
#include "json.hpp"
#include "output.hpp"
#include "trials.hpp"

namespace tensorbus::cli {
namespace {

constexpr const char* path_variable = "TENSORBUS_PLUGIN_PATH";

struct Finding {
  std::string subject;
  std::string check;
  bool ok = false;
  std::string detail;
};

using Findings = std::vector<Finding>;

/// Keeps the trials off the user's own bus.
class TemporaryBus {
 public:
  TemporaryBus() {
    std::string pattern = std::filesystem::temp_directory_path() / "tensorbus-doctor-XXXXXX";
    if (::mkdtemp(pattern.data()) == nullptr) {
      const int code = errno;
      throw std::system_error(code, std::generic_category(),
                              "doctor: cannot create " + quoted_text(pattern) + "; set TMPDIR");
    }
    directory_ = pattern;
  }
  TemporaryBus(const TemporaryBus&) = delete;
  TemporaryBus& operator=(const TemporaryBus&) = delete;

  /// A keeper exits when its socket is deleted.
  ~TemporaryBus() {
    std::error_code ignored;
    std::filesystem::remove_all(directory_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& directory() const noexcept { return directory_; }

 private:
  std::filesystem::path directory_;
};

/// The lines of a log, without the "tensorbus[...]: " that starts the library's.
std::string remarks_in(const std::string& log) {
  std::vector<std::string> remarks;
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t end = line.starts_with("tensorbus[") ? line.find("]: ") : std::string::npos;
    remarks.push_back(end == std::string::npos ? line : line.substr(end + 3));
  }
  return join(remarks);
}

/// The library logs its slow fallbacks, so a path that works slowly says so here.
Finding finding_of(std::string subject, std::string check, const Outcome& outcome) {
  const std::string separator = outcome.detail.empty() || outcome.log.empty() ? "" : "; ";
  return {std::move(subject), std::move(check), outcome.ok,
          outcome.detail + separator + remarks_in(outcome.log)};
}

Outcome attempt(const std::function<void()>& trial) {
  return run_isolated([&] {
    trial();
    return std::string();
  });
}

/// The publisher has exited before the reader starts, so only the keeper holds the memory between.
Outcome attempt_sharing(const std::filesystem::path& bus, const std::string& device, bool copy) {
  Outcome published = attempt([&] { try_publishing(bus, device, copy); });
  if (!published.ok) return published;
  return attempt([&] { try_reading(bus, device); });
}

void examine_device(const std::filesystem::path& bus, const std::string& device,
                    Findings& findings) {
  findings.push_back(finding_of(device, "allocation", attempt([&] { try_allocation(device); })));
  findings.push_back(
      finding_of(device, "strided copy", attempt([&] { try_strided_copy(device); })));
  findings.push_back(finding_of(device, "kernels", attempt([&] { try_kernel(device); })));
  findings.push_back(finding_of(device, "sharing", attempt_sharing(bus, device, true)));
  findings.push_back(finding_of(device, "sharing in place", attempt_sharing(bus, device, false)));
  findings.push_back(finding_of(device, "tokens", attempt([&] { try_tokens(bus, device); })));
}

std::string describe_plugins() {
  Json list = Json::array();
  for (const PluginStatus& plugin : plugins()) {
    Json names = Json::array();
    for (const Device& device : plugin.devices) {
      if (!device.is_host()) names.push_back(device.name());
    }
    if (names.empty() && !plugin.devices.empty()) continue;
    list.push_back({{"name", plugin.name}, {"problem", plugin.problem}, {"devices", names}});
  }
  return to_text(list);
}

std::vector<std::filesystem::path> plugins_on_path() {
  std::vector<std::filesystem::path> files;
  const char* path = std::getenv(path_variable);
  std::istringstream folders(path != nullptr ? path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    const auto first = std::ssize(files);
    std::error_code absent;
    for (const auto& file : std::filesystem::directory_iterator(folder, absent)) {
      if (file.path().extension() == ".so") files.push_back(std::filesystem::absolute(file));
    }
    std::sort(files.begin() + first, files.end());
  }
  return files;
}

/// Tries each file on the path alone, and leaves on the path those that do not end the process.
void set_aside_fatal_plugins(const std::filesystem::path& scratch, Findings& findings) {
  const std::vector<std::filesystem::path> files = plugins_on_path();
  std::string harmless;
  for (std::size_t index = 0; index < files.size(); ++index) {
    const std::filesystem::path folder = scratch / text("plugin-{}", index);
    std::filesystem::create_directory(folder);
    std::filesystem::create_symlink(files[index], folder / files[index].filename());
    ::setenv(path_variable, folder.c_str(), 1);
    Outcome alone = run_isolated(describe_plugins);
    if (alone.ok) {
      harmless += folder.string() + ':';
    } else {
      alone.detail += "; it endangers any program, so remove " + quoted_text(files[index].native());
      findings.push_back(finding_of(files[index].stem(), "plugin", alone));
    }
  }
  ::setenv(path_variable, harmless.c_str(), 1);
}

Outcome list_plugins(const std::filesystem::path& scratch, Findings& findings) {
  Outcome listed = run_isolated(describe_plugins);
  if (listed.ok || plugins_on_path().empty()) return listed;
  // If those that come with tensorbus fail by themselves, no file on the path is to blame.
  Outcome ours = run_isolated([] {
    ::unsetenv(path_variable);
    return describe_plugins();
  });
  if (!ours.ok) return ours;
  set_aside_fatal_plugins(scratch, findings);
  return run_isolated(describe_plugins);
}

void examine_plugins(const std::filesystem::path& bus, const Outcome& listed, Findings& findings) {
  if (!listed.ok) return findings.push_back(finding_of("plugins", "loading", listed));
  for (const Json& plugin : Json::parse(listed.detail)) {
    const auto names = plugin.at("devices").get<std::vector<std::string>>();
    std::string detail = plugin.at("problem").get<std::string>();
    if (detail.empty()) detail = names.empty() ? "it found no device" : join(names);
    findings.push_back({plugin.at("name").get<std::string>(), "plugin", !names.empty(), detail});
    for (const std::string& name : names) examine_device(bus, name, findings);
  }
}

void print_findings(const Findings& findings, bool json) {
  Json list = Json::array();
  std::vector<Row> rows{{"SUBJECT", "CHECK", "WORKS", "DETAIL"}};
  for (const auto& [subject, check, ok, detail] : findings) {
    list.push_back({{"subject", subject}, {"check", check}, {"ok", ok}, {"detail", detail}});
    rows.push_back({subject, check, ok ? "yes" : "no", detail});
  }
  if (json) return print_json(list);
  print_table(std::move(rows));
}

}  // namespace

void run_doctor(const Arguments& arguments) {
  ::setenv("TENSORBUS_LOG", "1", 1);
  const TemporaryBus bus;
  Findings findings{finding_of("bus", "directory", run_isolated([&] {
                                 return inspect_directory(arguments.directory.empty()
                                                              ? default_directory()
                                                              : arguments.directory);
                               }))};
  Findings fatal;
  const Outcome listed = list_plugins(bus.directory(), fatal);
  examine_device(bus.directory(), "cpu", findings);
  // Nothing else on the host needs a compiler.
  const bool host_works = std::ranges::all_of(
      findings, [](const Finding& finding) { return finding.ok || finding.check == "kernels"; });
  findings.insert(findings.end(), fatal.begin(), fatal.end());
  examine_plugins(bus.directory(), listed, findings);
  findings.push_back(finding_of("network", "pull", attempt([&] {
                                  ::unsetenv("TENSORBUS_LOG");  // the server notes each goodbye
                                  try_network(bus.directory());
                                })));
  findings.push_back(finding_of("keeper", "stopping", attempt([&] { stop(bus.directory()); })));
  if (findings.back().ok) findings.pop_back();

  print_findings(findings, arguments.json);
  if (!host_works) throw Error("doctor: sharing on the host does not work; the report says why");
}

}  // namespace tensorbus::cli
