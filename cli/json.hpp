#pragma once

#include <cstdio>
#include <nlohmann/json.hpp>
#include <string>

namespace tensorbus::cli {

using Json = nlohmann::json;

/// ASCII only, so that it is as safe on a terminal as the tables are.
[[nodiscard]] inline std::string to_text(const Json& document) {
  return document.dump(2, ' ', true, Json::error_handler_t::replace);
}

[[nodiscard]] inline std::string to_line(const Json& document) {
  return document.dump(-1, ' ', true, Json::error_handler_t::replace);
}

inline void print_json(const Json& document) { std::puts(to_text(document).c_str()); }

}  // namespace tensorbus::cli
