#include "keeper/protocol.hpp"

#include "base/error.hpp"

namespace tensorbus::keeper {

void Entry::expect(Type wanted) const {
  if (type == wanted) return;
  const auto word = [](Type which) { return which == Type::channel ? "channel" : "snapshot"; };
  fail<InvalidArgument>("it is a {}, not a {}; use another name, or remove this one", word(type),
                        word(wanted));
}

}  // namespace tensorbus::keeper
