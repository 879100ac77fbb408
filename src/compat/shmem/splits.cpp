// The routines that make, describe and destroy teams and contexts. The standard lets most of them
// take an invalid handle, and return a failure.
#include "base/error.hpp"
#include "compat/shmem/define.hpp"
#include "compat/shmem/environment.hpp"
#include "compat/shmem/job.hpp"

namespace tensorbus::shmem {
namespace {

constexpr int failed = -1;

/// What the body returns for the team.
template <class Body>
int with_team(const char* routine, shmem_team_t handle, Body body) {
  return guard(routine, [&]() -> int {
    Teams& teams = Job::get().teams();
    return handle == SHMEM_TEAM_INVALID ? failed : body(teams.find(handle));
  });
}

/// A refusal reaches every PE, and leaves the parent in order.
template <class Body>
int split(const char* routine, shmem_team_t parent, Body body) {
  return with_team(routine, parent, [&](const Team& team) {
    try {
      body(team.group);
      return 0;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid_argument && error.kind() != ErrorKind::out_of_memory)
        throw;
      debug(Job::get().world().rank(), text("{}: {}", routine, error.what()));
      return failed;
    }
  });
}

shmem_team_t adopt(const Group& group, const shmem_team_config_t* config, long mask) {
  const bool is_given = config != nullptr && (mask & SHMEM_TEAM_NUM_CONTEXTS) != 0;
  return Job::get().teams().add(group, is_given ? *config : shmem_team_config_t{});
}

int create_context(const char* routine, shmem_team_t handle, shmem_ctx_t* context) {
  required(routine, context) = SHMEM_CTX_INVALID;
  return with_team(routine, handle, [&](const Team&) {
    *context = Job::get().teams().new_context(handle);
    return 0;
  });
}

}  // namespace

TB_SHMEM_DEFINE(int, shmem_team_my_pe, (shmem_team_t team)) {
  return with_team(TB_SHMEM_THIS, team, [](const Team& found) { return found.group.rank(); });
}

TB_SHMEM_DEFINE(int, shmem_team_n_pes, (shmem_team_t team)) {
  return with_team(TB_SHMEM_THIS, team, [](const Team& found) { return found.group.size(); });
}

TB_SHMEM_DEFINE(int, shmem_team_get_config,
                (shmem_team_t team, long config_mask, shmem_team_config_t* config)) {
  return with_team(TB_SHMEM_THIS, team, [&, routine = TB_SHMEM_THIS](const Team& found) {
    if ((config_mask & SHMEM_TEAM_NUM_CONTEXTS) != 0) required(routine, config) = found.config;
    return 0;
  });
}

TB_SHMEM_DEFINE(int, shmem_team_translate_pe,
                (shmem_team_t src_team, int src_pe, shmem_team_t dest_team)) {
  return with_team(TB_SHMEM_THIS, src_team, [&](const Team& from) {
    if (dest_team == SHMEM_TEAM_INVALID || src_pe < 0 || src_pe >= from.group.size()) return failed;
    return from.group.translate(src_pe, Job::get().teams().find(dest_team).group).value_or(failed);
  });
}

TB_SHMEM_DEFINE(int, shmem_team_split_strided,
                (shmem_team_t parent_team, int pe_start, int pe_stride, int pe_size,
                 const shmem_team_config_t* config, long config_mask, shmem_team_t* new_team)) {
  required(TB_SHMEM_THIS, new_team) = SHMEM_TEAM_INVALID;
  return split(TB_SHMEM_THIS, parent_team, [&](const Group& parent) {
    const std::optional<Group> made = parent.split_strided(pe_start, pe_stride, pe_size);
    if (made) *new_team = adopt(*made, config, config_mask);
  });
}

TB_SHMEM_DEFINE(int, shmem_team_split_2d,
                (shmem_team_t parent_team, int xrange, const shmem_team_config_t* xaxis_config,
                 long xaxis_mask, shmem_team_t* xaxis_team, const shmem_team_config_t* yaxis_config,
                 long yaxis_mask, shmem_team_t* yaxis_team)) {
  required(TB_SHMEM_THIS, xaxis_team) = required(TB_SHMEM_THIS, yaxis_team) = SHMEM_TEAM_INVALID;
  return split(TB_SHMEM_THIS, parent_team, [&](const Group& parent) {
    const auto [row, column] = parent.split_2d(xrange);
    *xaxis_team = adopt(row, xaxis_config, xaxis_mask);
    *yaxis_team = adopt(column, yaxis_config, yaxis_mask);
  });
}

TB_SHMEM_DEFINE(void, shmem_team_destroy, (shmem_team_t team)) {
  with_team(TB_SHMEM_THIS, team, [&](const Team&) {
    Job::get().teams().remove(team);
    return 0;
  });
}

TB_SHMEM_DEFINE(int, shmem_ctx_create, (long, shmem_ctx_t* ctx)) {
  return create_context(TB_SHMEM_THIS, SHMEM_TEAM_WORLD, ctx);
}

TB_SHMEM_DEFINE(int, shmem_team_create_ctx, (shmem_team_t team, long, shmem_ctx_t* ctx)) {
  return create_context(TB_SHMEM_THIS, team, ctx);
}

TB_SHMEM_DEFINE(int, shmem_ctx_get_team, (shmem_ctx_t ctx, shmem_team_t* team)) {
  required(TB_SHMEM_THIS, team) = SHMEM_TEAM_INVALID;
  if (ctx == SHMEM_CTX_INVALID) return failed;
  *team = guard(TB_SHMEM_THIS, [&] { return Job::get().teams().find(ctx).handle; });
  return 0;
}

}  // namespace tensorbus::shmem
