#pragma once

#include <string>
#include <tensorbus/tokens.hpp>

/// What tail prints for each step or message.
namespace tensorbus::cli {

[[nodiscard]] std::string text_line(const Step& step);
[[nodiscard]] std::string json_line(const Step& step);

[[nodiscard]] std::string text_line(const Message& message);
[[nodiscard]] std::string json_line(const Message& message);

}  // namespace tensorbus::cli
