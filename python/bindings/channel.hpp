// What the bindings of channels and of token streams share.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <tensorbus/channel.hpp>
#include <tensorbus/error.hpp>
#include <utility>

#include "bindings.hpp"
#include "interpreter.hpp"

namespace tensorbus::python {

void bind_messages(nanobind::module_& module);
void bind_steps(nanobind::module_& module);

/// Reads a `timeout=` argument.
[[nodiscard]] Duration read_timeout(nanobind::handle timeout);

/// A view of memory that `owner` keeps mapped.
[[nodiscard]] nanobind::memoryview view_of(std::span<const std::byte> memory, bool writable,
                                           std::shared_ptr<const void> owner);

/// Lets a message be released while Python still refers to it.
struct HeldMessage {
  [[nodiscard]] const Message& get() const;

  std::optional<Message> message;
  std::uint64_t sequence;
  std::uint64_t dropped;
};

template <class Make>
auto without_gil(Make make) {
  const WithoutGil released;
  return make();
}

/// Holds a Writer or a TokenWriter, whose destructor waits for queued work.
template <class End>
class Writing {
 public:
  template <class Make>
  explicit Writing(Make make) : end_(without_gil(make)) {}
  ~Writing() {
    const WithoutGil released;
    end_.reset();
  }
  Writing(const Writing&) = delete;
  Writing(Writing&&) = delete;
  Writing& operator=(const Writing&) = delete;
  Writing& operator=(Writing&&) = delete;

  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): only the destructor empties it.
  [[nodiscard]] const End& end() const noexcept { return *end_; }

 private:
  std::optional<End> end_;
};

template <class Self>
nanobind::class_<Self> bind_writing(nanobind::module_& module, const char* name) {
  return nanobind::class_<Self>(module, name)
      .def_prop_ro(
          "dropped", [](const Self& self) { return self.end().dropped(); },
          "How many messages have been dropped.")
      .def(
          "check", [](const Self& self) { self.end().check(); },
          "Raises if queued work has failed, which ends the channel. Every send does so too.")
      .def(
          "close", [](const Self& self) { self.end().close(); }, Blocking(),
          "Waits for what is queued on streams. Readers get the rest, and then Closed.")
      .def(
          "abort", [](const Self& self) { self.end().abort(); }, Blocking(),
          "Readers get what has been delivered, and then PeerDied.");
}

/// `Self` has a Reader or a TokenReader as `end`. Its `present` turns what that gives into what
/// Python gets, and its `move_on` is called before each receive.
template <class Self>
struct Reading {
  static auto try_receive(Self& self) {
    self.move_on();
    auto item = self.end.try_receive();
    return item ? std::optional(self.present(std::move(*item))) : std::nullopt;
  }

  /// Giving up the GIL can cost a whole switch interval, so only a wait does.
  static auto receive(Self& self, nanobind::handle timeout) {
    const Duration patience = read_timeout(timeout);
    if (auto ready = try_receive(self)) return std::move(*ready);
    return self.present(without_gil([&] { return self.end.receive(patience); }));
  }

  static auto next(Self& self) try {
    return receive(self, nanobind::none());
  } catch (const Closed&) {
    // This throws in a forked child, which must not take its refusal for the channel's end.
    static_cast<void>(self.end.dropped());
    throw nanobind::stop_iteration();
  }

  static void close(Self& self) {
    without_gil([&] { self.end.close(); });
    self.move_on();
  }
};

template <class Self>
nanobind::class_<Self> bind_reading(nanobind::module_& module, const char* name,
                                    const char* receive_signature) {
  using namespace nanobind::literals;
  return nanobind::class_<Self>(module, name)
      .def("receive", &Reading<Self>::receive, "timeout"_a = nanobind::none(),
           nanobind::sig(receive_signature),
           "Waits for the next one. After the last it raises Closed, or PeerDied if the writer\n"
           "did not close the channel.")
      .def("__next__", &Reading<Self>::next)
      .def("_try_receive", &Reading<Self>::try_receive)
      .def("_close", &Reading<Self>::close)
      .def(
          "fileno", [](const Self& self) { return self.end.descriptor(); },
          "Readable whenever a message or the end is waiting, and on rare occasions besides.")
      .def_prop_ro(
          "dropped", [](const Self& self) { return self.end.dropped(); },
          "How many messages have been dropped, including any after the last that was delivered.");
}

}  // namespace tensorbus::python
