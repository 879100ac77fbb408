// Inside a plugin a failure is an exception. At the ABI it becomes a status and a message.
#pragma once

#include <tensorbus/plugin.h>

#include <array>
#include <cstdio>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace tensorbus::plugin {

class Failure : public std::runtime_error {
 public:
  Failure(tb_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  [[nodiscard]] tb_status status() const noexcept { return status_; }

 private:
  tb_status status_;
};

// An array has no destructor, so it still serves a call made while its thread is exiting.
inline thread_local std::array<char, 2048> last_message{};

inline const char* last_error() noexcept { return last_message.data(); }

inline tb_status report(tb_status status, const char* message) noexcept {
  static_cast<void>(std::snprintf(last_message.data(), last_message.size(), "%s", message));
  return status;
}

/// Runs a body that returns a status or nothing.
template <class Body>
tb_status guarded(const Body& body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return TB_OK;
    } else {
      return body();
    }
  } catch (const Failure& failure) {
    return report(failure.status(), failure.what());
  } catch (const std::bad_alloc&) {
    return report(TB_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return report(TB_DEVICE_ERROR, error.what());
  }
}

/// A table entry made from a function that throws. The entry's type gives the arguments.
template <auto Function, class... Arguments>
tb_status entry(Arguments... arguments) noexcept {
  return guarded([&] { return Function(arguments...); });
}

inline void write(const tb_sink* sink, std::string_view bytes) {
  if (sink != nullptr && !bytes.empty()) sink->write(sink->context, bytes.data(), bytes.size());
}

}  // namespace tensorbus::plugin
