#include "base/error.hpp"

#include <system_error>

namespace tensorbus {

void fail_as(ErrorKind kind, const std::string& message) {
  switch (kind) {
    case ErrorKind::not_found: throw NotFound(message);
    case ErrorKind::already_exists: throw AlreadyExists(message);
    case ErrorKind::timeout: throw Timeout(message);
    case ErrorKind::closed: throw Closed(message);
    case ErrorKind::peer_died: throw PeerDied(message);
    case ErrorKind::invalid_argument: throw InvalidArgument(message);
    case ErrorKind::unsupported: throw Unsupported(message);
    case ErrorKind::out_of_memory: throw OutOfMemory(message);
    case ErrorKind::permission_denied: throw PermissionDenied(message);
    case ErrorKind::corrupt: throw Corrupt(message);
    case ErrorKind::device_error: throw DeviceError(message);
    case ErrorKind::other: break;
  }
  throw Error(message);
}

void fail_system(std::string_view action, int code) {
  const std::string message = text("{}: {}", action, std::generic_category().message(code));
  switch (code) {
    case ENOENT: throw NotFound(message);
    case EEXIST: throw AlreadyExists(message);
    case EACCES:
    case EPERM:
    case EROFS: throw PermissionDenied(message);
    case ENOMEM: throw OutOfMemory(message);
    case EMFILE:
    case ETOOMANYREFS: throw OutOfMemory(message + "; raise the limit with ulimit -n");
    case ENOTDIR:
    case EISDIR:
    case ENAMETOOLONG: throw InvalidArgument(message);
    default: throw Error(message);
  }
}

}  // namespace tensorbus
