#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tensorbus {

/// An environment variable. An empty one counts as unset.
[[nodiscard]] std::optional<std::string> setting(const char* name);

/// Throws unless the variable is unset or a whole number above zero.
[[nodiscard]] std::optional<std::int64_t> count_setting(const char* name);

/// Writes a line to standard error if $TENSORBUS_LOG is set. Slow fallbacks announce themselves so.
void log(std::string_view line) noexcept;
/// The same if it is 2 or more, for what happens in the ordinary course of things.
void log_event(std::string_view line) noexcept;

}  // namespace tensorbus
