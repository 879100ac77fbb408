#include "base/text.hpp"

#include <array>
#include <bit>

namespace tensorbus {
namespace {

/// The length of the well-formed UTF-8 character that starts the bytes, or 0.
std::size_t character_length(std::string_view bytes) noexcept {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return 1;
  const std::size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc0 || lead > 0xf4 || bytes.size() < length) return 0;
  std::uint32_t point = lead & (0x7fU >> length);
  for (const char byte : bytes.substr(1, length - 1)) {
    if ((static_cast<unsigned char>(byte) & 0xc0U) != 0x80) return 0;
    point = point << 6U | (static_cast<unsigned char>(byte) & 0x3fU);
  }
  constexpr std::array<std::uint32_t, 5> smallest{0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = point >= 0xd800 && point <= 0xdfff;
  return point < smallest.at(length) || point > 0x10ffff || surrogate ? 0 : length;
}

}  // namespace

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

bool is_utf8(std::string_view bytes) noexcept {
  while (!bytes.empty()) {
    const std::size_t length = character_length(bytes);
    if (length == 0) return false;
    bytes.remove_prefix(length);
  }
  return true;
}

std::string quote(std::string_view bytes) {
  constexpr std::size_t longest = 300;
  std::string result = "\"";
  while (!bytes.empty() && result.size() < longest) {
    const std::size_t length = character_length(bytes);
    const auto lead = static_cast<unsigned char>(bytes[0]);
    const bool c1_control =
        length == 2 && lead == 0xc2 && static_cast<unsigned char>(bytes[1]) < 0xa0;
    if (length == 0 || lead < 0x20 || lead == 0x7f || c1_control) {
      result += text("\\x{:02x}", lead);
      bytes.remove_prefix(1);
      continue;
    }
    if (lead == '"' || lead == '\\') result += '\\';
    result += bytes.substr(0, length);
    bytes.remove_prefix(length);
  }
  return result + (bytes.empty() ? "\"" : "\"...");
}

std::string quote_path(const std::filesystem::path& path) { return quote(path.native()); }

std::string show_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return text("{} B", bytes);
  const auto power = static_cast<std::size_t>(std::bit_width(bytes) - 1) / 10;
  const auto unit = static_cast<double>(std::uint64_t{1} << (10 * power));
  return text("{:.2f} {}iB", static_cast<double>(bytes) / unit, "KMGTPE"[power - 1]);
}

std::string show_list(std::span<const std::int64_t> values) {
  std::string result;
  for (const std::int64_t value : values) result += text("{}{}", result.empty() ? "" : ", ", value);
  return "[" + result + "]";
}

}  // namespace tensorbus
