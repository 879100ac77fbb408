// The subcommands that reach other hosts.

#include <unistd.h>

#include <chrono>
#include <tensorbus/remote.hpp>

#include "commands.hpp"
#include "output.hpp"
#include "progress_bar.hpp"

namespace tensorbus::cli {
namespace {

std::vector<std::string> split_at_commas(const std::string& list) {
  std::vector<std::string> words{""};
  for (const char letter : list) {
    if (letter == ',') {
      words.emplace_back();
    } else {
      words.back() += letter;
    }
  }
  return words;
}

void pull_one(const RemoteSnapshot& snapshot, const Bus& bus, const Arguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  const Device device(arguments.device);
  std::uint64_t bytes = 0;
  const std::uint64_t version = [&] {
    ProgressBar bar("pulling");
    return snapshot.pull(
        bus, {.name = arguments.local_name, .device = device, .progress = bar.callback(bytes)});
  }();
  const Duration elapsed = std::chrono::steady_clock::now() - start;
  print_line(text("pulled {} version {} from their version {}: {} on {} in {:.2f} s",
                  quoted_text(arguments.local_name.value_or(arguments.name)), version,
                  snapshot.version(), show_bytes(bytes), device.name(), elapsed.count()));
  flush_output();
}

}  // namespace

void run_listen(const Arguments& arguments) {
  const Bus bus(arguments.directory);
  const Server server(bus, arguments.address.value());
  print_line(text("serving {} on {}", quoted_text(bus.directory().native()), server.address()));
  flush_output();
  while (true) ::pause();
}

void run_pull(const Arguments& arguments) {
  const RemoteBus remote(split_at_commas(arguments.address.value()));
  const Bus bus(arguments.directory);
  RemoteOpenOptions next{
      .timeout = arguments.wait.value_or(arguments.follow ? forever : Duration::zero())};
  do {
    const RemoteSnapshot snapshot = remote.open(arguments.name, next);
    pull_one(snapshot, bus, arguments);
    next.newer_than = snapshot.version();
  } while (arguments.follow);
}

}  // namespace tensorbus::cli
