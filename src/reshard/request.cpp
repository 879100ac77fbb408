#include "reshard/request.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "tensor/overlap.hpp"

namespace tensorbus::resharding {
namespace {

void check_mesh(const Layout& layout, int size) {
  const int highest = std::ranges::max(layout.mesh().ranks());
  if (highest < size) return;
  fail<InvalidArgument>("{} has rank {}, but the group's ranks are 0 to {}", layout.describe(),
                        highest, size - 1);
}

void check_share(const Sharded& tensor, const char* role, int rank) try {
  if (tensor.rank != rank) {
    fail<InvalidArgument>("it is rank {}'s share, but this is rank {} of the group", tensor.rank,
                          rank);
  }
  tensor.check();
} catch (const Error& error) {
  fail_as(error.kind(), text("the {}: {}", role, error.what()));
}

void check_given(const Item& item, const ReshardOptions& options, int rank) {
  if (options.device)
    fail<InvalidArgument>("device is for new memory, but rank {} gave its own", rank);
  if (item.given->global_shape != item.source->global_shape) {
    fail<InvalidArgument>("rank {}'s destination has the global shape {}, and its source {}", rank,
                          show_list(item.given->global_shape),
                          show_list(item.source->global_shape));
  }
  check_share(*item.given, "destination", rank);
  const View* view = item.given_view();
  if (view == nullptr || item.stays(options)) return;
  if (!view->storage->writable) fail<PermissionDenied>("rank {}'s destination is read-only", rank);
  if (view->geometry.may_repeat_elements()) {
    fail<InvalidArgument>("the elements of rank {}'s destination overlap: shape {} has strides {}",
                          rank, show_list(view->geometry.shape), show_list(view->geometry.strides));
  }
}

void check_apart(Items items, const ReshardOptions& options, int rank) {
  std::vector<UsedView> views;
  std::vector<std::string_view> names;
  for (const Item& item : items) {
    if (const View* source = item.source_view()) views.push_back({source, false});
    if (item.given_view() != nullptr && !item.stays(options) && !item.twin) {
      views.push_back({item.given_view(), true});
    }
    names.resize(views.size(), item.name);
  }
  const auto overlap = find_overlap(views);
  if (!overlap) return;
  const auto [written, other] = *overlap;
  for_tensor(names[written], [&, other = other] {
    fail<InvalidArgument>("rank {}'s destination overlaps the {}{}; give it memory of its own",
                          rank, views[other].written ? "destination" : "source",
                          names[other].empty() ? "" : " of " + quote(names[other]));
  });
}

/// Its placements, with each dimension counted from the front.
std::vector<Placement> placements_of(const Layout& layout, const Shape& global_shape) {
  std::vector<Placement> placements = layout.placements();
  for (Placement& placement : placements) {
    Shard* shard = std::get_if<Shard>(&placement);
    if (shard == nullptr || shard->dimension >= 0) continue;
    shard->dimension += static_cast<int>(global_shape.size());
  }
  return placements;
}

bool move_alike(const Item& one, const Item& other) {
  return one.source->global_shape == other.source->global_shape &&
         one.source->layout == other.source->layout && *one.layout == *other.layout;
}

/// Finds the first of the views that are the same memory.
class FirstViews {
 public:
  std::uint32_t find_or_add(const View& view, std::uint32_t index) {
    auto& known = by_address_[view.data];
    for (const auto& [other, first] : known) {
      if (other->same_as(view)) return first;
    }
    known.emplace_back(&view, index);
    return index;
  }

 private:
  std::map<const std::byte*, std::vector<std::pair<const View*, std::uint32_t>>> by_address_;
};

}  // namespace

bool Item::keeps_layout() const {
  const Layout& from = source->layout;
  if (from == *layout) return true;
  return !from.placements().empty() && from.mesh() == layout->mesh() &&
         placements_of(from, source->global_shape) == placements_of(*layout, source->global_shape);
}

bool Item::stays(const ReshardOptions& options) const {
  const View* own = source_view();
  if (own == nullptr || !keeps_layout()) return false;
  if (given != nullptr) return given_view() != nullptr && given_view()->same_as(*own);
  return !options.device || *options.device == own->storage->backend->device();
}

void find_ties(std::span<Item> items, const ReshardOptions& options) {
  FirstViews sources;
  FirstViews destinations;
  for (std::uint32_t index = 0; index < items.size(); ++index) {
    Item& item = items[index];
    if (const View* source = item.source_view()) {
      item.first_with_source = sources.find_or_add(*source, index);
    }
    const View* given = item.given_view();
    if (given == nullptr || given->geometry.size() == 0 || item.stays(options)) continue;
    const std::uint32_t first = destinations.find_or_add(*given, index);
    if (first != index && move_alike(items[first], item)) item.twin = first;
  }
}

void check_items(Items items, const Group& group, const ReshardOptions& options) {
  for (const Item& item : items) {
    for_tensor(item.name, [&] {
      check_mesh(item.source->layout, group.size());
      check_mesh(*item.layout, group.size());
      check_share(*item.source, "source", group.rank());
      if (item.given != nullptr) {
        check_given(item, options, group.rank());
      } else if (options.cast) {
        fail<InvalidArgument>(
            "cast is for memory that is given, but rank {} gave a layout; give a destination of "
            "the dtype that you want",
            group.rank());
      }
    });
  }
  check_apart(items, options, group.rank());
}

void wait_for_items(Items items, const std::optional<Stream>& stream) {
  std::set<Backend*> devices;
  // Pinned memory is the host's, but the stream may still be using it.
  if (stream) devices.insert(&Backend::of(stream->device()));
  for (const Item& item : items) {
    for (const View* view : {item.source_view(), item.given_view()}) {
      if (view == nullptr) continue;
      if (view->storage->ready) view->storage->ready->wait();
      devices.insert(view->storage->backend);
    }
  }
  for (Backend* device : devices) wait_for_writers(*device, stream);
}

}  // namespace tensorbus::resharding
