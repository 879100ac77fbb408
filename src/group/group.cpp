// Group's queries, its barrier, and its endings.
#include "group/join.hpp"
#include "group/queued_call.hpp"

namespace tensorbus {

using namespace group;

namespace {

void queue_barrier(Call& call, const Stream& stream) {
  call.aim(Backend::of(stream.device()), stream);
  for (const Mark& mark : call.team().world().attachment()->marks())
    mark->make_wait(stream.handle());
  call.agree();
  QueuedCall queued(call);
  queued.barrier();
  queued.finish();
}

}  // namespace

int Group::rank() const noexcept { return team_->rank(); }
int Group::size() const noexcept { return team_->size(); }
const std::string& Group::name() const noexcept { return team_->world().name(); }

bool Group::is_local(int rank) const {
  team_->act("is_local", [&] { team_->check_rank(rank); });
  return team_->is_local(rank);
}

UniqueId Group::unique_id() const {
  return make_id(team_->spans_hosts() ? team_->world().spread().address : "");
}

Context Group::context() const {
  team_->act("context", [&] { team_->check(); });
  return Context(team_);
}

void Group::barrier(const CallOptions& options) const {
  run_collective(*team_, Operation::barrier, options.timeout, [&](Call& call) {
    if (options.stream && !options.stream->device().is_host()) {
      if (!team_->spans_hosts()) return queue_barrier(call, *options.stream);
      wait_on_host(*options.stream, options.timeout);
    }
    if (team_->world().attachment() != nullptr) team_->finish_queued(options.timeout);
    call.agree();
  });
}

void Group::decline(std::string_view reason) const {
  run_collective(*team_, Operation::decline, forever,
                 [&](Call& call) { call.give_up(ErrorKind::invalid_argument, reason); });
}

void Group::check() const {
  team_->act("check", [&] { team_->check_everyone(); });
}

std::vector<int> Group::lost_ranks() const {
  const World& world = team_->world();
  const Failure failure = world.find_failure();
  std::vector<int> lost;
  for (int rank = 0; failure.cause != Cause::none && rank < size(); ++rank) {
    const int member = team_->world_rank(rank);
    if (world.life_of(member) == sync::Life::ended || world.seat(member).lost ||
        ((failure.cause == Cause::left || failure.cause == Cause::gave_up) &&
         failure.rank == member)) {
      lost.push_back(rank);
    }
  }
  return lost;
}

void Group::abort(int status) const {
  World& world = team_->world();
  if (world.is_this_process() && !world.has_left())
    world.record(Cause::aborted, world.rank(), status);
}

void Group::close() const { team_->close(); }

}  // namespace tensorbus
