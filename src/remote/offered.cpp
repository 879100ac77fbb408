#include "remote/offered.hpp"

#include <algorithm>

#include "device/registry.hpp"
#include "remote/fetching.hpp"

namespace tensorbus::detail {
namespace {

using remote::Offer;

/// How long one host that is behind is waited for, before the next one's turn.
constexpr Duration turn = std::chrono::milliseconds(20);

bool same_step(const Offer& one, const Offer& other) {
  return one.step == other.step && one.run == other.run;
}

void check_joinable(const Offer& offer) {
  if (offer.step && !offer.run.empty()) return;
  fail<InvalidArgument>("versions on several hosts must be published with step= and run=");
}

}  // namespace

Offered::Host::Host(std::shared_ptr<Dialer> lender, std::size_t which)
    : dialer(std::move(lender)), number(which), wire(dialer->borrow(number)) {}

Offered::Host::~Host() {
  if (wire) dialer->give_back(number, std::move(wire));
}

Offered::Offered(std::shared_ptr<Dialer> dialer, std::string name, const RemoteOpenOptions& options)
    : dialer_(std::move(dialer)), name_(std::move(name)) {
  check_name(name_);
  const Deadline deadline = Deadline::after(options.timeout);
  for (std::size_t number = 0; number < dialer_->host_count(); ++number) {
    Host& host = hosts_.emplace_back(dialer_, number);
    const remote::Open request{name_, number == 0 ? options.newer_than : std::nullopt};
    const Duration left = options.timeout == Duration::zero()
                              ? options.timeout
                              : std::max(deadline.remaining(), Duration(1e-6));
    host.offer = dialer_->at(number, [&] { return host.wire->ask_for(request, left).as<Offer>(); });
  }
  if (hosts_.size() > 1) await_one_step(options.timeout, deadline);
  read_manifests();
  for (Host& host : hosts_) {
    host.accepted = dialer_->at(host.number, [&] {
      return host.wire->ask<remote::Accepted>(remote::Accept{dialer_->session()});
    });
  }
}

// A host that is ahead holds its version for this reader, however far its publishers go on.
void Offered::await_one_step(Duration timeout, Deadline deadline) {
  for (std::size_t next = 0;; ++next) {
    std::string shown;
    for (const Host& host : hosts_) {
      dialer_->at(host.number, [&] { check_joinable(host.offer); });
      shown +=
          text("{}{} has step {} of run {}", shown.empty() ? "" : ", ",
               dialer_->address(host.number), host.offer.step.value_or(0), quote(host.offer.run));
    }
    Host& host = hosts_[next % hosts_.size()];
    const auto agrees = [&](const Host& other) { return same_step(other.offer, host.offer); };
    if (std::ranges::all_of(hosts_, agrees)) return;
    if (timeout == Duration::zero()) fail<NotFound>("the hosts are not at one step: {}", shown);
    if (deadline.expired()) fail<Timeout>("the hosts did not come to one step: {}", shown);
    const auto may_lead = [&](const Host& other) {
      return other.offer.run != host.offer.run || other.offer.step > host.offer.step;
    };
    if (std::ranges::none_of(hosts_, may_lead)) continue;
    dialer_->at(host.number, [&] {
      const auto reply = host.wire->ask_for(remote::Open{name_, host.offer.version}, turn);
      if (!remote::ran_out(reply)) host.offer = reply.as<Offer>();
    });
  }
}

void Offered::read_manifests() {
  std::vector<Manifest> manifests;
  for (Host& host : hosts_) {
    host.first_segment = static_cast<std::uint32_t>(segments_.size());
    host.first_part = manifests.size();
    for (const std::string& bytes : host.offer.manifests) {
      Manifest& manifest = manifests.emplace_back(Manifest::read(bytes));
      metadata_.merge(manifest.metadata);
      segments_.insert(segments_.end(), manifest.segments.begin(), manifest.segments.end());
      has_checksums_ |= manifest.checksums.has_value();
    }
  }
  index_ = dialer_->cache().index(name_, manifests);
  index_->check_bounds(segments_);
}

Region Offered::locate(const TensorRecord& record) {
  return {{&host_backend(), record.segment, record.offset}, record.geometry};
}

void Offered::verify(const Host& host, std::span<const TensorRecord* const> records) const {
  const std::size_t first = index_->first_position(host.first_part);
  const std::size_t last = index_->first_position(host.first_part + host.offer.manifests.size());
  remote::Verify request;
  for (const TensorRecord* record : records) {
    const std::size_t position = index_->position_of(*record);
    if (position < first || position >= last) continue;
    request.positions.push_back(static_cast<std::uint32_t>(position - first));
  }
  dialer_->at(host.number, [&] { host.wire->ask<remote::Verified>(request); });
}

void Offered::fetch(const Order& order) {
  birthplace_.check();
  const std::scoped_lock lock(fetching_);
  std::vector<remote::Fetching> shares;
  shares.reserve(hosts_.size());
  for (const Host& host : hosts_) {
    if (has_checksums_) verify(host, order.records);
    shares.emplace_back(*host.wire, dialer_->address(host.number), host.accepted.is_direct,
                        order.stream);
  }
  for (Transfer transfer : order.transfers) {
    const Host& host = *std::prev(
        std::ranges::upper_bound(hosts_, transfer.source.base, {}, &Host::first_segment));
    transfer.source.base -= host.first_segment;
    shares[host.number].add(transfer);
  }
  remote::fetch_together(shares, order.progress);
  for (const Host& host : hosts_) {
    // Its owner may have written it under the transfer.
    if (has_checksums_ && host.accepted.live) verify(host, order.records);
  }
}

}  // namespace tensorbus::detail
