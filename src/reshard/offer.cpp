#include "reshard/offer.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "base/settings.hpp"
#include "group/sharing.hpp"
#include "group/symmetric.hpp"
#include "os/socket.hpp"

namespace tensorbus::resharding {
namespace {

bool may_export(const Storage& storage) {
  const Device device = storage.backend->device();
  return storage.kind == MemoryKind::device &&
         (device.supports(Capability::sharing) || device.supports(Capability::exporting));
}

std::optional<Exported> try_export(const View& view) try {
  Exported memory(*view.storage->backend, view.begin());
  memory.extend_to(view.end());
  return memory;
} catch (const Unsupported&) {
  return std::nullopt;
}

}  // namespace

Lender::Lender(Team& team, Items items) {
  offer_.addresses.reserve(items.size());
  for (const Item& item : items) {
    offer_.addresses.push_back(for_tensor(item.name, [&] { return expose(team, item); }));
  }
}

Address Lender::expose(Team& team, const Item& item) {
  const View* view = item.source_view();
  // With an unchanged layout, each rank reads only its own. Across hosts, all is staged.
  if (view == nullptr || view->geometry.size() == 0 || item.keeps_layout() || team.spans_hosts()) {
    return {};
  }
  if (view->storage->backend->is_host()) {
    const group::Found found = group::find_on_every_rank(team, *view);
    if (!found) return {};
    return {Access::symmetric, found->id, view->data - found->own};
  }
  const auto loan = may_export(*view->storage) ? lend(*view) : std::nullopt;
  if (!loan) return {};
  return {Access::lent, *loan, view->data - exports_[*loan].base()};
}

std::optional<std::size_t> Lender::lend(const View& view) {
  if (const auto known = by_end_.lower_bound(view.end()); known != by_end_.end()) {
    const Exported& memory = exports_[known->second];
    if (memory.base() <= view.begin() && memory.share().backend == view.storage->backend) {
      return known->second;
    }
  }
  std::optional<Exported> memory = try_export(view);
  if (!memory || descriptors_.size() + memory->share().parts.size() > os::descriptors_per_send) {
    log("a source of reshard cannot be exported, so it goes through the host");
    return std::nullopt;
  }
  Loan& loan = offer_.loans.emplace_back(Loan{memory->share().bytes, {}, memory->share().handle});
  for (const Share::Part& part : memory->share().parts) {
    loan.parts.push_back(part.bytes);
    descriptors_.push_back(part.descriptor);
  }
  by_end_[memory->end()] = exports_.size();
  exports_.push_back(std::move(*memory));
  return exports_.size() - 1;
}

// A rank that has dropped its own copy of a region has no mapping of the others'.
Borrower::Borrower(Team& team, std::vector<Offer> offers)
    : team_(&team), offers_(std::move(offers)) {
  for (Offer& offer : offers_) {
    for (Address& address : offer.addresses) {
      if (address.access != Access::symmetric) continue;
      group::SharedRegion& region = regions_[address.memory];
      if (!region) region = team.world().regions().find(address.memory);
      if (!region) address = {};
    }
  }
}

std::vector<std::vector<Access>> Borrower::access() const {
  std::vector<std::vector<Access>> all;
  for (const Offer& offer : offers_) {
    std::vector<Access>& own = all.emplace_back();
    for (const Address& address : offer.addresses) own.push_back(address.access);
  }
  return all;
}

void Borrower::receive(int rank, os::Descriptors descriptors) {
  descriptors_[rank] = std::move(descriptors);
}

std::byte* Borrower::reach(const Borrowed& source) {
  const auto [access, memory, offset] = offers_.data()[source.rank].addresses[source.item];
  const std::int64_t begin = checked_add(offset, source.extent.begin);
  const std::int64_t bytes = source.extent.end - source.extent.begin;
  if (access == Access::symmetric) {
    return regions_.at(memory)->reach(team_->world_rank(source.rank), begin, bytes) -
           source.extent.begin;
  }
  std::shared_ptr<Segment>& segment = mapped_[{source.rank, memory}];
  if (!segment) {
    segment = Segment::open(share_of(source.rank, memory, *source.backend), TB_ACCESS_READ);
  }
  if (begin < 0 || bytes > segment->share().bytes - begin) {
    fail<Corrupt>("rank {} named {} bytes at {} of an allocation of {}", source.rank, bytes, begin,
                  segment->share().bytes);
  }
  return segment->address() + offset;
}

Share Borrower::share_of(int rank, std::size_t index, Backend& backend) {
  const std::vector<Loan>& loans = offers_.data()[rank].loans;
  const os::Descriptors& descriptors = descriptors_[rank];
  group::check_received(descriptors);
  if (index >= loans.size()) fail<Corrupt>("rank {} named memory that it did not lend", rank);
  std::size_t next = 0;
  for (const Loan& earlier : std::span(loans).first(index)) next += earlier.parts.size();
  Share share{&backend, loans[index].handle ? loans[index].bytes : 0, {}, loans[index].handle};
  for (const std::int64_t bytes : loans[index].parts) {
    if (next >= descriptors.size() || bytes <= 0) fail<Corrupt>("rank {}'s loan is damaged", rank);
    share.parts.push_back({descriptors[next++], bytes});
    share.bytes = checked_add(share.bytes, bytes);
  }
  return share;
}

}  // namespace tensorbus::resharding
