#include <algorithm>

#include "base/error.hpp"
#include "snapshot/opened.hpp"

namespace tensorbus {
namespace {

const TensorRecord& plain_record(const detail::Opened& opened, std::string_view name) {
  const IndexedTensor& tensor = opened.find(name);
  if (!tensor.layout) return *tensor.records.front();
  fail<Unsupported>("tensor {} of {} is sharded, and lies in no one place; use read_into or shards",
                    quote(name), quote(opened.received().entry().name));
}

}  // namespace

Snapshot::Snapshot(std::shared_ptr<const detail::Opened> opened) noexcept
    : opened_(std::move(opened)) {}

const std::string& Snapshot::name() const noexcept { return opened_->received().entry().name; }
std::uint64_t Snapshot::version() const noexcept { return opened_->received().version; }
std::optional<std::int64_t> Snapshot::step() const noexcept {
  return opened_->received().entry().portion.step;
}
const Metadata& Snapshot::metadata() const noexcept { return opened_->received().metadata; }
bool Snapshot::live() const noexcept { return opened_->received().summary.live; }
bool Snapshot::copied() const noexcept { return opened_->received().summary.copied; }
bool Snapshot::publisher_alive() const noexcept { return opened_->received().publishers_alive(); }
bool Snapshot::contains(std::string_view name) const { return opened_->tensors().contains(name); }
std::size_t Snapshot::size() const noexcept { return opened_->tensors().size(); }

const Tensors& Snapshot::tensors() const {
  if (const auto& name = opened_->received().index->first_special()) {
    static_cast<void>(plain_record(*opened_, *name));
  }
  return opened_->all();
}

const Tensor& Snapshot::operator[](std::string_view name) const {
  return opened_->at(plain_record(*opened_, name));
}

std::vector<Sharded> Snapshot::shards(std::string_view name) const {
  const IndexedTensor& tensor = opened_->find(name);
  std::vector<Sharded> all;
  all.reserve(tensor.records.size());
  for (const TensorRecord* record : tensor.records) {
    all.push_back({opened_->at(*record), tensor.shape, tensor.layout.value_or(Layout::whole()),
                   record->rank()});
  }
  return all;
}

std::vector<std::string> Snapshot::names() const {
  std::vector<std::string> all;
  all.reserve(size());
  for (const auto& [name, tensor] : opened_->tensors()) all.push_back(name);
  return all;
}

Snapshot Snapshot::with_private(const std::vector<std::string>& names) const {
  return names.empty() ? *this : Snapshot(opened_->with_private(names));
}

void Snapshot::verify() const {
  in_context("verify", name(), [&] {
    const auto& sums = opened_->received().checksums;
    if (size() > 0 &&
        (sums.empty() || std::ranges::count(sums, std::optional<std::uint64_t>()) > 0)) {
      fail<InvalidArgument>("it has no checksums; publish every part with checksum=True");
    }
    opened_->check_sums(opened_->records());
  });
}

}  // namespace tensorbus
