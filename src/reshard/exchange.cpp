// The steps of a reshard. Until the last agree(), an error on any rank is thrown on all.
#include "reshard/exchange.hpp"

#include <algorithm>
#include <bit>
#include <list>

#include "base/settings.hpp"
#include "reshard/result_memory.hpp"
#include "reshard/schedule.hpp"

namespace tensorbus::resharding {
namespace {

using group::Call;

constexpr std::size_t most_schedules_kept = 64;

struct Kept {
  /// The step at which all the ranks made theirs.
  std::uint64_t id;
  /// All that this rank brought to it.
  std::string key;
  Schedule schedule;
};

/// What a team keeps from one reshard to the next.
struct Memory {
  /// The last used comes first.
  std::list<Kept> schedules;
  std::optional<Scratch> scratch;
  ResultMemory results;
};

Memory& memory_of(Team& team) {
  std::shared_ptr<void>& memory = team.collectives().resharding;
  if (!memory) memory = std::make_shared<Memory>();
  return *static_cast<Memory*>(memory.get());
}

/// A schedule serves only if every rank would bring to it now what it brought then.
Schedule* find_schedule(Call& call, std::list<Kept>& schedules, const std::string& key) {
  std::vector<std::uint64_t> fitting;
  for (const Kept& kept : schedules) {
    if (kept.key == key) fitting.push_back(kept.id);
  }
  for (const std::vector<std::uint64_t>& others : call.gather(fitting)) {
    std::erase_if(fitting, [&](std::uint64_t id) { return std::ranges::count(others, id) == 0; });
  }
  call.reopen();
  if (fitting.empty()) return nullptr;
  const auto found = std::ranges::find(schedules, std::ranges::max(fitting), &Kept::id);
  schedules.splice(schedules.begin(), schedules, found);
  return &found->schedule;
}

Schedule& schedule_for(Call& call, Items items, const ReshardOptions& options,
                       const Borrower& borrower) {
  std::list<Kept>& schedules = memory_of(call.team()).schedules;
  const Account account = Account::of(items, options);
  Situation situation{{}, borrower.access()};
  std::string key = encode(account) + encode(situation.access);
  if (Schedule* known = find_schedule(call, schedules, key)) return *known;
  log(text("reshard plans {} tensors", items.size()));
  situation.accounts = call.gather(account);
  call.reopen();
  Schedule schedule = make_schedule(call, items, options, situation);
  schedules.push_front({call.team().collectives().step, std::move(key), std::move(schedule)});
  if (schedules.size() > most_schedules_kept) schedules.pop_back();
  return schedules.front().schedule;
}

void pass_descriptors(Call& call, const Schedule& schedule, const Lender& lender,
                      Borrower& borrower) {
  if (schedule.borrowers.empty()) return;
  call.agree();
  for (const auto& [giver, takers] : schedule.borrowers) {
    borrower.receive(giver, hand_over(call, giver, takers, lender.descriptors()));
  }
  call.reopen();
}

Tensor allocate(const Region& region, ResultMemory& source) {
  Backend& backend = *region.start.backend;
  const std::int64_t bytes = region.geometry.nbytes();
  const auto memory = bytes > 0 ? source.allocate(backend, bytes) : nullptr;
  return View{Storage::mapped(backend, true, memory), memory.get(), region.geometry}.tensor();
}

std::vector<std::optional<Tensor>> allocate_results(Items items, const Schedule& schedule,
                                                    ResultMemory& memory) {
  std::vector<std::optional<Tensor>> results(items.size());
  for (std::size_t index = 0; index < items.size(); ++index) {
    const std::optional<Region>& region = schedule.destinations[index];
    if (!region || items[index].given != nullptr) continue;
    results[index] = for_tensor(items[index].name, [&] { return allocate(*region, memory); });
  }
  return results;
}

std::vector<std::byte*> bases_of(const Call& call, Items items,
                                 const std::vector<std::optional<Tensor>>& results) {
  const BaseOrder order{static_cast<std::size_t>(call.size()), items.size()};
  std::vector<std::byte*> bases(order.borrowed(0));
  for (std::size_t index = 0; index < items.size(); ++index) {
    const View* source = items[index].source_view();
    const View* result = results[index] ? &View::of(*results[index]) : items[index].given_view();
    if (source != nullptr) bases[order.source(index)] = source->data;
    if (result != nullptr) bases[order.destination(index)] = result->data;
  }
  return bases;
}

/// This rank's cores, shared out among the ranks that may run on them.
int threads_of(const Team& team) {
  const auto& own = team.world().seat(team.world().rank()).cores;
  int cores = 0;
  for (const std::uint64_t word : own) cores += std::popcount(word);
  int sharers = 0;
  for (int rank = 0; rank < team.size(); ++rank) {
    const auto& other = team.world().seat(team.world_rank(rank)).cores;
    const auto is_apart = [](std::uint64_t one, std::uint64_t two) { return (one & two) == 0; };
    if (!std::ranges::equal(own, other, is_apart)) ++sharers;
  }
  return std::max(cores / std::max(sharers, 1), 1);
}

}  // namespace

std::vector<std::optional<Tensor>> exchange(Call& call, Items items,
                                            const ReshardOptions& options) {
  wait_for_items(items, options.stream);
  const Lender lender(call.team(), items);
  std::vector<Offer> offers = call.gather(lender.offer());
  call.reopen();
  std::optional<Borrower> borrower(std::in_place, call.team(), std::move(offers));
  Schedule& schedule = schedule_for(call, items, options, *borrower);
  Memory& memory = memory_of(call.team());
  std::optional<Scratch>& scratch = memory.scratch;
  if (schedule.relay.rounds() > 0 && !scratch) scratch.emplace(call);
  pass_descriptors(call, schedule, lender, *borrower);
  std::vector<std::optional<Tensor>> results = allocate_results(items, schedule, memory.results);
  std::vector<std::byte*> bases = bases_of(call, items, results);
  for (const Borrowed& source : schedule.borrowed) {
    bases.push_back(for_tensor(items[source.item].name, [&] { return borrower->reach(source); }));
  }
  call.agree();

  const RunOptions run{options.stream, threads_of(call.team())};
  schedule.direct.run(bases, run);
  if (scratch) schedule.relay.run(call, *scratch, bases, run);
  // An owner may not free memory that another process has opened by its handle.
  borrower.reset();
  call.release();
  return results;
}

}  // namespace tensorbus::resharding
