// What the bindings of local and of remote snapshots share.
#pragma once

#include <nanobind/stl/variant.h>

#include <cstdint>
#include <tensorbus/snapshot.hpp>
#include <tensorbus/wait.hpp>

#include "bindings.hpp"

namespace tensorbus::python {

using Seconds = std::optional<double>;
using State = std::map<std::string, std::variant<Tensor, Sharded>>;
using ProgressCallback =
    nanobind::typed<nanobind::callable, nanobind::object(std::uint64_t, std::uint64_t)>;

inline Duration to_duration(Seconds seconds) { return seconds ? Duration(*seconds) : forever; }

/// The result borrows the callback, so it can be copied and destroyed without the GIL.
inline Progress to_progress(const std::optional<ProgressCallback>& callback) {
  if (!callback) {
    return {};
  }
  return [borrowed = nanobind::handle(*callback)](std::uint64_t done, std::uint64_t total) {
    const nanobind::gil_scoped_acquire gil;
    borrowed(done, total);
  };
}

inline ShardedTensors as_sharded(const State& state) {
  ShardedTensors tensors;
  for (const auto& [name, value] : state) {
    const Tensor* plain = std::get_if<Tensor>(&value);
    tensors.emplace_hint(
        tensors.end(), name,
        plain == nullptr
            ? std::get<Sharded>(value)
            : Sharded{*plain, {plain->shape().begin(), plain->shape().end()}, Layout::whole()});
  }
  return tensors;
}

template <class AnySnapshot>
void read_into(const AnySnapshot& snapshot, const std::variant<Destinations, State>& destinations,
               bool cast, const std::optional<Stream>& stream) {
  const CopyOptions options{.cast = cast, .stream = stream};
  if (const auto* known = std::get_if<Destinations>(&destinations)) {
    return snapshot.read_into(*known, options);
  }
  snapshot.read_into(as_sharded(std::get<State>(destinations)), options);
}

}  // namespace tensorbus::python
