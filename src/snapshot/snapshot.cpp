#include "base/error.hpp"
#include "snapshot/arrangement.hpp"
#include "snapshot/opened.hpp"
#include "tensor/copy.hpp"

namespace tensorbus {
namespace {

/// Whether two overlapping destinations get the same bytes, as tied weights do.
bool agree(const View& to, const View& from, const View& other_to, const View& other_from) {
  if (to.same_as(other_to) && from.same_as(other_from)) return true;
  return from.storage->backend == other_from.storage->backend && to.geometry == from.geometry &&
         other_to.geometry == other_from.geometry &&
         to.data - other_to.data == from.data - other_from.data;
}

/// Views with gaps may interleave, as the parts of a fused weight do, so only a common byte that is
/// certain counts.
bool overlap(const NamedView& earlier, const NamedView& later) {
  if (earlier.backend() != later.backend() || later.begin >= earlier.end) return false;
  return later.begin == earlier.begin || earlier.view->geometry.is_dense();
}

}  // namespace

Snapshot::Snapshot(std::shared_ptr<const detail::Opened> opened) noexcept
    : opened_(std::move(opened)) {}

const std::string& Snapshot::name() const noexcept {
  return opened_->received->hold->holding.entry.name;
}
std::uint64_t Snapshot::version() const noexcept { return opened_->received->version; }
std::optional<std::int64_t> Snapshot::step() const noexcept {
  return opened_->received->summary.step;
}
const Metadata& Snapshot::metadata() const noexcept { return opened_->received->manifest.metadata; }
bool Snapshot::live() const noexcept { return opened_->received->summary.live; }
bool Snapshot::copied() const noexcept { return opened_->received->summary.copied; }
bool Snapshot::contains(std::string_view name) const { return opened_->sources.contains(name); }
std::size_t Snapshot::size() const noexcept { return opened_->sources.size(); }
const Tensors& Snapshot::tensors() const { return opened_->tensors(); }
const Tensor& Snapshot::operator[](std::string_view name) const { return opened_->at(name); }

std::vector<std::string> Snapshot::names() const {
  std::vector<std::string> all;
  all.reserve(size());
  for (const auto& [name, tensor] : opened_->sources) all.push_back(name);
  return all;
}

bool Snapshot::publisher_alive() const noexcept {
  return opened_->received->publisher.state() == sync::Life::alive;
}

Snapshot Snapshot::with_private(const std::vector<std::string>& names) const {
  if (names.empty()) return *this;
  return Snapshot(std::make_shared<detail::Opened>(opened_->with_private(names)));
}

void Snapshot::read_into(const Tensors& destinations, const CopyOptions& options) const {
  in_context("read_into", name(), [&] {
    CopyBatch batch(options);
    const NamedView* furthest = nullptr;
    for (const std::vector<NamedView> views = in_address_order(destinations);
         const NamedView& to : views) {
      const View& from = View::of(opened_->source(*to.name));
      in_context("tensor", *to.name, [&] { batch.add(*to.view, from); });
      if (to.begin == to.end) continue;
      if (furthest != nullptr && overlap(*furthest, to) &&
          !agree(*to.view, from, *furthest->view, View::of(opened_->source(*furthest->name)))) {
        fail<InvalidArgument>(
            "the destinations {} and {} overlap, and their sources are not tied; "
            "pass only one of them",
            quote(*furthest->name), quote(*to.name));
      }
      if (furthest == nullptr || furthest->backend() != to.backend() || to.end > furthest->end)
        furthest = &to;
    }
    batch.run();
  });
}

}  // namespace tensorbus
