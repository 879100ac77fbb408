// A collective call, with what it must give, and the ways to lay out its tensors.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "plain_reduction.hpp"

namespace test {

/// Absent on the host.
using On = std::optional<tb::Stream>;

struct Trial {
  /// One rank's part. All lengths and offsets are in bytes.
  struct Part {
    ByteSpan source{};
    std::size_t destination_bytes = 0;
    /// What the destination starts with afterwards. The rest of it stays as it was.
    std::vector<ByteSpan> result{};
    /// Where the two lie within one run of memory, when the call is made in place.
    std::size_t source_at = 0;
    std::size_t destination_at = 0;
  };
  enum class InPlace : std::uint8_t { never, allowed, always };

  std::string description{};
  tb::DType dtype{};
  InPlace in_place = InPlace::allowed;
  std::vector<Part> parts{};
  std::function<void(const tb::Group&, const tb::Tensor& destination, const tb::Tensor& source,
                     const On&)>
      call{};
  /// Holds results that are not pieces of the sources.
  std::shared_ptr<const Bytes> computed{};
};

/// The last of each is drawn by each rank for itself.
enum class Place : std::uint8_t { heap, second_heap, registered, ordinary, any };
enum class Overlap : std::uint8_t { apart, in_place, any };

struct Arrangement {
  const char* name;
  Place source;
  Place destination;
  /// In place, both lie where the source does.
  Overlap overlap;
};

inline constexpr std::array arrangements{
    Arrangement{"symmetric", Place::heap, Place::heap, Overlap::apart},
    Arrangement{"ordinary", Place::ordinary, Place::ordinary, Overlap::apart},
    Arrangement{"symmetric source", Place::heap, Place::ordinary, Overlap::apart},
    Arrangement{"symmetric in place", Place::heap, Place::heap, Overlap::in_place},
    Arrangement{"ordinary in place", Place::ordinary, Place::ordinary, Overlap::in_place},
    Arrangement{"symmetric destination", Place::ordinary, Place::heap, Overlap::apart},
    Arrangement{"two regions", Place::registered, Place::second_heap, Overlap::apart},
    Arrangement{"some in place", Place::registered, Place::registered, Overlap::any},
    Arrangement{"all different", Place::any, Place::any, Overlap::any},
};

struct Run {
  Trial trial;
  Arrangement arrangement;
};

/// Makes the calls on a new group, with nothing else between them. Every rank's tensors lie at
/// offsets of its own, between guard bytes, and all of that is compared after each call. On an
/// accelerator each rank has a stream of its own.
void expect_results(int ranks, const std::vector<Run>& runs, tb::Device device = {});

}  // namespace test
