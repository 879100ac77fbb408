// The subcommand that reads a channel.

#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <tensorbus/bus.hpp>
#include <tensorbus/error.hpp>
#include <tensorbus/remote.hpp>

#include "commands.hpp"
#include "lines.hpp"
#include "output.hpp"

namespace tensorbus::cli {
namespace {

/// Without this, `tail | head` would keep its index until the next message came.
void end_if_pipe_is_closed() {
  pollfd output{.fd = STDOUT_FILENO};
  if (::poll(&output, 1, 0) > 0 && (output.revents & POLLERR) != 0) ::kill(::getpid(), SIGPIPE);
}

/// Nothing is unwound, so a message that was being printed is left for the next reader.
void exit_on_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGPIPE}) {
    std::signal(number, [](int caught) { ::_exit(128 + caught); });
  }
  set_interrupt_check(end_if_pipe_is_closed);
}

/// An exception would release the message, which would then count as consumed.
template <class Item>
void print_or_exit(const Item& item, bool json) try {
  if (!json && item.dropped() > 0) print_line(text("dropped {}", item.dropped()));
  print_line(json ? json_line(item) : text_line(item));
  flush_output();
} catch (const std::exception& error) {
  print_error(error.what());
  std::_Exit(EXIT_FAILURE);
}

template <class AnyReader>
void follow(const AnyReader& reader, const Arguments& arguments) try {
  for (;;) print_or_exit(reader.receive(arguments.wait.value_or(forever)), arguments.json);
} catch (const Closed&) {
  // No message tells of those that were dropped after the last.
  if (reader.dropped() == 0) return;
  print_error(text("the writer of {} dropped {} in all", quoted_text(arguments.name),
                   show_count(reader.dropped(), "message")));
}

/// The name may not be there yet, so only opening it can tell which kind it is.
std::optional<TokenReader> open_if_steps(const auto& bus, const std::string& name,
                                         const ReaderOptions& options) try {
  return bus.token_reader(name, options);
} catch (const InvalidArgument&) {
  return std::nullopt;
}

void read_from(const auto& bus, const Arguments& arguments) {
  ReaderOptions options{.index = arguments.index};
  if (arguments.wait) options.timeout = *arguments.wait;
  if (const auto steps = open_if_steps(bus, arguments.name, options)) {
    return follow(*steps, arguments);
  }
  follow(bus.reader(arguments.name, options), arguments);
}

}  // namespace

void run_tail(const Arguments& arguments) {
  exit_on_signals();
  if (arguments.address) return read_from(RemoteBus({*arguments.address}), arguments);
  read_from(Bus(arguments.directory), arguments);
}

}  // namespace tensorbus::cli
