#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace tensorbus {

[[nodiscard]] std::string format_packed(fmt::string_view pattern, fmt::format_args arguments);

/// fmt::format, with its body compiled once.
template <class... Arguments>
[[nodiscard]] std::string text(fmt::format_string<const Arguments&...> pattern,
                               const Arguments&... arguments) {
  return format_packed(pattern, fmt::make_format_args(arguments...));
}

[[nodiscard]] bool is_utf8(std::string_view bytes) noexcept;

/// Users' text for a message: in quotes, with control characters and stray bytes escaped.
[[nodiscard]] std::string quote(std::string_view bytes);
[[nodiscard]] std::string quote_path(const std::filesystem::path& path);

/// "1.50 GiB"
[[nodiscard]] std::string show_bytes(std::uint64_t bytes);
/// "[2, 3]"
[[nodiscard]] std::string show_list(std::span<const std::int64_t> values);

}  // namespace tensorbus
