// The links that need no other library.
#pragma once

#include <atomic>

#include "messages/link.hpp"
#include "system_v.hpp"

class Ours final : public Link {
 public:
  Ours(const tb::Bus& bus, int side)
      : note_writer_(bus.writer("notes" + std::to_string(side))),
        step_writer_(bus.token_writer("steps" + std::to_string(side))),
        note_reader_(bus.reader("notes" + std::to_string(1 - side))),
        step_reader_(bus.token_reader("steps" + std::to_string(1 - side))) {}

  void send(const Note& note) override { note_writer_.send(std::as_bytes(std::span(note))); }
  void send(const FullStep& step) override {
    const auto& [tokens, counts] = tensors_of(step.decoded);
    step_writer_.send(tokens, counts);
  }

  bool receive(const Note& expected) override {
    return same(note_reader_.receive().bytes(), expected);
  }
  bool receive(const FullStep& expected) override {
    const tb::Step step = step_reader_.receive();
    return same(std::as_bytes(step.counts()), expected.packed.counts) &&
           same(std::as_bytes(step.tokens()), expected.packed.tokens);
  }

 private:
  using Tensors = std::pair<tb::Tensor, std::optional<tb::Tensor>>;

  template <class T>
  static bool same(std::span<const std::byte> found, const T& expected) {
    return found.size() == sizeof(T) && std::memcmp(found.data(), &expected, sizeof(T)) == 0;
  }

  /// An engine has its tensors already.
  const Tensors& tensors_of(const Decoded& step) {
    if (const auto found = tensors_.find(&step); found != tensors_.end()) return found->second;
    const Tensors tensors{tb::from_blob(step.tokens.data(), {batch, width}, tb::int64),
                          tb::from_blob(step.counts.data(), {batch}, tb::int32)};
    return tensors_.emplace(&step, tensors).first->second;
  }

  tb::Writer note_writer_;
  tb::TokenWriter step_writer_;
  tb::Reader note_reader_;
  tb::TokenReader step_reader_;
  std::map<const Decoded*, Tensors> tensors_;
};

class QueuePair {
 public:
  QueuePair(const SystemV& out, const SystemV& in, bool polls)
      : out_(out), in_(in), polls_(polls) {}

  template <class T>
  void send(const auto& fill) {
    fill(envelope<T>().body);
    out_.send(envelope<T>(), polls_);
  }

  template <class T>
  bool receive(const auto& look) {
    in_.receive(envelope<T>(), polls_);
    return look(envelope<T>().body);
  }

 private:
  template <class T>
  SystemV::Envelope<T>& envelope() {
    return std::get<SystemV::Envelope<T>>(envelopes_);
  }

  const SystemV& out_;
  const SystemV& in_;
  bool polls_;
  std::tuple<SystemV::Envelope<Note>, SystemV::Envelope<UpstreamStep>> envelopes_;
};

/// The limit, and no queue: the sides must take turns. A note is one word, in a cache line that
/// goes back and forth, and a step is a buffer that the same word announces.
class BareMemory final : public Link {
 public:
  struct Shared {
    alignas(128) std::atomic<std::uint64_t> word;
    alignas(128) UpstreamStep step;
  };

  explicit BareMemory(Shared& shared) : shared_(shared) {}

  void send(const Note& /*note*/) override { pass(); }
  void send(const FullStep& step) override {
    shared_.step.pack(step.decoded);
    pass();
  }
  bool receive(const Note& /*expected*/) override { return await(); }
  bool receive(const FullStep& expected) override {
    return await() && std::memcmp(&shared_.step, &expected.packed, sizeof expected.packed) == 0;
  }

 private:
  void pass() { shared_.word.store(++turn_, std::memory_order_release); }

  bool await() {
    std::uint64_t found = turn_;
    while (found == turn_) found = shared_.word.load(std::memory_order_acquire);
    return found == ++turn_;
  }

  Shared& shared_;
  std::uint64_t turn_ = 0;
};
