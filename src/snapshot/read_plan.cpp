#include "snapshot/read_plan.hpp"

#include <algorithm>
#include <array>

#include "memory/segment.hpp"
#include "tensor/copy.hpp"
#include "tensor/overlap.hpp"

namespace tensorbus {
namespace {

bool share_a_byte(const Region& first, const Region& second) {
  const auto storage = std::make_shared<Storage>(Storage{first.start.backend});
  const View one{storage, Bases().resolve(first.start), first.geometry};
  const View other{storage, Bases().resolve(second.start), second.geometry};
  return find_overlap(std::array{UsedView{&one, true}, UsedView{&other, true}}).has_value();
}

const IndexedTensor& source_of(const Target& target, const Index& index, bool cast) {
  const auto found = index.tensors().find(target.name);
  if (found == index.tensors().end()) fail<NotFound>("the snapshot has no tensor of that name");
  const IndexedTensor& source = found->second;
  if (!source.conflict.empty()) throw InvalidArgument(source.conflict);
  if (target.global_shape != source.shape) {
    fail<InvalidArgument>("the destination's {}shape is {} and the source's is {}",
                          target.is_plain() ? "" : "global ", show_list(target.global_shape),
                          show_list(source.shape));
  }
  if (target.local) check_cast(target.local->geometry.dtype, source.dtype, cast);
  return source;
}

/// Whether two destinations are one, and so are their sources, as with tied weights.
bool are_tied(const Pairing& first, const Pairing& second, const Locate& locate) {
  Target renamed = *second.target;
  renamed.name = first.target->name;
  const auto same_shard = [&](const TensorRecord* one, const TensorRecord* other) {
    return one->rank() == other->rank() && same_region(locate(*one), locate(*other));
  };
  return renamed == *first.target && first.source->layout == second.source->layout &&
         std::ranges::equal(first.source->records, second.source->records, same_shard);
}

/// Whether plain destinations lie to each other as their sources do, and so get the same bytes.
bool are_mirrored(const Pairing& first, const Pairing& second, const Locate& locate) {
  const auto shift_of = [&](const Pairing& pairing) {
    const Location from = locate(*pairing.source->records.front()).start;
    return std::tuple(from.backend, from.base, pairing.local->start.offset - from.offset);
  };
  const auto is_as_it_lies = [&](const Pairing& pairing) {
    return pairing.target->is_plain() && !pairing.source->layout &&
           pairing.local->geometry == locate(*pairing.source->records.front()).geometry;
  };
  return is_as_it_lies(first) && is_as_it_lies(second) && shift_of(first) == shift_of(second);
}

/// False if the later needs no copy of its own.
bool check_apart(const Pairing& earlier, const Pairing& later, const Locate& locate) {
  if (!share_a_byte(*earlier.local, *later.local)) return true;
  if (are_tied(earlier, later, locate)) return false;
  if (are_mirrored(earlier, later, locate)) return true;
  fail<InvalidArgument>(
      "the destinations {} and {} overlap, and their sources are not tied; pass only one of them",
      earlier.target->describe(), later.target->describe());
}

/// Throws for destinations that overlap, and keeps one of those that are tied.
std::vector<Pairing> distinct(std::vector<Pairing> pairings, const Locate& locate) {
  std::ranges::stable_sort(pairings, {}, [](const Pairing& pairing) {
    return std::pair(pairing.local->start.backend, pairing.begin);
  });
  std::vector<Pairing> kept;
  std::vector<const Pairing*> reaching;
  for (const Pairing& pairing : pairings) {
    std::erase_if(reaching, [&](const Pairing* earlier) {
      return earlier->local->start.backend != pairing.local->start.backend ||
             earlier->end <= pairing.begin;
    });
    const auto is_apart = [&](const Pairing* earlier) {
      return check_apart(*earlier, pairing, locate);
    };
    if (!std::ranges::all_of(reaching, is_apart)) continue;
    kept.push_back(pairing);
    reaching.push_back(&pairing);
  }
  return kept;
}

}  // namespace

Pairing::Pairing(const Target& destination, const Region& memory, const IndexedTensor& tensor)
    : target(&destination),
      local(&memory),
      source(&tensor),
      begin(identity_of(Bases().resolve(memory.start) + memory.geometry.extent().begin)),
      end(begin + static_cast<std::uint64_t>(memory.geometry.extent().end -
                                             memory.geometry.extent().begin)) {}

std::vector<Pairing> pair_up(const TargetList& targets, const Index& index, bool cast,
                             const Locate& locate) {
  std::vector<Pairing> pairings;
  for (const Target& target : targets) {
    target.in_context([&] {
      const IndexedTensor& source = source_of(target, index, cast);
      if (target.local) pairings.emplace_back(target, *target.local, source);
    });
  }
  return distinct(std::move(pairings), locate);
}

ReadPlan::ReadPlan(Question question, Locate locate) : question_(std::move(question)) {
  const auto pairings = pair_up(*question_.targets, *question_.index, question_.cast, locate);
  Gatherer gatherer(std::move(locate));
  for (const Pairing& pairing : pairings) {
    const Target& target = *pairing.target;
    target.in_context([&] {
      const CompactPlan& plan =
          gatherer.plan(*pairing.source, target.layout, target.rank, pairing.local->start.backend);
      gatherer.add(*pairing.source, plan, *pairing.local, program_);
    });
  }
  read_ = gatherer.records();
}

bool ReadPlan::suits_source(const Question& question) const {
  return question.index == question_.index && question.cast == question_.cast &&
         question.devices == question_.devices && birthplace_.is_this_process();
}

}  // namespace tensorbus
