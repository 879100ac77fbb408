#include "channel.hpp"

#include <cstdint>
#include <tensorbus/bus.hpp>
#include <tensorbus/remote.hpp>

#include "host_array.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorbus::python {
namespace {

/// Views of a claim keep its memory, but must not keep the writer's turn.
class HeldClaim {
 public:
  explicit HeldClaim(Claim claim) : claim_(std::make_shared<Claim>(std::move(claim))) {}
  ~HeldClaim() {
    if (claim_) claim_->abort();
  }
  HeldClaim(HeldClaim&&) noexcept = default;
  HeldClaim(const HeldClaim&) = delete;
  HeldClaim& operator=(const HeldClaim&) = delete;
  HeldClaim& operator=(HeldClaim&&) = delete;

  [[nodiscard]] nb::memoryview data() const { return view_of(claim_->bytes(), true, claim_); }
  [[nodiscard]] Tensor tensor(std::string_view name) const { return (*claim_)[name]; }
  bool commit(std::optional<std::size_t> used) { return claim_->commit(used); }
  void abort() { claim_->abort(); }

 private:
  std::shared_ptr<Claim> claim_;
};

/// The base of tensorbus.Writer. It calls _sending.py only for what is not plain bytes.
class MessageWriter : public Writing<Writer> {
 public:
  MessageWriter(const Bus& bus, std::string_view name, const WriterOptions& options,
                nb::object helpers)
      : Writing([&] { return bus.writer(name, options); }),
        name_(name),
        helpers_(std::move(helpers)) {}

  [[nodiscard]] bool send(nb::handle message, nb::handle timeout, nb::handle stream) const {
    SendOptions options{.timeout = read_timeout(timeout)};
    if (HostArray array; stream.is_none()) {
      if (const auto bytes = array.read_bytes(message)) return send_now(*bytes, options);
    }
    const nb::object converted = helpers_.attr("convert_message")(name_, message, stream);
    options.stream = nb::cast<std::optional<Stream>>(converted[1]);
    const nb::object content = converted[0];
    if (nb::isinstance<nb::dict>(content)) return send_now(nb::cast<Tensors>(content), options);
    const auto tensor = nb::cast<Tensor>(content);
    const auto* data = static_cast<const std::byte*>(tensor.data<const void>());
    return send_now(std::span(data, static_cast<std::size_t>(tensor.nbytes())), options);
  }

  [[nodiscard]] HeldClaim claim_bytes(std::size_t bytes, nb::handle timeout,
                                      const std::optional<Stream>& stream) const {
    const SendOptions options{read_timeout(timeout), stream};
    return HeldClaim(without_gil([&] { return end().claim(bytes, options); }));
  }

  [[nodiscard]] HeldClaim claim_tensors(
      const std::map<std::string, std::pair<Shape, DType>>& described, nb::handle timeout,
      const std::optional<Stream>& stream) const {
    TensorSpecs specs;
    for (const auto& [key, spec] : described) {
      specs.emplace(key, TensorSpec{spec.first, spec.second});
    }
    const SendOptions options{read_timeout(timeout), stream};
    return HeldClaim(without_gil([&] { return end().claim(specs, options); }));
  }

 private:
  template <class Content>
  [[nodiscard]] bool send_now(const Content& content, const SendOptions& options) const {
    const WithoutGil released;
    return end().send(content, options);
  }

  std::string name_;
  nb::object helpers_;
};

/// The base of tensorbus.Reader.
struct MessageReader {
  MessageReader(const auto& bus, std::string_view name, int index, nb::handle timeout)
      : end(without_gil([&, options = ReaderOptions{index, read_timeout(timeout)}] {
          return bus.reader(name, options);
        })) {}

  static void move_on() noexcept {}
  static HeldMessage present(Message message) {
    const std::uint64_t sequence = message.sequence();
    const std::uint64_t dropped = message.dropped();
    return {std::move(message), sequence, dropped};
  }

  Reader end;
};

constexpr const char* send_help =
    "Copies a message into the ring. Returns False if it was dropped.\n\n"
    "A dict of host tensors arrives as tensors. Any other DLPack or buffer object arrives as its\n"
    "bytes, in row-major order. `timeout` covers the wait for room. With `stream`, readers get it\n"
    "only once the work queued there has ended.";

void bind_writer(nb::module_& module) {
  nb::class_<WriterOptions>(module, "WriterOptions")
      .def(
          "__init__",
          [](WriterOptions* self, std::int64_t capacity, int readers, bool drops) {
            new (self) WriterOptions{capacity, readers, drops ? OnFull::drop : OnFull::block};
          },
          "capacity"_a, "readers"_a, "drops"_a);
  nb::class_<HeldClaim>(module, "Claim")
      .def("data", &HeldClaim::data)
      .def("tensor", &HeldClaim::tensor, "name"_a)
      .def("commit", &HeldClaim::commit, "used"_a.none(), Blocking())
      .def("abort", &HeldClaim::abort);
  bind_writing<MessageWriter>(module, "MessageWriter")
      .def(nb::init<const Bus&, std::string_view, const WriterOptions&, nb::object>(), "bus"_a,
           "name"_a, "options"_a, "helpers"_a)
      .def("send", &MessageWriter::send, "message"_a.none(), "timeout"_a = nb::none(),
           "stream"_a = nb::none(),
           nb::sig("def send(self, message: object, timeout: float | None = None,"
                   " stream: object = None) -> bool"),
           send_help)
      .def("_claim_bytes", &MessageWriter::claim_bytes, "size"_a, "timeout"_a.none(),
           "stream"_a.none())
      .def("_claim_tensors", &MessageWriter::claim_tensors, "specs"_a, "timeout"_a.none(),
           "stream"_a.none());
}

void bind_status(nb::module_& module) {
  nb::class_<ChannelStatus::Reader>(module, "ReaderStatus")
      .def_ro("backlog", &ChannelStatus::Reader::backlog)
      .def_ro("pid", &ChannelStatus::Reader::pid);
  nb::class_<ChannelStatus>(module, "ChannelStatus")
      .def_ro("has_steps", &ChannelStatus::has_steps)
      .def_prop_ro("state",
                   [](const ChannelStatus& self) {
                     if (self.state == ChannelState::open) return "open";
                     return self.state == ChannelState::closed ? "closed" : "broken";
                   })
      .def_ro("capacity", &ChannelStatus::capacity)
      .def_ro("sent", &ChannelStatus::sent)
      .def_ro("dropped", &ChannelStatus::dropped)
      .def_ro("readers", &ChannelStatus::readers);
}

}  // namespace

Duration read_timeout(nb::handle timeout) {
  if (timeout.is_none()) return forever;
  if (PyFloat_CheckExact(timeout.ptr()) || PyLong_CheckExact(timeout.ptr())) {
    if (double seconds = 0; nb::try_cast(timeout, seconds) && seconds >= 0) {
      return Duration(seconds);
    }
  }
  const nb::object checked = nb::module_::import_("tensorbus._check").attr("timeout")(timeout);
  return checked.is_none() ? forever : Duration(nb::cast<double>(checked));
}

void bind_channels(nb::module_& module) {
  bind_status(module);
  bind_messages(module);
  bind_writer(module);
  bind_reading<MessageReader>(module, "MessageReader",
                              "def receive(self, timeout: float | None = None) -> Message")
      .def(nb::init<const Bus&, std::string_view, int, nb::handle>(), "bus"_a, "name"_a, "index"_a,
           "timeout"_a.none())
      .def(nb::init<const RemoteBus&, std::string_view, int, nb::handle>(), "bus"_a, "name"_a,
           "index"_a, "timeout"_a.none());
}

}  // namespace tensorbus::python
