#include "reshard/account.hpp"

#include <algorithm>
#include <unordered_map>

namespace tensorbus::resharding {
namespace {

std::optional<Local> local_of(const View* view) {
  if (view == nullptr) return std::nullopt;
  const Place place = view->place();
  return Local{view->geometry, DeviceName::of(*place.backend), place.pinned};
}

/// One rank's account, to be held against another's.
struct Witness {
  int rank;
  const Account* account;

  [[nodiscard]] const std::vector<Entry>& entries() const noexcept { return account->entries; }
  [[nodiscard]] const std::string& layout(std::uint32_t index) const {
    if (index >= account->layouts.size()) fail<Corrupt>("rank {} named no layout", rank);
    return account->layouts[index];
  }
};

// Names are in order, so the lesser of the first two that differ is the one that is missing.
void compare_names(Witness one, Witness other) {
  const auto [left, right] =
      std::ranges::mismatch(one.entries(), other.entries(), {}, &Entry::name, &Entry::name);
  const bool left_ended = left == one.entries().end();
  const bool right_ended = right == other.entries().end();
  if (left_ended && right_ended) return;
  const bool only_left = right_ended || (!left_ended && left->name < right->name);
  const std::string& name = only_left ? left->name : right->name;
  if (!only_left) std::swap(one, other);
  fail<InvalidArgument>("the ranks disagree: rank {} gave {}, and rank {} did not", one.rank,
                        name.empty() ? "a lone tensor" : "the tensor " + quote(name), other.rank);
}

void compare_entries(Witness one, Witness other, std::size_t index) {
  const Entry& left = one.entries()[index];
  const Entry& right = other.entries()[index];
  const auto disagree = [&](const char* what, const std::string& ones, const std::string& others) {
    fail<InvalidArgument>("the ranks disagree: its {} is {} on rank {}, and {} on rank {}", what,
                          ones, one.rank, others, other.rank);
  };
  if (left.global_shape != right.global_shape) {
    disagree("global shape", show_list(left.global_shape), show_list(right.global_shape));
  }
  for (const auto side : {&Entry::source_layout, &Entry::destination_layout}) {
    if (one.layout(left.*side) == other.layout(right.*side)) continue;
    disagree(side == &Entry::source_layout ? "source's layout" : "destination's layout",
             Layout::decode(one.layout(left.*side)).describe(),
             Layout::decode(other.layout(right.*side)).describe());
  }
}

/// A rank has checked its own source, but its word is not taken for what others will read.
DType dtype_of_sources(const std::vector<Account>& accounts, const Sharded& own,
                       std::size_t index) {
  const std::vector<int>& holders = own.layout.mesh().ranks();
  std::optional<DType> dtype;
  for (const int rank : holders) {
    const std::optional<Local>& source = accounts.data()[rank].entries[index].source;
    if (!source || source->geometry.shape != own.layout.local_shape(own.global_shape, rank)) {
      fail<Corrupt>("rank {} described a source that contradicts its layout", rank);
    }
    source->geometry.check();
    if (dtype && *dtype != source->geometry.dtype) {
      fail<InvalidArgument>("the ranks disagree: it is {} on rank {}, and {} on rank {}",
                            dtype->name(), holders.front(), source->geometry.dtype.name(), rank);
    }
    dtype = source->geometry.dtype;
  }
  return dtype.value();
}

}  // namespace

Account Account::of(Items items, const ReshardOptions& options) {
  Account account{.cast = options.cast};
  if (options.device) account.device = DeviceName::of(Backend::of(*options.device));
  std::unordered_map<Layout, std::uint32_t> indices;
  const auto index_of = [&](const Layout& layout) {
    const auto [at, is_new] = indices.try_emplace(layout, account.layouts.size());
    if (is_new) account.layouts.push_back(layout.encode());
    return at->second;
  };
  account.entries.reserve(items.size());
  for (const Item& item : items) {
    account.entries.push_back({std::string(item.name), item.source->global_shape,
                               index_of(item.source->layout), index_of(*item.layout),
                               local_of(item.source_view()), local_of(item.given_view()),
                               item.stays(options), item.first_with_source, item.twin});
  }
  return account;
}

// Each is held against rank 0's, so that all ranks report the same difference.
std::vector<DType> reconcile(const std::vector<Account>& accounts, Items items) {
  const Witness first{0, &accounts.front()};
  for (int rank = 1; rank < std::ssize(accounts); ++rank) {
    compare_names(first, {rank, &accounts.data()[rank]});
  }
  std::vector<DType> dtypes;
  for (std::size_t index = 0; index < items.size(); ++index) {
    for_tensor(items[index].name, [&] {
      for (int rank = 1; rank < std::ssize(accounts); ++rank) {
        compare_entries(first, {rank, &accounts.data()[rank]}, index);
      }
      dtypes.push_back(dtype_of_sources(accounts, *items[index].source, index));
    });
  }
  return dtypes;
}

}  // namespace tensorbus::resharding
