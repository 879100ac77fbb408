// Runs the tests or, after --peer, plays the second process of one of them.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <optional>

#include "group/launcher.hpp"
#include "support.hpp"

namespace {

void print_tensor(const std::string& directory, const std::string& name) {
  const test::Bytes bytes = test::bytes_of(tb::Bus(directory).open(name)["w"]);
  std::cout << std::string(bytes.begin(), bytes.end());
}

void print_plugins() {
  for (const tb::PluginStatus& plugin : tb::plugins()) {
    std::cout << plugin.name << ": " << plugin.problem;
    for (const tb::Device& device : plugin.devices) {
      std::cout << ' ' << device.name() << '=' << device.properties().uuid;
    }
    std::cout << '\n';
  }
}

void print_maps_after_host_work() {
  float value = 0;
  static_cast<void>(tb::from_blob(&value, {}, tb::float32).copy_to("cpu"));
  std::cout << std::ifstream("/proc/self/maps").rdbuf();
}

/// Each "then" starts a child, with the settings before it. The last child prints what it finds.
void print_launch(const std::vector<std::string>& words) {
  if (const auto then = std::ranges::find(words, "then"); then != words.end()) {
    std::vector<std::string> rest(then, words.end());
    rest.front() = "launch";
    std::cout << test::run_peer(rest, {words.begin() + 1, then});
  } else {
    const tb::group::Launch launch = tb::group::find_launch();
    std::cout << launch.job << ' ' << launch.rank << ' ' << launch.size;
  }
}

int play_peer(const std::vector<std::string>& words) try {
  ::alarm(120);
  if (words.at(0) == "read") print_tensor(words.at(1), words.at(2));
  if (words.at(0) == "launch") print_launch(words);
  if (words.at(0) == "plugins") print_plugins();
  if (words.at(0) == "maps") print_maps_after_host_work();
  return 0;
} catch (const std::exception& error) {
  std::cerr << "peer: " << error.what() << '\n';
  return 1;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "--peer") return play_peer({argv + 2, argv + argc});
  // A death test's child ends without removing its folder, so it uses its parent's.
  std::optional<test::TemporaryFolder> cache;
  if (std::getenv("TENSORBUS_CACHE_DIR") == nullptr) {
    ::setenv("TENSORBUS_CACHE_DIR", cache.emplace().path().c_str(), 1);
    ::setenv("POCL_CACHE_DIR", (cache->path() / "pocl").c_str(), 1);
  }
  // PoCL would compile each kernel again for each size of block.
  ::setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", 0);
  // The library has threads, so a death test must start afresh.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
