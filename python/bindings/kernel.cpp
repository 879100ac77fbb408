#include <array>
#include <cstdint>
#include <tensorbus/error.hpp>
#include <tensorbus/kernel.hpp>
#include <utility>

#include "arguments.hpp"
#include "bindings.hpp"
#include "interpreter.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorbus::python {
namespace {

/// The base of tensorbus.Kernel. A launch is too short to pass through a Python method, so this one
/// takes the user's arguments, and calls _arguments.py only for the unusual ones.
class Launcher {
 public:
  Launcher(const Module& module, std::string_view name, nb::object helpers)
      : kernel_(module.kernel(name)),
        helpers_(std::move(helpers)),
        tensor_class_(helpers_.attr("Tensor")),
        stream_class_(helpers_.attr("Stream")),
        access_to_(helpers_.attr("access_to")) {}

  [[nodiscard]] const Kernel& kernel() const noexcept { return kernel_; }

  void launch(nb::handle grid, nb::handle block, nb::handle arguments, nb::handle shared_bytes,
              nb::handle stream) const {
    Request request{read_size(grid, "grid"), read_size(block, "block")};
    if (!nb::try_cast(shared_bytes, request.options.shared_bytes, false)) {
      request.options.shared_bytes = nb::cast<std::int64_t>(ask("shared_bytes", shared_bytes));
    }
    request.options.stream = read_stream(stream);
    if (try_launch(request, arguments)) return;
    const nb::object converted = ask("convert", arguments, stream, kernel_.device());
    request.options.stream = nb::cast<std::optional<Stream>>(converted[1]);
    if (!try_launch(request, nb::object(converted[0]))) {
      throw Error("launch: an argument could not be converted");
    }
  }

 private:
  struct Request {
    Dim3 grid;
    Dim3 block;
    LaunchOptions options{};
  };

  template <class... Values>
  nb::object ask(const char* helper, Values... values) const {
    return helpers_.attr(helper)(kernel_.name(), values...);
  }

  [[nodiscard]] Dim3 read_size(nb::handle size, const char* what) const {
    std::array<std::int64_t, 3> lengths{1, 1, 1};
    if (nb::try_cast(size, lengths[0], false)) return lengths[0];
    const Py_ssize_t count = PyTuple_CheckExact(size.ptr()) ? PyTuple_GET_SIZE(size.ptr()) : 0;
    bool plain = count >= 1 && count <= 3;
    for (std::size_t axis = 0; plain && std::cmp_less(axis, count); ++axis) {
      plain = nb::try_cast(nb::handle(PyTuple_GET_ITEM(size.ptr(), axis)), lengths.at(axis), false);
    }
    return plain ? Dim3(lengths[0], lengths[1], lengths[2])
                 : read_size(ask("size", size, what), what);
  }

  [[nodiscard]] std::optional<Stream> read_stream(nb::handle stream) const {
    if (stream.is_none()) return std::nullopt;
    if (stream.type().is(stream_class_)) return nb::cast<Stream>(stream.attr("_native"));
    return nb::cast<std::optional<Stream>>(ask("parse_stream", stream, kernel_.device()));
  }

  [[nodiscard]] bool try_launch(Request request, nb::handle arguments) const {
    if (!PyTuple_CheckExact(arguments.ptr()) && !PyList_CheckExact(arguments.ptr())) return false;
    // Another thread may empty a list while the kernel runs.
    const nb::tuple held(arguments);
    ArgumentReader reader(tensor_class_, access_to_);
    std::vector<Argument> values;
    values.reserve(held.size());
    for (const nb::handle object : held) {
      const std::optional<Argument> value = reader.read(object);
      if (!value) return false;
      values.push_back(*value);
    }
    // On another device, the tensor is the fault to report, and not its stream.
    const std::optional<Stream>& current = reader.stream();
    if (!request.options.stream && current && current->device() == kernel_.device()) {
      request.options.stream = current;
    }
    const WithoutGil released;
    kernel_.launch(request.grid, request.block, values, request.options);
    return true;
  }

  Kernel kernel_;
  nb::object helpers_;
  nb::object tensor_class_;
  nb::object stream_class_;
  nb::object access_to_;
};

constexpr const char* launch_signature =
    "def launch(self, grid: int | collections.abc.Sequence[int],"
    " block: int | collections.abc.Sequence[int], arguments: collections.abc.Sequence[object] = (),"
    " shared_bytes: int = 0, stream: object = None) -> None";

constexpr const char* launch_help =
    "Checks the launch and queues it. On the host, it has ended when this returns.\n\n"
    "`grid` counts blocks and `block` threads, along up to three axes. `stream` is by default the\n"
    "current stream of the tensors' framework, else the device's default stream.";

/// The result waits for no producer, so the tensor must be ready.
Tensor read_only(const Tensor& tensor) {
  return from_blob(tensor.data<const void>(), Shape(tensor.shape().begin(), tensor.shape().end()),
                   tensor.dtype(),
                   {.strides = Strides(tensor.strides().begin(), tensor.strides().end()),
                    .device = tensor.device(),
                    .deleter = [tensor](void*) {}});
}

void bind_arguments(nb::module_& module) {
  module.def("read_only", &read_only, "tensor"_a);
  nb::class_<CupyAccess>(module, "CupyAccess")
      .def(nb::init<std::int32_t, nb::object, nb::object>(), "dlpack_device"_a, "current_stream"_a,
           "parse_dtype"_a);
  nb::class_<Argument>(module, "Argument")
      .def_static("number", &read_number, "value"_a, "dtype"_a)
      .def_static(
          "address",
          // NOLINTNEXTLINE(performance-no-int-to-ptr): Python passes addresses as integers.
          [](std::uintptr_t address) { return Argument(reinterpret_cast<const void*>(address)); },
          "address"_a);
}

void bind_module(nb::module_& module) {
  nb::class_<Module>(module, "Module")
      .def_prop_ro("device", &Module::device)
      .def_prop_ro(
          "log", [](const Module& self) { return nb::bytes(self.log().data(), self.log().size()); })
      .def_prop_ro("cached", &Module::cached);
  module.def(
      "compile",
      [](Device device, std::string_view source, std::vector<std::string> options, std::string name,
         bool cache) {
        return device.compile(source, {std::move(options), std::move(name), cache});
      },
      "device"_a, "source"_a, "options"_a, "name"_a, "cache"_a, Blocking());
}

}  // namespace

void bind_kernels(nb::module_& module) {
  bind_arguments(module);
  bind_module(module);
  nb::class_<Launcher>(module, "Launcher")
      .def(nb::init<const Module&, std::string_view, nb::object>(), "module"_a, "name"_a,
           "helpers"_a)
      .def_prop_ro(
          "name", [](const Launcher& self) { return self.kernel().name(); },
          "Its name in the source.")
      .def_prop_ro(
          "max_threads_per_block",
          [](const Launcher& self) { return self.kernel().max_threads_per_block(); },
          "The device's limit, or less if the kernel needs many registers.")
      .def("launch", &Launcher::launch, "grid"_a.none(), "block"_a.none(),
           "arguments"_a.none() = nb::tuple(), "shared_bytes"_a.none() = 0, "stream"_a = nb::none(),
           nb::sig(launch_signature), launch_help);
}

}  // namespace tensorbus::python
