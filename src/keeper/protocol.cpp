#include "keeper/protocol.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/limits.hpp"

namespace tensorbus::keeper {

void Portion::check() const {
  constexpr std::int32_t most_parts = limits::group_ranks;
  if (parts < 1 || parts > most_parts) {
    fail<InvalidArgument>("parts is {}, and must be from 1 to {}", parts, most_parts);
  }
  if (part < 0 || part >= parts) {
    fail<InvalidArgument>("part is {}, and must be from 0 to {} with parts={}", part, parts - 1,
                          parts);
  }
  if (!run.empty()) in_context("run", run, [&] { check_name(run); });
}

void Entry::expect(Type wanted) const {
  if (type == wanted) return;
  const auto word = [](Type which) { return which == Type::channel ? "channel" : "snapshot"; };
  fail<InvalidArgument>("it is a {}, not a {}; use another name, or remove this one", word(type),
                        word(wanted));
}

bool Listed::is_alive(const Entry& entry) const {
  return std::ranges::binary_search(alive, entry.publisher);
}

}  // namespace tensorbus::keeper
