// Shapes and layouts as the command line gives them. Each function throws for bad text.
#pragma once

#include <string_view>
#include <tensorbus/layout.hpp>

namespace tensorbus::cli {

/// "4096x1024"
[[nodiscard]] Shape parse_shape(std::string_view words);

/// "2x2:Shard(0),Replicate()", where the mesh may also be "2x2+4" or "[[4,5],[6,7]]". Or each
/// rank's boxes, and the dimension that joins them: "{0: [([0,0], [2,4])]}:0".
[[nodiscard]] Layout parse_layout(std::string_view words);

}  // namespace tensorbus::cli
