// Group's calls that make teams.
#include <algorithm>
#include <map>

#include "group/attachment.hpp"
#include "group/sharing.hpp"
#include "os/file.hpp"

namespace tensorbus {
namespace {

using namespace group;

struct Choice {
  /// What all ranks must agree on.
  std::string arguments;
  std::optional<std::int64_t> color;
  std::int64_t key = 0;
  /// For the team if this rank turns out to be its first, and for the kit if it makes one.
  std::uint64_t id = os::random_id();

  static auto fields(auto& self) { return std::tie(self.arguments, self.color, self.key, self.id); }
};

using Teams = std::map<std::int64_t, std::vector<int>>;

Teams sort_into_teams(Call& call, const std::vector<Choice>& choices) {
  Teams teams;
  for (int rank = 0; rank < call.size(); ++rank) {
    const Choice& choice = choices.data()[rank];
    if (choice.arguments != choices[0].arguments) {
      call.refuse("the ranks disagree: rank 0 gave {}, and rank {} gave {}", choices[0].arguments,
                  rank, choice.arguments);
    }
    if (choice.color) teams[*choice.color].push_back(rank);
  }
  for (auto& [color, ranks] : teams) {
    std::ranges::stable_sort(ranks, {}, [&](int rank) { return choices.data()[rank].key; });
  }
  return teams;
}

/// The first of a team's ranks on each host makes a kit, and hands that to the others.
int maker_for(const Call& call, const std::vector<int>& team, int rank) {
  const Hosts& hosts = call.team().hosts();
  return *std::ranges::find(team, hosts.of(rank), [&](int other) { return hosts.of(other); });
}

os::Descriptors hand_out_kits(Call& call, const Teams& teams, const std::vector<int>* own) {
  os::Descriptors kit;
  call.reopen();
  if (own != nullptr && maker_for(call, *own, call.rank()) == call.rank())
    kit = TeamKit::create(own->size()).descriptors();
  call.agree();
  for (const auto& [color, ranks] : teams) {
    for (const int maker : ranks) {
      if (ranks.size() == 1 || maker_for(call, ranks, maker) != maker) continue;
      os::Descriptors received = hand_over(call, maker, ranks, kit);
      if (!received.empty()) kit = std::move(received);
    }
  }
  return kit;
}

std::optional<Group> form_team(Call& call, const Choice& choice, const CallOptions& options) {
  if (options.stream) wait_on_host(*options.stream, options.timeout);
  const std::vector<Choice> choices = call.gather(choice);
  const Teams teams = sort_into_teams(call, choices);
  const std::vector<int>* own = choice.color ? &teams.at(*choice.color) : nullptr;
  const os::Descriptors kit = hand_out_kits(call, teams, own);
  call.reopen();
  std::optional<Group> result;
  if (own != nullptr) {
    check_received(kit);
    std::vector<int> members;
    for (const int rank : *own) members.push_back(call.team().world_rank(rank));
    result = Team::handle(os::make_unforked<Team>(
        call.team().shared_world(), std::move(members),
        TeamKit::from(choices.data()[maker_for(call, *own, call.rank())].id, kit),
        choices.data()[own->front()].id, false));
  }
  call.agree();
  return result;
}

}  // namespace

std::optional<Group> Group::split(std::optional<std::int64_t> color, std::int64_t key,
                                  const CallOptions& options) const {
  return run_collective(*team_, Operation::split, options.timeout,
                        [&](Call& call) { return form_team(call, {{}, color, key}, options); });
}

std::optional<Group> Group::split_strided(int start, int stride, int size,
                                          const CallOptions& options) const {
  return run_collective(*team_, Operation::split_strided, options.timeout, [&](Call& call) {
    Choice choice{text("start {}, stride {} and size {}", start, stride, size), {}};
    const std::int64_t last = start + std::int64_t{stride} * (std::int64_t{size} - 1);
    if (size < 1 || (stride == 0 && size > 1) || std::min<std::int64_t>(start, last) < 0 ||
        std::max<std::int64_t>(start, last) >= call.size()) {
      fail<InvalidArgument>("{} do not name distinct ranks from 0 to {}", choice.arguments,
                            call.size() - 1);
    }
    for (int index = 0; index < size; ++index) {
      if (start + index * stride != call.rank()) continue;
      choice.color = 0;
      choice.key = index;
    }
    return form_team(call, choice, options);
  });
}

std::pair<Group, Group> Group::split_2d(int row_length, const CallOptions& options) const {
  return run_collective(*team_, Operation::split_2d, options.timeout, [&](Call& call) {
    const std::string arguments = text("a row length of {}", row_length);
    if (row_length < 1) fail<InvalidArgument>("{} is not 1 or more", arguments);
    Group row = *form_team(call, {arguments, call.rank() / row_length}, options);
    call.reopen();
    return std::pair(std::move(row),
                     *form_team(call, {arguments, call.rank() % row_length}, options));
  });
}

std::optional<int> Group::translate(int rank, const Group& other) const {
  return team_->act("translate", [&] {
    team_->check_rank(rank);
    if (&team_->world() != &other.team_->world()) {
      fail<InvalidArgument>("the other team is of another group, or is another rank's handle");
    }
    return other.team_->rank_of(team_->world_rank(rank));
  });
}

}  // namespace tensorbus
