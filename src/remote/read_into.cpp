#include "device/registry.hpp"
#include "memory/identity_element.hpp"
#include "memory/private_memory.hpp"
#include "remote/offered.hpp"
#include "tensor/pieces.hpp"

namespace tensorbus {
namespace {

using detail::Offered;

/// What fills some destinations: transfers from other hosts, and then work on this one.
class RemotePlan {
 public:
  void add(const Pairing& pairing) {
    const Target& target = *pairing.target;
    const Region& local = *pairing.local;
    const CompactPlan& plan =
        gatherer_.plan(*pairing.source, target.layout, target.rank, &host_backend());
    if (plan.fill) afterwards_.fill(local, element_of(*plan.fill, local.geometry.dtype));
    plan.for_each_piece([&](const Piece& piece) {
      const Region box = box_of(local, piece.destination_start, piece.shape);
      if (!plan.reduction) return fetch(box, *pairing.source, piece, piece.sources.front());
      std::vector<Region> terms;
      for (const int rank : piece.sources) {
        terms.push_back(make_room(Geometry::contiguous(piece.shape, pairing.source->dtype)));
        fetch(terms.back(), *pairing.source, piece, rank);
      }
      afterwards_.reduce(box, terms, *plan.reduction);
    });
  }

  void run(Offered& offered, const std::optional<Stream>& stream) {
    offered.fetch({std::move(transfers_), {read_.begin(), read_.end()}, stream});
    afterwards_.run({}, {.stream = stream});
  }

 private:
  void fetch(const Region& into, const IndexedTensor& tensor, const Piece& piece, int rank) {
    const TensorRecord& record = tensor.record_of(rank);
    read_.insert(&record);
    transfers_.push_back(
        Transfer::between(into, box_of(Offered::locate(record), piece.source_start, piece.shape)));
  }

  Region make_room(Geometry geometry) {
    terms_.push_back(allocate_private(host_backend(), geometry.nbytes()));
    return {Location::of({&host_backend(), terms_.back().get()}), std::move(geometry)};
  }

  Gatherer gatherer_{Offered::locate};
  std::vector<Transfer> transfers_;
  std::set<const TensorRecord*> read_;
  std::vector<std::shared_ptr<std::byte>> terms_;
  CopyProgram afterwards_;
};

}  // namespace

void RemoteSnapshot::read_into(const Destinations& destinations, const CopyOptions& options) const {
  in_context("read_into", name(), [&] {
    const detail::Targets& targets = *destinations.targets_;
    RemotePlan plan;
    for (const Pairing& pairing :
         pair_up(*targets.list(), offered_->index(), options.cast, Offered::locate)) {
      pairing.target->in_context([&] { plan.add(pairing); });
    }
    targets.wait({}, options.stream);
    plan.run(*offered_, options.stream);
  });
}

}  // namespace tensorbus
