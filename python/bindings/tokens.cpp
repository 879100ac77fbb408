#include <array>
#include <tensorbus/bus.hpp>
#include <tensorbus/remote.hpp>
#include <tensorbus/tokens.hpp>

#include "arguments.hpp"
#include "channel.hpp"
#include "host_array.hpp"
#include "step.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorbus::python {
namespace {

/// The tensors of a send, in the order of its parameters.
enum Column : std::uint8_t {
  tokens_column,
  counts_column,
  ids_column,
  states_column,
  stop_column,
  top_tokens_column,
  top_logprobs_column,
  column_count,
};

using Objects = std::array<nb::handle, column_count>;

/// The base of tensorbus.TokenWriter. It calls _sending.py only for unusual arguments.
class StepWriter : public Writing<TokenWriter> {
 public:
  StepWriter(const Bus& bus, std::string_view name, const TokenWriterOptions& options,
             nb::object helpers)
      : Writing([&] { return bus.token_writer(name, options); }),
        name_(name),
        helpers_(std::move(helpers)),
        tensor_class_(helpers_.attr("Tensor")),
        access_to_(helpers_.attr("access_to")) {}

  [[nodiscard]] bool send(const Objects& objects, nb::handle timeout, nb::handle stream) const {
    if (!end().enabled()) return true;
    const Duration patience = read_timeout(timeout);
    if (const auto sent = try_send(objects, patience, stream, false)) return *sent;
    nb::list given;
    for (const nb::handle object : objects) given.append(object);
    const nb::tuple converted(helpers_.attr("convert_step")(name_, given, stream));
    Objects plain;
    for (std::size_t column = 0; column < column_count; ++column) {
      plain.at(column) = converted[column];
    }
    if (const auto sent = try_send(plain, patience, converted[plain.size()], true)) return *sent;
    throw Error("send: an argument could not be converted");
  }

 private:
  [[nodiscard]] std::optional<bool> try_send(const Objects& objects, Duration timeout,
                                             nb::handle stream, bool converted) const {
    ArgumentReader reader(tensor_class_, access_to_);
    std::array<HostArray, column_count> held;
    std::array<std::optional<Tensor>, column_count> tensors;
    for (std::size_t column = 0; column < column_count; ++column) {
      const nb::handle object = objects.at(column);
      if (object.is_none() || (column == stop_column && PyBool_Check(object.ptr()))) continue;
      std::optional<Tensor>& tensor = tensors.at(column);
      tensor = held.at(column).read_tensor(object);
      if (!tensor) tensor = reader.read_tensor(object);
      if (!tensor) return std::nullopt;
    }
    const std::optional<Tensor>& tokens = tensors[tokens_column];
    if (!tokens) return std::nullopt;
    StepOptions options{
        std::move(tensors[ids_column]),        std::move(tensors[states_column]),
        std::move(tensors[top_tokens_column]), std::move(tensors[top_logprobs_column]),
        objects[stop_column].ptr() == Py_True, timeout};
    if (auto& stop = tensors[stop_column]) options.stop = std::move(*stop);
    options.stream = converted ? nb::cast<std::optional<Stream>>(stream)
                               : read_stream(stream, reader, tokens->device());
    const WithoutGil released;
    return end().send(*tokens, tensors[counts_column], options);
  }

  [[nodiscard]] std::optional<Stream> read_stream(nb::handle stream, const ArgumentReader& reader,
                                                  Device device) const {
    if (!stream.is_none()) {
      return nb::cast<std::optional<Stream>>(helpers_.attr("parse_stream")(name_, stream, device));
    }
    // On another device, the tensor is the fault to report, and not its stream.
    const std::optional<Stream>& current = reader.stream();
    return current && current->device() == device ? current : std::nullopt;
  }

  std::string name_;
  nb::object helpers_;
  nb::object tensor_class_;
  nb::object access_to_;
};

/// The base of tensorbus.TokenReader.
struct StepReader {
  StepReader(const auto& bus, std::string_view name, int index, nb::handle timeout)
      : end(without_gil([&, options = ReaderOptions{index, read_timeout(timeout)}] {
          return bus.token_reader(name, options);
        })) {}

  void move_on() noexcept { in_hand.reset(); }
  StepCopy present(Step step) {
    StepCopy copy(step);
    in_hand = std::move(step);
    return copy;
  }

  TokenReader end;
  /// So that a reader that is killed while it handles a step leaves that to its replacement.
  std::optional<Step> in_hand;
};

constexpr const char* send_signature =
    "def send(self, tokens: object, counts: object = None, request_ids: object = None,"
    " states: object = None, stop: object = False, top_tokens: object = None,"
    " top_logprobs: object = None, timeout: float | None = None, stream: object = None) -> bool";

constexpr const char* send_help =
    "Sends the first counts[slot] of each row of tokens[batch, width], or with no counts, whole\n"
    "rows. Returns False if the step was dropped.\n\n"
    "If the tokens are on an accelerator, it queues one kernel and returns True. `stream` is by\n"
    "default the current stream of the tensors' framework, else the device's default stream.";

}  // namespace

void bind_tokens(nb::module_& module) {
  bind_steps(module);
  nb::class_<TokenWriterOptions>(module, "TokenWriterOptions")
      .def(
          "__init__",
          [](TokenWriterOptions* self, int max_batch, int max_tokens, bool enabled,
             std::optional<Device> device, const WriterOptions& ring) {
            new (self) TokenWriterOptions{max_batch,     max_tokens,   enabled,     device,
                                          ring.capacity, ring.readers, ring.on_full};
          },
          "max_batch"_a, "max_tokens"_a, "enabled"_a, "device"_a.none(), "ring"_a);
  bind_writing<StepWriter>(module, "StepWriter")
      .def(nb::init<const Bus&, std::string_view, const TokenWriterOptions&, nb::object>(), "bus"_a,
           "name"_a, "options"_a, "helpers"_a)
      .def(
          "send",
          [](const StepWriter& self, nb::handle tokens, nb::handle counts, nb::handle ids,
             nb::handle states, nb::handle stop, nb::handle top_tokens, nb::handle top_logprobs,
             nb::handle timeout, nb::handle stream) {
            return self.send({tokens, counts, ids, states, stop, top_tokens, top_logprobs}, timeout,
                             stream);
          },
          "tokens"_a.none(), "counts"_a = nb::none(), "request_ids"_a = nb::none(),
          "states"_a = nb::none(), "stop"_a.none() = false, "top_tokens"_a = nb::none(),
          "top_logprobs"_a = nb::none(), "timeout"_a = nb::none(), "stream"_a = nb::none(),
          nb::sig(send_signature), send_help);
  bind_reading<StepReader>(module, "StepReader",
                           "def receive(self, timeout: float | None = None) -> Step")
      .def(nb::init<const Bus&, std::string_view, int, nb::handle>(), "bus"_a, "name"_a, "index"_a,
           "timeout"_a.none())
      .def(nb::init<const RemoteBus&, std::string_view, int, nb::handle>(), "bus"_a, "name"_a,
           "index"_a, "timeout"_a.none());
}

}  // namespace tensorbus::python
