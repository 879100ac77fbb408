#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tensorbus/api.hpp>
#include <tensorbus/group.hpp>
#include <tensorbus/layout.hpp>

namespace tensorbus {

using Layouts = std::map<std::string, Layout, std::less<>>;

struct ReshardOptions {
  /// Of new memory. If absent, that of this rank's source, or the host if it has none.
  std::optional<Device> device{};
  /// Allows given memory to have another of float32, float16 and bfloat16.
  bool cast = false;
  /// Where the tensors are being used. If absent, all work on their devices is waited for.
  std::optional<Stream> stream{};
  Duration timeout = forever;
};

// These are collective: every rank of the group calls them, whether or not it is in a mesh, with
// the same names, global shapes and layouts. They return when all have their data. An error in one
// rank's arguments is thrown on all, before anything is written.

/// Into new, contiguous memory. If the layout and the device are unchanged, it gives the source.
[[nodiscard]] TB_API Sharded reshard(const Group& group, const Sharded& source, const Layout& to,
                                     const ReshardOptions& options = {});
[[nodiscard]] TB_API ShardedTensors reshard(const Group& group, const ShardedTensors& sources,
                                            const Layouts& to, const ReshardOptions& options = {});

/// Into memory that the caller has, which may not overlap a source.
TB_API void reshard(const Group& group, const Sharded& source, const Sharded& to,
                    const ReshardOptions& options = {});
TB_API void reshard(const Group& group, const ShardedTensors& sources, const ShardedTensors& to,
                    const ReshardOptions& options = {});

}  // namespace tensorbus
