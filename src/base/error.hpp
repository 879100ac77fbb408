#pragma once

#include <cerrno>
#include <string>
#include <string_view>
#include <tensorbus/error.hpp>
#include <utility>

#include "base/text.hpp"

namespace tensorbus {

template <class Kind, class... Arguments>
[[noreturn]] void fail(fmt::format_string<const Arguments&...> pattern,
                       const Arguments&... arguments) {
  throw Kind(format_packed(pattern, fmt::make_format_args(arguments...)));
}

/// Throws the class that the kind names.
[[noreturn]] void fail_as(ErrorKind kind, const std::string& message);

/// Throws the error that fits errno, as "action: reason".
[[noreturn]] void fail_system(std::string_view action, int code = errno);

/// Runs the body. An error that leaves it is prefixed with `action "object": `.
template <class Body>
decltype(auto) in_context(std::string_view action, std::string_view object, Body&& body) {
  try {
    return std::forward<Body>(body)();
  } catch (const Error& error) {
    fail_as(error.kind(), text("{} {}: {}", action, quote(object), error.what()));
  }
}

}  // namespace tensorbus
