#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace tensorbus::formats {

using Json = nlohmann::json;

/// Parses JSON from a file that may be broken. Throws Corrupt for bad syntax, for deep nesting, and
/// for a repeated key, of which an ordinary parser would silently keep one.
[[nodiscard]] Json parse_json(std::string_view document);

/// Turns UTF-16, which Windows shells write, into UTF-8. Anything else is left as it is.
[[nodiscard]] std::string to_utf8(std::string bytes);

}  // namespace tensorbus::formats
