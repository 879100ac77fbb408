#include <nanobind/stl/variant.h>

#include <tensorbus/token_queue.hpp>

#include "bindings.hpp"
#include "interpreter.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorbus::python {
namespace {

using fastdeploy::KeyScheme;
using fastdeploy::QueueFormat;
using fastdeploy::QueueReader;
using fastdeploy::QueueStep;
using fastdeploy::QueueWriter;
using Seconds = std::optional<double>;

Duration to_duration(Seconds seconds) { return seconds ? Duration(*seconds) : forever; }

void send(const QueueWriter& writer, const Tensor& tokens, const std::optional<Tensor>& counts,
          const std::optional<Tensor>& states, const std::variant<bool, Tensor>& stop,
          Seconds timeout, const std::optional<Stream>& stream) {
  writer.send(tokens, counts, {states, stop, to_duration(timeout), stream});
}

void reschedule(const QueueWriter& writer, const std::vector<int>& values, Seconds timeout) {
  std::vector<SlotState> states;
  states.reserve(values.size());
  for (const int value : values) states.push_back(static_cast<SlotState>(value));
  writer.reschedule(states, to_duration(timeout));
}

std::vector<int> states_of(const QueueStep& step) {
  std::vector<int> values;
  values.reserve(step.states.size());
  for (const SlotState state : step.states) values.push_back(static_cast<int>(state));
  return values;
}

void bind_writer(nb::module_& module) {
  nb::class_<QueueWriter>(module, "QueueWriter")
      .def(
          "__init__",
          [](QueueWriter* self, std::int32_t key, QueueFormat format, bool enabled,
             std::optional<std::int32_t> message_id) {
            new (self) QueueWriter(key, {format, enabled, message_id});
          },
          "key"_a, "format"_a, "enabled"_a, "message_id"_a.none())
      .def("send", &send, "tokens"_a, "counts"_a.none(), "states"_a.none(), "stop"_a,
           "timeout"_a.none(), "stream"_a.none(), Blocking())
      .def("reschedule", &reschedule, "states"_a, "timeout"_a.none(), Blocking())
      .def_prop_ro("enabled", &QueueWriter::enabled)
      .def_prop_ro("discarded", &QueueWriter::discarded);
}

void bind_reader(nb::module_& module) {
  nb::class_<QueueStep>(module, "QueueStep")
      .def_ro("tokens", &QueueStep::tokens)
      .def_prop_ro("states", &states_of)
      .def_ro("stop", &QueueStep::stop)
      .def_ro("message_id", &QueueStep::message_id);
  nb::class_<QueueReader>(module, "QueueReader")
      .def(nb::init<std::int32_t, QueueFormat>(), "key"_a, "format"_a)
      .def(
          "receive",
          [](const QueueReader& self, Seconds timeout) {
            return self.receive(to_duration(timeout));
          },
          "timeout"_a.none(), Blocking());
}

}  // namespace

void bind_token_queues(nb::module_& module) {
  nb::enum_<KeyScheme>(module, "KeyScheme")
      .value("ftok", KeyScheme::ftok)
      .value("custom_ftok", KeyScheme::custom_ftok);
  nb::enum_<QueueFormat>(module, "QueueFormat")
      .value("speculative", QueueFormat::speculative)
      .value("plain", QueueFormat::plain)
      .value("plain_256", QueueFormat::plain_256);
  module.def(
      "queue_key",
      [](const std::filesystem::path& path, std::optional<std::int32_t> id, KeyScheme scheme) {
        return fastdeploy::queue_key(path, {id, scheme});
      },
      "path"_a, "id"_a.none(), "scheme"_a, Blocking());
  module.def("remove_queue", &fastdeploy::remove_queue, "key"_a);
  bind_writer(module);
  bind_reader(module);
}

}  // namespace tensorbus::python
