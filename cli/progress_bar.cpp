#include "progress_bar.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "output.hpp"

namespace tensorbus::cli {
namespace {

constexpr std::size_t cells = 30;
constexpr std::chrono::milliseconds redraw_interval{50};

bool has_terminal() {
  const char* kind = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

std::size_t terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::~ProgressBar() {
  if (drawn_at_) std::fputs("\r\x1b[K", stderr);
}

Progress ProgressBar::callback() {
  if (!has_terminal()) return {};
  return [this](std::uint64_t done, std::uint64_t total) { draw(done, total); };
}

Progress ProgressBar::callback(std::uint64_t& bytes) {
  return [&bytes, drawing = callback()](std::uint64_t done, std::uint64_t total) {
    bytes = total;
    if (drawing) drawing(done, total);
  };
}

void ProgressBar::draw(std::uint64_t done, std::uint64_t total) {
  const auto now = std::chrono::steady_clock::now();
  if (done < total && drawn_at_ && now - *drawn_at_ < redraw_interval) return;
  drawn_at_ = now;

  const double share = done < total ? static_cast<double>(done) / static_cast<double>(total) : 1;
  std::string bar(static_cast<std::size_t>(share * cells), '#');
  bar.resize(cells, '.');
  const std::string line = text("{} {:3}% [{}] {} of {}", verb_, static_cast<int>(share * 100), bar,
                                show_bytes(done), show_bytes(total));
  // A line that wrapped could not be redrawn.
  std::fprintf(stderr, "\r%s\x1b[K", line.substr(0, terminal_columns() - 1).c_str());
}

}  // namespace tensorbus::cli
