#include <array>
#include <cstring>
#include <utility>

#include "channel.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorbus::python {
namespace {

/// What a memoryview of a ring refers to.
struct Region {
  std::span<const std::byte> memory;
  bool writable;
  std::shared_ptr<const void> owner;
};

int export_region(PyObject* self, Py_buffer* view, int flags) {
  const Region& region = *nb::inst_ptr<Region>(self);
  return PyBuffer_FillInfo(view, self, const_cast<std::byte*>(region.memory.data()),
                           std::ssize(region.memory), region.writable ? 0 : 1, flags);
}

nb::bytes copy_of(const HeldMessage& held) {
  constexpr std::size_t worth_releasing_gil = std::size_t{256} << 10U;
  const std::span<const std::byte> bytes = held.get().bytes();
  if (bytes.size() < worth_releasing_gil) return nb::bytes(bytes.data(), bytes.size());
  // Another thread may release the message meanwhile.
  const Message kept = held.get();  // NOLINT(performance-unnecessary-copy-initialization)
  auto copy = nb::steal<nb::bytes>(PyBytes_FromStringAndSize(nullptr, std::ssize(bytes)));
  if (!copy.is_valid()) throw nb::python_error();
  char* to = PyBytes_AS_STRING(copy.ptr());
  without_gil([&] { std::memcpy(to, bytes.data(), bytes.size()); });
  return copy;
}

nb::memoryview data_of(const HeldMessage& held) {
  return view_of(held.get().bytes(), false, std::make_shared<Message>(held.get()));
}

nb::object tensor_of(const HeldMessage& held, nb::handle name) {
  std::string_view key;
  if (!nb::try_cast(name, key)) {
    throw InvalidArgument("a message is indexed by a tensor's name; for its bytes, index its data");
  }
  Tensor tensor = held.get()[key];
  return nb::module_::import_("tensorbus._tensor").attr("Tensor")(std::move(tensor));
}

std::vector<std::string> names_of(const HeldMessage& held) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : held.get().tensors()) names.push_back(name);
  return names;
}

nb::typed<nb::iterator, nb::str> iterate(const HeldMessage& held) {
  if (!held.get().has_tensors()) {
    throw InvalidArgument("the message has bytes, not tensors; iterate over its data");
  }
  return nb::iter(nb::cast(names_of(held)));
}

std::string describe(const HeldMessage& held) {
  const char* released = held.message ? "" : ", released";
  return "<tensorbus.Message " + std::to_string(held.sequence) + released + ">";
}

void refuse_pickling(const HeldMessage& /*held*/) {
  throw Unsupported(
      "a Message cannot be pickled, because it lies in the channel's ring; pass bytes(message), "
      "or copies of its tensors");
}

}  // namespace

const Message& HeldMessage::get() const {
  if (!message) throw Closed("message " + std::to_string(sequence) + " has been released");
  return *message;
}

nb::memoryview view_of(std::span<const std::byte> memory, bool writable,
                       std::shared_ptr<const void> owner) {
  return nb::memoryview(nb::cast(Region{memory, writable, std::move(owner)}));
}

void bind_messages(nb::module_& module) {
  static const std::array<PyType_Slot, 2> slots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(export_region)}, {}}};
  const nb::class_<Region> region(module, "Region", nb::type_slots(slots.data()));
  nb::class_<HeldMessage>(
      module, "Message",
      "Bytes or named tensors, read in place. It keeps its room in the ring until it has been\n"
      "released or dropped, and its last view has gone.")
      .def_ro("sequence", &HeldMessage::sequence, "Counts from 0, and counts dropped ones too.")
      .def_ro("dropped", &HeldMessage::dropped, "How many were dropped just before this one.")
      .def_prop_ro(
          "has_tensors", [](const HeldMessage& self) { return self.get().has_tensors(); },
          "False if it has bytes.")
      .def_prop_ro("data", &data_of, "A read-only view of its bytes.")
      .def("__bytes__", &copy_of)
      .def("__getitem__", &tensor_of, "name"_a.none(),
           nb::sig("def __getitem__(self, name: str) -> tensorbus.Tensor"))
      .def("keys", &names_of, "The names of its tensors, sorted.")
      .def("__iter__", &iterate)
      .def(
          "release", [](HeldMessage& self) { self.message.reset(); },
          "Gives up its room, once its views have gone too.")
      .def(
          "__enter__", [](nb::handle self) { return nb::borrow(self); },
          nb::sig("def __enter__(self) -> Message"))
      .def(
          "__exit__", [](HeldMessage& self, const nb::args&) { self.message.reset(); },
          nb::sig("def __exit__(self, *exception: object) -> None"))
      .def("__reduce__", &refuse_pickling, nb::sig("def __reduce__(self) -> typing.NoReturn"))
      .def("__repr__", &describe);
}

}  // namespace tensorbus::python
