// The collectives, on teams and on active sets. An error ends the job.
#pragma once

#include <tensorbus/dtype.hpp>
#include <tensorbus/reduce_op.hpp>
#include <variant>

#include "compat/shmem/access.hpp"
#include "compat/shmem/active_sets.hpp"

namespace tensorbus::shmem {

using Members = std::variant<shmem_team_t, ActiveSet>;

struct Collective {
  const char* routine;
  Members members;
  void* destination;
  const void* source;
  Elements elements;
};

void broadcast(const Collective& call, int root);
/// The PEs' counts may differ.
void collect(const Collective& call);
void collect_evenly(const Collective& call);
void all_to_all(const Collective& call, Steps steps);

void reduce(const Collective& call, DType dtype, ReduceOp op);
/// Folds that many elements of the second array into the first.
using Fold = void (*)(void* results, const void* operands, std::size_t count, ReduceOp op) noexcept;
/// For the types on which groups have no arithmetic.
void reduce(const Collective& call, Fold fold, ReduceOp op);

}  // namespace tensorbus::shmem
