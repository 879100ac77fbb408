#include "snapshot/staged.hpp"

#include "base/error.hpp"
#include "device/registry.hpp"
#include "snapshot/pin.hpp"
#include "tensor/copy.hpp"

namespace tensorbus {
namespace {

/// What a draft's tensors keep alive. A forked child gets the memory only while there are any.
class Exposure : Immovable {
 public:
  Exposure(std::shared_ptr<Segment> segment, const keeper::Ledger& ledger)
      : pin_(ledger.pin_for_publisher(), segment->share().backend->is_host()),
        segment_(std::move(segment)) {
    segment_->inherit(true);
  }
  ~Exposure() { segment_->inherit(false); }

 private:
  Pin pin_;
  std::shared_ptr<Segment> segment_;
};

/// Where a version keeps the bytes of a device's tensors.
Backend& home_of(Backend& device, const Terms& terms) {
  if (device.device().supports(Capability::sharing)) return device;
  if (!terms.writable) return host_backend();
  fail<Unsupported>(
      "{} has no memory that processes can share, so each reader gets its own copy and "
      "writable=True cannot work; publish a new version for each change, or use device=\"cpu\"",
      device.name());
}

}  // namespace

namespace detail {

Staged::Staged(std::shared_ptr<Publisher> publisher, Terms terms, Arrangement arrangement,
               Reuse reuse)
    : publisher_(std::move(publisher)),
      terms_(std::move(terms)),
      arrangement_(std::move(arrangement)) {
  publisher_->client().check_open();
  for (const auto& [device, bytes] : arrangement_.regions()) {
    Backend& backend = home_of(*device, terms_);
    std::shared_ptr<Segment> segment;
    if (bytes > 0 && backend.is_host() && reuse == Reuse::yes) {
      spares_ = publisher_->spares(terms_);
      segment = spares_->take(bytes);
    }
    if (bytes > 0 && !segment) {
      segment = Segment::allocate(backend, bytes);
      segment->inherit(false);
    }
    bases_.push_back({&backend, segment ? segment->address() : nullptr});
    segments_.push_back(std::move(segment));
  }
}

bool Staged::filled_by_copy() const noexcept {
  return bases_[0].backend != arrangement_.regions()[0].backend;
}

void Staged::expose(std::optional<Stream> stream) {
  stream_ = std::move(stream);
  if (segments_.empty()) return;
  Backend& device = *arrangement_.regions()[0].backend;
  if (filled_by_copy()) {
    for (const TensorRecord& record : arrangement_.records()) {
      tensors_.emplace(record.name,
                       empty(record.geometry.shape, record.geometry.dtype, device.device()));
    }
    return;
  }
  const auto storage = Storage::mapped(
      device, true, segments_[0] ? std::make_shared<Exposure>(segments_[0], ledger_) : nullptr);
  for (const TensorRecord& record : arrangement_.records()) {
    tensors_.emplace(record.name,
                     View{storage, bases_[0].address + record.offset, record.geometry}.tensor());
  }
}

void Staged::copy_from_device() {
  const auto storage = Storage::mapped(host_backend(), true, nullptr);
  CopyBatch batch({.stream = stream_});
  for (const TensorRecord& record : arrangement_.records()) {
    batch.add({storage, bases_[0].address + record.offset, record.geometry},
              View::of(tensors_.at(record.name)));
  }
  batch.run();
}

bool Staged::finish_filling() {
  if (tensors_.empty()) return false;
  const std::weak_ptr<const Storage> storage = View::of(tensors_.begin()->second).storage;
  wait_until_written(tensors_, stream_);
  if (filled_by_copy()) {
    copy_from_device();
    return false;
  }
  if (!terms_.writable) tensors_.clear();
  // A host pin also shows the views of forked children. A device's goes only after a delay.
  return arrangement_.regions()[0].backend->is_host() ? ledger_.pinned() : !storage.expired();
}

std::uint64_t Staged::commit() {
  publisher_->client().check_open();
  Contents contents{{}, arrangement_.records(), arrangement_.nbytes(), finish_filling(), spares_};
  for (std::size_t index = 0; index < segments_.size(); ++index) {
    contents.shares.push_back(segments_[index] ? segments_[index]->share()
                                               : Share{bases_[index].backend});
    contents.devices.push_back(arrangement_.regions()[index].backend);
  }
  contents.bases = bases_;
  const std::uint64_t version = publisher_->commit(terms_, ledger_, std::move(contents));
  committed_ = true;
  for (auto& segment : std::exchange(segments_, {})) {
    if (spares_ && segment && segment->share().backend->is_host()) {
      spares_->add(std::move(segment), ledger_);
    }
  }
  spares_.reset();
  return version;
}

}  // namespace detail

Draft::Draft(std::unique_ptr<detail::Staged> staged) noexcept : staged_(std::move(staged)) {}
Draft::Draft(Draft&&) noexcept = default;
Draft& Draft::operator=(Draft&&) noexcept = default;
Draft::~Draft() = default;

detail::Staged& Draft::staged() const {
  if (staged_) return *staged_;
  fail<Closed>(
      "the draft has been committed or aborted; take its tensors before that, or open its name");
}

const Tensors& Draft::tensors() const { return staged().tensors(); }

Tensor Draft::operator[](std::string_view name) const {
  const auto found = tensors().find(name);
  if (found != tensors().end()) return found->second;
  fail<NotFound>("the draft of {} has no tensor {}", quote(staged().terms().name), quote(name));
}

std::uint64_t Draft::commit() {
  if (staged().committed()) fail<Closed>("the draft has been committed");
  std::unique_ptr<detail::Staged> staged = std::move(staged_);
  const std::uint64_t version =
      in_context("commit", staged->terms().name, [&] { return staged->commit(); });
  if (staged->terms().writable) staged_ = std::move(staged);
  return version;
}

void Draft::abort() noexcept { staged_.reset(); }

}  // namespace tensorbus
