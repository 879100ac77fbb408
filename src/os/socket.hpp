// Unix stream sockets that never block.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <deque>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

#include "base/deadline.hpp"
#include "os/descriptor.hpp"

namespace tensorbus::os {

/// Linux carries at most this many in one message.
inline constexpr std::size_t descriptors_per_send = 253;

/// What PeerDied says of a TCP connection that was not closed, but is no longer answered.
inline constexpr std::string_view link_is_cut = "the link is cut";

[[nodiscard]] Descriptor listen_at(const std::filesystem::path& path);
/// Closed if nobody is waiting.
[[nodiscard]] Descriptor accept_from(int listener);
/// Closed if nobody listens there, or the listener's queue is full.
[[nodiscard]] Descriptor connect_to(const std::filesystem::path& path);

[[nodiscard]] uid_t peer_user(int socket);

/// The bytes taken, which is 0 if the socket is full; the descriptors go with the first of them.
/// Throws PeerDied if the other end has closed.
[[nodiscard]] std::size_t send_some(int socket, std::string_view bytes,
                                    std::span<const SharedDescriptor> descriptors);

/// The bytes read, which is 0 if none are waiting. A descriptor that this process had no room for
/// is queued as null. Throws PeerDied at the end of the stream.
[[nodiscard]] std::size_t receive_some(int socket, std::span<char> buffer,
                                       std::deque<SharedDescriptor>& descriptors);

/// Waits for poll()'s events, yielding to Ctrl-C. False if the deadline passes first.
[[nodiscard]] bool wait_for(int descriptor, short events, Deadline deadline);

struct Pipe {
  Descriptor read;
  Descriptor write;
};

[[nodiscard]] Pipe create_pipe();
/// A pipe that carries descriptors.
[[nodiscard]] Pipe create_socket_pair();

}  // namespace tensorbus::os
