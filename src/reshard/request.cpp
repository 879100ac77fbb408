#include "reshard/request.hpp"

#include <algorithm>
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
    if (item.given_view() != nullptr && !item.stays(options)) {
      views.push_back({item.given_view(), true});
    }
    names.resize(views.size(), item.name);
  }
  const auto overlap = find_overlap(views);
  if (!overlap) return;
  const auto [written, other] = *overlap;
  for_tensor(names[written], [&, written = written, other = other] {
    fail<InvalidArgument>("rank {}'s destination overlaps the {}{}; give it memory of its own",
                          rank, views[other].written ? "destination" : "source",
                          names[other].empty() ? "" : " of " + quote(names[other]));
  });
}

}  // namespace

bool Item::stays(const ReshardOptions& options) const {
  const View* own = source_view();
  if (own == nullptr || source->layout != *layout) return false;
  if (given != nullptr) return given_view() != nullptr && given_view()->same_as(*own);
  return !options.device || *options.device == own->storage->backend->device();
}

void check_items(Items items, const Group& group, const ReshardOptions& options) {
  for (const Item& item : items) {
    for_tensor(item.name, [&] {
      check_mesh(item.source->layout, group.size());
      check_mesh(*item.layout, group.size());
      check_share(*item.source, "source", group.rank());
      if (item.given != nullptr) check_given(item, options, group.rank());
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
