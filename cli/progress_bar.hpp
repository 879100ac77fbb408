#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <tensorbus/snapshot.hpp>

namespace tensorbus::cli {

/// One line on standard error, drawn only if that is a terminal, and wiped at the end.
class ProgressBar {
 public:
  explicit ProgressBar(std::string verb) : verb_(std::move(verb)) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  /// Valid for as long as the bar is.
  [[nodiscard]] Progress callback();
  /// The same, and it notes the total there, whether it draws or not.
  [[nodiscard]] Progress callback(std::uint64_t& bytes);

 private:
  void draw(std::uint64_t done, std::uint64_t total);

  std::string verb_;
  std::optional<std::chrono::steady_clock::time_point> drawn_at_;
};

}  // namespace tensorbus::cli
