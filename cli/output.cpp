#include "output.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <system_error>

namespace tensorbus::cli {
namespace {

struct Character {
  std::uint32_t point = 0;
  /// Zero if the bytes are not UTF-8.
  std::size_t length = 0;
};

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80; }

Character first_character(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {lead, 1};
  const std::size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc0 || lead > 0xf4 || bytes.size() < length) return {};
  std::uint32_t point = lead & (0x7fU >> length);
  for (const char byte : bytes.substr(1, length - 1)) {
    if (!is_continuation(byte)) return {};
    point = point << 6U | (static_cast<unsigned char>(byte) & 0x3fU);
  }
  constexpr std::array<std::uint32_t, 5> smallest{0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = point >= 0xd800 && point <= 0xdfff;
  if (point < smallest.at(length) || point > 0x10ffff || surrogate) return {};
  return {point, length};
}

/// The control characters, the line separators and those that change the direction of text.
bool is_control(std::uint32_t point) {
  return point < 0x20 || (point >= 0x7f && point < 0xa0) || (point >= 0x2028 && point <= 0x202e) ||
         (point >= 0x2066 && point <= 0x2069);
}

std::size_t width_of(const std::string& cell) {
  return cell.size() - static_cast<std::size_t>(std::ranges::count_if(cell, is_continuation));
}

}  // namespace

std::string format_packed(fmt::string_view pattern, fmt::format_args values) {
  return fmt::vformat(pattern, values);
}

std::string printable(std::string_view bytes) {
  std::string result;
  while (!bytes.empty()) {
    const auto [point, length] = first_character(bytes);
    if (length > 0 && !is_control(point)) {
      result += bytes.substr(0, length);
    } else if (length > 1) {
      result += text("\\u{:04x}", point);
    } else {
      result += text("\\x{:02x}", static_cast<unsigned char>(bytes[0]));
    }
    bytes.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

std::string quoted_text(std::string_view bytes) {
  std::string result = "\"";
  for (const char byte : bytes) {
    if (byte == '"' || byte == '\\') result += '\\';
    result += byte;
  }
  return printable(result + '"');
}

bool is_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::size_t length = first_character(bytes).length;
    if (length == 0) return false;
    bytes.remove_prefix(length);
  }
  return true;
}

std::string hexadecimal(std::string_view bytes) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string result;
  for (const char byte : bytes) {
    result += digits[static_cast<unsigned char>(byte) / 16U];
    result += digits[static_cast<unsigned char>(byte) % 16U];
  }
  return result;
}

std::string show_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return text("{} B", bytes);
  auto value = static_cast<double>(bytes) / 1024;
  std::string_view prefixes = "KMGTPE";
  for (; value >= 1024; prefixes.remove_prefix(1)) value /= 1024;
  return text("{:.2f} {}iB", value, prefixes[0]);
}

std::string show_count(std::uint64_t count, std::string_view noun) {
  return text("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string join(const std::vector<std::string>& parts) {
  std::string result;
  for (const std::string& part : parts) result += (&part == parts.data() ? "" : ", ") + part;
  return result;
}

std::string or_dash(std::string cell) { return cell.empty() ? "-" : std::move(cell); }

void print_line(std::string_view line) { std::puts(printable(line).c_str()); }

void print_table(std::vector<Row> rows) {
  std::vector<std::size_t> widths;
  for (Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column) {
      row[column] = printable(row[column]);
      widths[column] = std::max(widths[column], width_of(row[column]));
    }
  }
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      line += row[column];
      line.append(widths[column] - width_of(row[column]) + 2, ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
    print_line(line);
  }
}

void print_error(std::string_view message) {
  std::fflush(stdout);
  std::fprintf(stderr, "tensorbus: %s\n", printable(message).c_str());
}

void flush_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
  }
}

}  // namespace tensorbus::cli
