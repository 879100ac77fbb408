#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tensorbus::cli {

/// fmt::format. Unlike that, it has its body compiled only once.
[[nodiscard]] std::string format_packed(fmt::string_view pattern, fmt::format_args values);

template <class... Values>
[[nodiscard]] std::string text(fmt::format_string<const Values&...> pattern,
                               const Values&... values) {
  return format_packed(pattern, fmt::make_format_args(values...));
}

/// Escapes whatever could command a terminal or reorder a line. All that is printed, JSON aside,
/// passes through it.
[[nodiscard]] std::string printable(std::string_view bytes);
/// Users' text for a sentence.
[[nodiscard]] std::string quoted_text(std::string_view bytes);
[[nodiscard]] bool is_utf8(std::string_view bytes);
[[nodiscard]] std::string hexadecimal(std::string_view bytes);

/// "1.50 GiB"
[[nodiscard]] std::string show_bytes(std::uint64_t bytes);
/// "1 tensor", "2 tensors"
[[nodiscard]] std::string show_count(std::uint64_t count, std::string_view noun);
[[nodiscard]] std::string join(const std::vector<std::string>& parts);
[[nodiscard]] std::string or_dash(std::string cell);

using Row = std::vector<std::string>;

void print_line(std::string_view line);
/// Aligns the columns.
void print_table(std::vector<Row> rows);
void print_error(std::string_view message);
/// Throws if any output was lost, as it is on a full disk.
void flush_output();

}  // namespace tensorbus::cli
