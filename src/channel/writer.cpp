#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "channel/bundle.hpp"
#include "channel/sender.hpp"
#include "tensor/copy.hpp"

namespace tensorbus {

/// The inside of a Claim.
struct detail::Claimed {
  Claimed(std::shared_ptr<Sender> owner, std::size_t size, const SendOptions& options)
      : sender(std::move(owner)),
        turn(std::make_unique<Sender::Turn>(*sender, options.timeout)),
        bytes(turn->claim(size)),
        memory(turn->memory()),
        stream(options.stream) {}

  std::shared_ptr<Sender> sender;
  /// Null once the claim has ended.
  std::unique_ptr<Sender::Turn> turn;
  std::span<std::byte> bytes;
  /// It outlasts the turn, because a binding cannot take back the views that it has given out.
  std::shared_ptr<const void> memory;
  std::optional<Stream> stream;
  std::optional<Tensors> tensors;
};

using detail::Claimed;

namespace {

std::unique_ptr<Claimed> claim_for(const std::shared_ptr<Sender>& sender, const Bundle& bundle,
                                   const SendOptions& options) {
  auto claimed = std::make_unique<Claimed>(sender, bundle.bytes(), options);
  bundle.write_table(claimed->bytes);
  claimed->tensors = bundle.tensors_in(claimed->bytes.data(), true, claimed->memory);
  return claimed;
}

}  // namespace

bool Writer::send(std::span<const std::byte> bytes, const SendOptions& options) const {
  return in_context("send to", sender_->name(), [&] {
    Sender::Turn turn(*sender_, options.timeout);
    const std::span<std::byte> room = turn.claim(bytes.size());
    if (!bytes.empty()) std::memcpy(room.data(), bytes.data(), bytes.size());
    return turn.commit(bytes.size(), TB_CONTENT_BYTES, options.stream);
  });
}

bool Writer::send(const Tensors& tensors, const SendOptions& options) const {
  return in_context("send to", sender_->name(), [&] {
    const Bundle bundle(tensors);
    const auto claimed = claim_for(sender_, bundle, options);
    // The stream may still be writing pinned memory, and can write no other.
    const bool pinned = std::ranges::any_of(tensors, [](const auto& named) {
      return named.second.memory_kind() == MemoryKind::pinned;
    });
    CopyBatch batch({.stream = pinned ? options.stream : std::nullopt});
    for (const auto& [name, tensor] : tensors) {
      batch.add(View::of(claimed->tensors->at(name)), View::of(tensor));
    }
    batch.run();
    return claimed->turn->commit(bundle.bytes(), TB_CONTENT_TENSORS, options.stream);
  });
}

Claim Writer::claim(std::size_t bytes, const SendOptions& options) const {
  return in_context("claim on", sender_->name(),
                    [&] { return Claim(std::make_unique<Claimed>(sender_, bytes, options)); });
}

Claim Writer::claim(const TensorSpecs& specs, const SendOptions& options) const {
  return in_context("claim on", sender_->name(),
                    [&] { return Claim(claim_for(sender_, Bundle(specs), options)); });
}

std::uint64_t Writer::dropped() const { return sender_->ring().dropped(); }

void Writer::check() const {
  in_context("channel", sender_->name(), [&] { sender_->check(); });
}

void Writer::close() const {
  in_context("close", sender_->name(), [&] { sender_->close(); });
}

void Writer::abort() const noexcept { sender_->abort(); }

Claim::Claim(std::unique_ptr<Claimed> claimed) noexcept : claimed_(std::move(claimed)) {
  claimed_->turn->lend();
}

Claim::Claim(Claim&&) noexcept = default;
Claim& Claim::operator=(Claim&&) noexcept = default;
Claim::~Claim() = default;

Claimed& Claim::claimed() const {
  if (!claimed_ || !claimed_->turn) fail<Closed>("the claim has been committed or aborted");
  static_cast<void>(claimed_->sender->ring());
  return *claimed_;
}

std::span<std::byte> Claim::bytes() const {
  if (claimed().tensors) fail<InvalidArgument>("the claim is for tensors, not for bytes");
  return claimed_->bytes;
}

const Tensors& Claim::tensors() const {
  if (!claimed().tensors) fail<InvalidArgument>("the claim is for bytes, not for tensors");
  return *claimed_->tensors;
}

Tensor Claim::operator[](std::string_view name) const {
  const auto found = tensors().find(name);
  if (found == tensors().end()) fail<NotFound>("the claim has no tensor {}", quote(name));
  return found->second;
}

bool Claim::commit(std::optional<std::size_t> used) {
  if (used && *used > bytes().size()) {
    fail<InvalidArgument>("commit: {} bytes were claimed, not {}", bytes().size(), *used);
  }
  const std::uint32_t content = claimed().tensors ? TB_CONTENT_TENSORS : TB_CONTENT_BYTES;
  const std::shared_ptr<Sender> sender = std::move(claimed_->sender);
  const std::unique_ptr<Sender::Turn> turn = std::move(claimed_->turn);
  return in_context("commit to", sender->name(), [&] {
    turn->take_back();
    return turn->commit(used.value_or(claimed_->bytes.size()), content, claimed_->stream);
  });
}

void Claim::abort() noexcept {
  if (!claimed_) return;
  claimed_->turn.reset();
  claimed_->sender.reset();
}

}  // namespace tensorbus
