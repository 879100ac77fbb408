#pragma once

#include <memory>
#include <optional>

#include "keeper/client.hpp"
#include "remote/conveyor.hpp"
#include "snapshot/opened.hpp"

namespace tensorbus::remote {

/// The server's side of one connection. It trusts nothing in a request.
class Session : Immovable {
 public:
  Session(os::Descriptor socket, keeper::Client& keeper, std::shared_ptr<ReadCache> cache);

  /// Throws PeerDied once the client has gone, and else whatever made it give up on the client.
  void run();

 private:
  /// Nothing for a request with no reply.
  [[nodiscard]] std::optional<keeper::Frame> answer(const keeper::Frame& request);
  [[nodiscard]] Offer open(const Open& request);
  [[nodiscard]] Accepted accept(const Accept& request);
  [[nodiscard]] Verified verify(Verify request) const;
  [[nodiscard]] Fetched fetch(const Fetch& request);
  [[noreturn]] void relay(const Attach& request);
  [[nodiscard]] Transfer piece_of(const Extract& extract) const;
  [[nodiscard]] const detail::Opened& opened() const;

  keeper::Client& keeper_;
  std::shared_ptr<ReadCache> cache_;
  /// Its descriptors pin the version that is on offer.
  std::optional<keeper::Client::Found> offered_;
  std::shared_ptr<const detail::Opened> opened_;
  Wire wire_;
};

}  // namespace tensorbus::remote
