#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <tensorbus/api.hpp>

namespace tensorbus {

/// The values cross the keeper's socket, so they never change.
enum class ErrorKind : std::uint8_t {
  other = 0,
  not_found = 1,
  already_exists = 2,
  timeout = 3,
  closed = 4,
  peer_died = 5,
  invalid_argument = 6,
  unsupported = 7,
  out_of_memory = 8,
  permission_denied = 9,
  corrupt = 10,
  device_error = 11,
};

/// The base of every error. Its text gives the operation, the object, the values and the remedy.
class TB_API Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, ErrorKind kind = ErrorKind::other)
      : std::runtime_error(message), kind_(kind) {}

  [[nodiscard]] ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

template <ErrorKind Kind>
class TB_API ErrorOf : public Error {
 public:
  explicit ErrorOf(const std::string& message) : Error(message, Kind) {}
};

using NotFound = ErrorOf<ErrorKind::not_found>;
using AlreadyExists = ErrorOf<ErrorKind::already_exists>;
using Timeout = ErrorOf<ErrorKind::timeout>;
using Closed = ErrorOf<ErrorKind::closed>;
using PeerDied = ErrorOf<ErrorKind::peer_died>;
using InvalidArgument = ErrorOf<ErrorKind::invalid_argument>;
using Unsupported = ErrorOf<ErrorKind::unsupported>;
using OutOfMemory = ErrorOf<ErrorKind::out_of_memory>;
using PermissionDenied = ErrorOf<ErrorKind::permission_denied>;
using Corrupt = ErrorOf<ErrorKind::corrupt>;
using DeviceError = ErrorOf<ErrorKind::device_error>;

}  // namespace tensorbus
