// The subcommands that change something.

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <tensorbus/bus.hpp>

#include "commands.hpp"
#include "output.hpp"
#include "progress_bar.hpp"

namespace tensorbus::cli {
namespace {

std::string show_directory(const Arguments& arguments) {
  return quoted_text(
      (arguments.directory.empty() ? default_directory() : arguments.directory).native());
}

/// A container's first process ignores any signal that it has no handler for. A keeper may end at
/// any point, so the handler has nothing to tidy.
void exit_on_signals() {
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { ::_exit(0); });
}

}  // namespace

void run_load(const Arguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  const Device device(arguments.device);
  std::uint64_t bytes = 0;
  const std::uint64_t version = [&] {
    ProgressBar bar("loading");
    return Bus(arguments.directory)
        .load(arguments.name, arguments.path,
              {.device = device,
               .writable = arguments.writable,
               .metadata = arguments.metadata,
               .step = arguments.step,
               .progress = bar.callback(bytes)});
  }();
  const Duration elapsed = std::chrono::steady_clock::now() - start;
  print_line(text("loaded {} version {}: {} on {} in {:.2f} s", quoted_text(arguments.name),
                  version, show_bytes(bytes), device.name(), elapsed.count()));
}

void run_save(const Arguments& arguments) {
  const Snapshot snapshot = Bus(arguments.directory).open(arguments.name);
  snapshot.save(arguments.path, ProgressBar("saving").callback());
  print_line(text("saved {} version {}: {} to {}", quoted_text(arguments.name), snapshot.version(),
                  show_count(snapshot.size(), "tensor"), quoted_text(arguments.path.native())));
}

void run_remove(const Arguments& arguments) { Bus(arguments.directory).remove(arguments.name); }

void run_serve(const Arguments& arguments) {
  exit_on_signals();
  if (arguments.address) run_listen(arguments);
  serve(arguments.directory, {.on_ready = [&] {
          print_line("serving " + show_directory(arguments));
          flush_output();
        }});
}

void run_stop(const Arguments& arguments) {
  const bool stopped = stop(arguments.directory);
  print_line((stopped ? "stopped the keeper of " : "no keeper is running in ") +
             show_directory(arguments));
}

}  // namespace tensorbus::cli
