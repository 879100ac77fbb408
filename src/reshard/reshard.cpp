#include <tensorbus/reshard.hpp>

#include "reshard/exchange.hpp"

namespace tensorbus {
namespace {

using resharding::Item;

Item item_of(std::string_view name, const Sharded& source, const Layout& to) {
  return {name, &source, &to, nullptr};
}

Item item_of(std::string_view name, const Sharded& source, const Sharded& to) {
  return {name, &source, &to.layout, &to};
}

template <class Targets>
std::vector<Item> items_of(const ShardedTensors& sources, const Targets& targets, int rank) {
  for (const auto& [name, target] : targets) {
    if (sources.contains(name)) continue;
    fail<InvalidArgument>("rank {} has no source for the tensor {}", rank, quote(name));
  }
  std::vector<Item> items;
  for (const auto& [name, source] : sources) {
    check_name(name);
    const auto target = targets.find(name);
    if (target == targets.end()) {
      fail<InvalidArgument>("rank {} has no destination for the tensor {}", rank, quote(name));
    }
    items.push_back(item_of(name, source, target->second));
  }
  return items;
}

/// The items are listed within the collective, so that the other ranks hear of an error in them.
/// The result has those that were given no memory.
ShardedTensors run(const Group& group, const ReshardOptions& options,
                   const std::function<std::vector<Item>()>& list_items) {
  const auto body = [&](group::Call& call) {
    std::vector<Item> items = list_items();
    resharding::find_ties(items, options);
    check_items(items, group, options);
    std::vector<std::optional<Tensor>> made = exchange(call, items, options);
    ShardedTensors results;
    for (std::size_t index = 0; index < items.size(); ++index) {
      const Item& item = items[index];
      if (item.given != nullptr) continue;
      if (item.stays(options)) made[index] = item.source->local;
      results.emplace(item.name, Sharded{std::move(made[index]), item.source->global_shape,
                                         *item.layout, group.rank()});
    }
    return results;
  };
  return run_collective(Team::of(group), group::Operation::reshard, options.timeout, body);
}

}  // namespace

Sharded reshard(const Group& group, const Sharded& source, const Layout& to,
                const ReshardOptions& options) {
  return run(group, options, [&] { return std::vector{item_of("", source, to)}; }).at("");
}

ShardedTensors reshard(const Group& group, const ShardedTensors& sources, const Layouts& to,
                       const ReshardOptions& options) {
  return run(group, options, [&] { return items_of(sources, to, group.rank()); });
}

void reshard(const Group& group, const Sharded& source, const Sharded& to,
             const ReshardOptions& options) {
  run(group, options, [&] { return std::vector{item_of("", source, to)}; });
}

void reshard(const Group& group, const ShardedTensors& sources, const ShardedTensors& to,
             const ReshardOptions& options) {
  run(group, options, [&] { return items_of(sources, to, group.rank()); });
}

}  // namespace tensorbus
