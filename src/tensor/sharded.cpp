#include <algorithm>
#include <tensorbus/layout.hpp>

#include "base/error.hpp"

namespace tensorbus {

void Sharded::check() const {
  if (rank < 0) fail<InvalidArgument>("rank {} is negative", rank);
  const std::optional<Shape> expected = layout.local_shape(global_shape, rank);
  if (!expected && local) {
    fail<InvalidArgument>("rank {} has a local tensor, but is outside the mesh of {}; pass none",
                          rank, layout.describe());
  }
  if (expected && !(local && std::ranges::equal(*expected, local->shape()))) {
    fail<InvalidArgument>(
        "rank {} has {}, but {} gives it {} of the global shape {}", rank,
        local ? "a local tensor of shape " + show_list(local->shape()) : "no local tensor",
        layout.describe(), show_list(*expected), show_list(global_shape));
  }
}

}  // namespace tensorbus
