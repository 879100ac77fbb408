#pragma once

#include <memory>
#include <vector>

#include "os/fork.hpp"
#include "snapshot/gather.hpp"
#include "snapshot/targets.hpp"

namespace tensorbus {

/// A destination that has memory, and the tensor that it gets.
struct Pairing {
  Pairing(const Target& destination, const Region& memory, const IndexedTensor& tensor);

  const Target* target;
  const Region* local;
  const IndexedTensor* source;
  /// Identities, because two mappings of the same memory overlap at different addresses.
  std::uint64_t begin;
  std::uint64_t end;
};

/// Throws for a destination that does not fit or overlaps another. Of tied ones it keeps one.
[[nodiscard]] std::vector<Pairing> pair_up(const TargetList& targets, const Index& index, bool cast,
                                           const Locate& locate);

/// The copies that fill some destinations from any version that is laid out in one way.
class ReadPlan : Immovable {
 public:
  /// All that they depend on.
  struct Question {
    std::shared_ptr<const Index> index;
    /// Of each segment.
    std::vector<Backend*> devices;
    std::shared_ptr<const TargetList> targets;
    bool cast = false;
  };

  /// Throws, naming the tensor and the rank, unless every destination can be filled.
  ReadPlan(Question question, Locate locate);

  /// False in a forked child, which has none of its device memory. It ignores the destinations.
  [[nodiscard]] bool suits_source(const Question& question) const;
  [[nodiscard]] bool answers(const Question& question) const {
    return suits_source(question) && *question.targets == *question_.targets;
  }
  [[nodiscard]] const std::vector<const TensorRecord*>& records() const noexcept { return read_; }
  void run(std::span<std::byte* const> bases, const std::optional<Stream>& stream) {
    program_.run(bases, {.stream = stream});
  }

 private:
  Question question_;
  os::Birthplace birthplace_;
  CopyProgram program_;
  std::vector<const TensorRecord*> read_;
};

}  // namespace tensorbus
