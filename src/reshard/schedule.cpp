#include "reshard/schedule.hpp"

#include <algorithm>

#include "device/registry.hpp"
#include "layout/data.hpp"
#include "layout/planner.hpp"
#include "memory/identity_element.hpp"
#include "memory/vectors.hpp"
#include "tensor/pieces.hpp"

namespace tensorbus::resharding {
namespace {

/// How far away a source is.
enum Distance : int { own_memory, direct, through_scratch };

/// What a rank needs of the others.
struct Needs {
  std::vector<Order> orders{};
  std::vector<int> lenders{};

  static auto fields(auto& self) { return std::tie(self.orders, self.lenders); }
};

Region region_of(const View& view, std::size_t base) {
  const Place place = view.place();
  return {{place.backend, static_cast<std::uint32_t>(base), 0, place.pinned}, view.geometry};
}

class Scheduler {
 public:
  Scheduler(int rank, Items items, const ReshardOptions& options, const Situation& situation)
      : rank_(rank),
        items_(items),
        options_(&options),
        situation_(&situation),
        dtypes_(reconcile(situation.accounts, items)),
        bases_{situation.accounts.size(), items.size()} {}

  /// Compiles what this rank can read by itself.
  const Needs& route() {
    for (const std::vector<Access>& access : situation_->access) {
      if (access.size() != items_.size()) fail<Corrupt>("a rank's offer contradicts its account");
    }
    schedule_.destinations.resize(items_.size());
    for (std::size_t item = 0; item < items_.size(); ++item) {
      for_item(item, [&] { route(item); });
    }
    return needs_;
  }

  /// Adds what passes through scratch memory, given every rank's needs.
  Schedule finish(std::vector<Needs> all) && {
    std::vector<std::vector<Order>> orders;
    for (Needs& needs : all) {
      for (const int lender : needs.lenders) {
        if (lender < 0 || lender >= std::ssize(all))
          fail<Corrupt>("a rank borrows from {}", lender);
        schedule_.borrowers[lender].push_back(static_cast<int>(orders.size()));
      }
      orders.push_back(std::move(needs.orders));
    }
    const Lanes lanes(orders, dtypes_);
    schedule_.relay = Relay(lanes.rounds, static_cast<int>(all.size()));
    for (const auto& [parcel, booking] : lanes.bookings) {
      if (booking.senders.contains(rank_)) add_sending(parcel, lanes);
    }
    for (std::size_t index = 0; index < awaited_.size(); ++index) {
      add_receiving(needs_.orders[index], std::move(awaited_[index]), lanes);
    }
    schedule_.relay.finish();
    return std::move(schedule_);
  }

 private:
  void for_item(std::size_t item, const std::function<void()>& body) const {
    for_tensor(items_[item].name, [&] {
      try {
        body();
      } catch (const Error& error) {
        fail_as(error.kind(), text("on rank {}, {}", rank_, error.what()));
      }
    });
  }

  void route(std::size_t index) {
    const Item& item = items_[index];
    const Shape& global_shape = item.source->global_shape;
    check_reductions(item, dtypes_[index]);
    const std::optional<Shape> shape = item.layout->local_shape(global_shape, rank_);
    if (!shape || item.stays(*options_)) return;
    if (item.twin) return check_tied(index, *item.twin);
    const Region& destination =
        schedule_.destinations[index].emplace(destination_of(index, *shape));
    const std::vector<int> distances = distances_to(index, *destination.start.backend);
    const CompactPlan& plan =
        planner_for(distances).plan(global_shape, item.source->layout, *item.layout, rank_);
    if (plan.fill) {
      schedule_.direct.fill(destination, element_of(*plan.fill, destination.geometry.dtype));
    }
    plan.for_each_piece(
        [&](const Piece& piece) { route(index, piece, plan.reduction, distances); });
  }

  /// One copy serves two names only if their sources are one on every rank.
  void check_tied(std::size_t index, std::size_t twin) const {
    for (std::size_t rank = 0; rank < bases_.ranks; ++rank) {
      const std::vector<Entry>& entries = situation_->accounts[rank].entries;
      const Entry& entry = entries[index];
      if (!entry.source || entry.source->geometry.size() == 0) continue;
      if (entry.first_with_source == entries[twin].first_with_source) continue;
      fail<InvalidArgument>(
          "the destination is also that of {}, but their sources are not tied on rank {}; pass "
          "only one of them",
          quote(items_[twin].name), rank);
    }
  }

  static void check_reductions(const Item& item, DType dtype) {
    for (const Layout* layout : {&item.source->layout, item.layout}) {
      if (const auto op = LayoutData::of(*layout).reduction) {
        static_cast<void>(reducer_for(dtype, *op));
      }
    }
  }

  [[nodiscard]] Region destination_of(std::size_t index, const Shape& shape) const {
    const DType dtype = dtypes_[index];
    const std::size_t base = bases_.destination(index);
    if (const View* given = items_[index].given_view()) {
      if (given->geometry.dtype == dtype || options_->cast) return region_of(*given, base);
      fail<InvalidArgument>("the destination is {} and the source is {}; pass cast=True to convert",
                            given->geometry.dtype.name(), dtype.name());
    }
    const View* source = items_[index].source_view();
    Backend* backend = source != nullptr ? source->storage->backend : &host_backend();
    if (options_->device) backend = &Backend::of(*options_->device);
    return {{backend, static_cast<std::uint32_t>(base)}, Geometry::contiguous(shape, dtype)};
  }

  /// Mapping the memory of a device that this rank does not use would start a context there.
  [[nodiscard]] std::vector<int> distances_to(std::size_t item, const Backend& reader) const {
    std::vector<int> distances(bases_.ranks, through_scratch);
    for (std::size_t rank = 0; rank < distances.size(); ++rank) {
      const std::optional<Local>& source = situation_->accounts[rank].entries[item].source;
      const Access access = source ? situation_->access[rank][item] : Access::staged;
      const bool shares_device =
          access == Access::lent && !reader.is_host() && source->device.uuid == reader.uuid();
      if (access == Access::symmetric || shares_device) distances[rank] = direct;
    }
    distances.data()[rank_] = own_memory;
    return distances;
  }

  Planner& planner_for(const std::vector<int>& distances) {
    if (const auto known = planners_.find(distances); known != planners_.end())
      return known->second;
    const PlanOptions options{[distances](int source) { return distances.data()[source]; }};
    return planners_.try_emplace(distances, options).first->second;
  }

  void route(std::size_t item, const Piece& piece, std::optional<ReduceOp> reduction,
             const std::vector<int>& distances) {
    const Region& destination = *schedule_.destinations[item];
    Move move{{box_of(destination, piece.destination_start, piece.shape)}, reduction};
    std::vector<int> senders;
    for (const int source : piece.sources) {
      if (distances.data()[source] == through_scratch) {
        senders.push_back(source);
        move.regions.emplace_back();
      } else {
        move.regions.push_back(box_of(source_of(item, source), piece.source_start, piece.shape));
      }
    }
    if (senders.empty()) return move.add_to(schedule_.direct);
    Parcel parcel{static_cast<std::uint32_t>(item), piece.sources, piece.source_start, piece.shape};
    needs_.orders.push_back({std::move(parcel), std::move(senders)});
    awaited_.push_back(std::move(move));
  }

  Region source_of(std::size_t item, int rank) {
    if (rank == rank_) return region_of(*items_[item].source_view(), bases_.source(item));
    const Geometry& geometry = situation_->accounts.data()[rank].entries[item].source->geometry;
    const bool is_lent = situation_->access.data()[rank][item] == Access::lent;
    Backend* backend = is_lent ? schedule_.destinations[item]->start.backend : &host_backend();
    const auto [at, is_new] = borrowed_.try_emplace({item, rank}, schedule_.borrowed.size());
    if (is_new) schedule_.borrowed.push_back({item, rank, backend, geometry.extent()});
    if (is_lent && std::ranges::count(needs_.lenders, rank) == 0) needs_.lenders.push_back(rank);
    return {{backend, static_cast<std::uint32_t>(bases_.borrowed(at->second))}, geometry};
  }

  [[nodiscard]] Region staged(const Parcel& parcel, int sender, const Lanes& lanes) const {
    const Booking& booking = lanes.bookings.at(parcel);
    return Relay::staged(lanes.lanes[booking.lane], booking, sender,
                         Geometry::contiguous(parcel.shape, dtypes_[parcel.item]));
  }

  void add_sending(const Parcel& parcel, const Lanes& lanes) {
    for_item(parcel.item, [&] {
      if (!items_[parcel.item].source->local) fail<Corrupt>("a rank asked one that has no source");
      const Booking& booking = lanes.bookings.at(parcel);
      const Region own = box_of(source_of(parcel.item, rank_), parcel.start, parcel.shape);
      schedule_.relay.send({{staged(parcel, rank_, lanes), own}}, lanes.lanes[booking.lane],
                           booking);
    });
  }

  void add_receiving(const Order& order, Move move, const Lanes& lanes) {
    const Parcel& parcel = order.parcel;
    for (std::size_t term = 0; term < parcel.sources.size(); ++term) {
      Region& source = move.regions[term + 1];
      if (source.start.backend == nullptr) source = staged(parcel, parcel.sources[term], lanes);
    }
    const Booking& booking = lanes.bookings.at(parcel);
    for_item(parcel.item,
             [&] { schedule_.relay.receive(std::move(move), lanes.lanes[booking.lane], booking); });
  }

  int rank_;
  Items items_;
  const ReshardOptions* options_;
  const Situation* situation_;
  std::vector<DType> dtypes_;
  BaseOrder bases_;
  std::map<std::vector<int>, Planner> planners_;
  /// Indices of the schedule's, by item and rank.
  std::map<std::pair<std::size_t, int>, std::size_t> borrowed_;
  Needs needs_;
  /// One for each order, with a blank region for each sender.
  std::vector<Move> awaited_;
  Schedule schedule_;
};

}  // namespace

Schedule make_schedule(group::Call& call, Items items, const ReshardOptions& options,
                       const Situation& situation) {
  Scheduler scheduler(call.rank(), items, options, situation);
  std::vector<Needs> needs = call.gather(scheduler.route());
  call.reopen();
  return std::move(scheduler).finish(std::move(needs));
}

}  // namespace tensorbus::resharding
