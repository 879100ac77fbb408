#include "remote/mirror.hpp"
#include "remote/offered.hpp"

namespace tensorbus {
namespace {

std::shared_ptr<Receiver> attach_remotely(detail::Dialer& dialer, std::string_view name,
                                          const ReaderOptions& options, bool has_steps) {
  return in_context(has_steps ? "token_reader" : "reader", name, [&] {
    check_name(name);
    auto wire = dialer.borrow(0);
    return dialer.at(0, [&] {
      return remote::mirror_channel(std::move(wire), dialer.address(0),
                                    {std::string(name), options.index, has_steps}, options.timeout);
    });
  });
}

}  // namespace

RemoteBus::RemoteBus(const std::vector<std::string>& addresses, const RemoteOptions& options)
    : dialer_(std::make_shared<detail::Dialer>(addresses, options)) {}

RemoteSnapshot RemoteBus::open(std::string_view name, const RemoteOpenOptions& options) const {
  return in_context("open", name, [&] {
    return RemoteSnapshot(os::make_unforked<detail::Offered>(dialer_, std::string(name), options));
  });
}

Reader RemoteBus::reader(std::string_view name, const ReaderOptions& options) const {
  return Reader(attach_remotely(*dialer_, name, options, false));
}

TokenReader RemoteBus::token_reader(std::string_view name, const ReaderOptions& options) const {
  return TokenReader(attach_remotely(*dialer_, name, options, true));
}

const std::string& RemoteSnapshot::name() const noexcept { return offered_->name(); }
std::uint64_t RemoteSnapshot::version() const noexcept { return offered_->first_offer().version; }
std::optional<std::int64_t> RemoteSnapshot::step() const noexcept {
  return offered_->first_offer().step;
}
const Metadata& RemoteSnapshot::metadata() const noexcept { return offered_->metadata(); }

TensorSpecs RemoteSnapshot::specs() const {
  TensorSpecs all;
  for (const auto& [key, tensor] : offered_->index().tensors()) {
    all.emplace_hint(all.end(), key, TensorSpec{tensor.shape, tensor.dtype});
  }
  return all;
}

}  // namespace tensorbus
