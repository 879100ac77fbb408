#include "step.hpp"

#include <array>
#include <cstring>
#include <type_traits>

#include "channel.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorbus::python {
namespace {

template <class T>
T load(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

/// One of a step's arrays, or a part of one. A memoryview would do, if it equalled a list of the
/// same numbers and could be indexed by row.
struct StepArray {
  template <class T>
  static StepArray of(const StepCopy& step, const std::vector<T>& values) {
    const char* format = std::is_same_v<T, float> ? "f"
                         : sizeof(T) == 1         ? "B"
                         : sizeof(T) == 4         ? "i"
                                                  : "l";
    static_assert(sizeof(long) == sizeof(std::int64_t));
    return {step.arrays,
            reinterpret_cast<const std::byte*>(values.data()),
            format,
            1,
            {std::ssize(values), 0},
            {sizeof(T), sizeof(T)}};
  }

  [[nodiscard]] StepArray rows(Py_ssize_t start, Py_ssize_t count, Py_ssize_t step = 1) const {
    StepArray part = *this;
    if (count > 0) part.data += start * strides[0];
    if (count > 1) part.strides[0] *= step;
    part.shape[0] = count;
    return part;
  }

  [[nodiscard]] StepArray row(Py_ssize_t index) const {
    return {owner, data + index * strides[0], format, 1, {shape[1], 0}, {strides[1], strides[1]}};
  }

  [[nodiscard]] nb::object number(Py_ssize_t index) const {
    const std::byte* address = data + index * strides[0];
    switch (*format) {
      case 'i': return nb::int_(load<std::int32_t>(address));
      case 'l': return nb::int_(load<std::int64_t>(address));
      case 'B': return nb::int_(int{load<std::uint8_t>(address)});
      default: return nb::float_(static_cast<double>(load<float>(address)));
    }
  }

  std::shared_ptr<const void> owner;
  const std::byte* data;
  const char* format;
  int rank;
  std::array<Py_ssize_t, 2> shape;
  /// In bytes. The second is always the size of an item.
  std::array<Py_ssize_t, 2> strides;
};

int export_array(PyObject* self, Py_buffer* view, int flags) {
  StepArray& array = *nb::inst_ptr<StepArray>(self);
  const Py_ssize_t row_bytes = array.strides[1] * (array.rank == 2 ? array.shape[1] : 1);
  const bool needs_order = (flags & PyBUF_STRIDES) != PyBUF_STRIDES || (flags & ~PyBUF_FULL) != 0;
  const bool wants_columns = (flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS && array.rank == 2;
  if ((needs_order && array.strides[0] != row_bytes) || wants_columns) {
    view->obj = nullptr;
    PyErr_SetString(PyExc_BufferError, "the array is not contiguous in that order");
    return -1;
  }
  // An empty vector has no address, and some consumers refuse null.
  void* data =
      array.data == nullptr ? static_cast<void*>(&array) : const_cast<std::byte*>(array.data);
  if (PyBuffer_FillInfo(view, self, data, array.shape[0] * row_bytes, 1, flags) != 0) return -1;
  if ((flags & PyBUF_ND) == 0) return 0;
  view->itemsize = array.strides[1];
  view->ndim = array.rank;
  view->shape = array.shape.data();
  if (view->format != nullptr) view->format = const_cast<char*>(array.format);
  if (view->strides != nullptr) view->strides = array.strides.data();
  return 0;
}

nb::list to_list(const StepArray& array) {
  auto list = nb::steal<nb::list>(PyList_New(array.shape[0]));
  if (!list.is_valid()) throw nb::python_error();
  for (Py_ssize_t index = 0; index < array.shape[0]; ++index) {
    nb::object item = array.rank == 1 ? array.number(index) : to_list(array.row(index));
    PyList_SET_ITEM(list.ptr(), index, item.release().ptr());
  }
  return list;
}

nb::object item_of(const StepArray& array, Py_ssize_t index) {
  if (index < 0) index += array.shape[0];
  if (index < 0 || index >= array.shape[0]) throw nb::index_error("the index is out of range");
  return array.rank == 1 ? array.number(index) : nb::cast(array.row(index));
}

StepArray slice_of(const StepArray& array, const nb::slice& slice) {
  Py_ssize_t start = 0;
  Py_ssize_t stop = 0;
  Py_ssize_t step = 0;
  if (PySlice_Unpack(slice.ptr(), &start, &stop, &step) != 0) throw nb::python_error();
  const Py_ssize_t count = PySlice_AdjustIndices(array.shape[0], &start, &stop, step);
  return array.rows(start, count, step);
}

/// A framework's array is left to compare element by element, as it does.
nb::object equals(const StepArray& array, nb::handle other) {
  const bool is_sequence = nb::isinstance<nb::list>(other) || nb::isinstance<nb::tuple>(other);
  if (!is_sequence && (!nb::hasattr(other, "tolist") || nb::hasattr(other, "__array__"))) {
    return nb::not_implemented();
  }
  return nb::bool_(to_list(array).equal(is_sequence ? nb::list(other) : other.attr("tolist")()));
}

/// The counts were checked in the ring, where a broken writer could have changed them since.
const std::vector<std::size_t>& starts_of(const StepCopy& step) {
  StepCopy::Arrays& arrays = *step.arrays;
  if (arrays.starts.empty()) {
    arrays.starts.resize(arrays.counts.size() + 1);
    for (std::size_t slot = 0; slot < arrays.counts.size(); ++slot) {
      arrays.starts[slot + 1] =
          arrays.starts[slot] + static_cast<std::uint32_t>(arrays.counts[slot]);
    }
  }
  if (arrays.starts.back() == arrays.tokens.size()) return arrays.starts;
  throw Corrupt("step " + std::to_string(step.sequence) + " is damaged");
}

StepArray for_slot(const StepCopy& step, StepArray all, std::optional<std::int64_t> slot) {
  if (!slot) return all;
  const std::int64_t batch = std::ssize(step.arrays->counts);
  if (*slot < -batch || *slot >= batch) {
    throw InvalidArgument("there is no slot " + std::to_string(*slot) + " in a batch of " +
                          std::to_string(batch));
  }
  const auto index = static_cast<std::size_t>(*slot < 0 ? *slot + batch : *slot);
  return all.rows(static_cast<Py_ssize_t>(starts_of(step)[index]), step.arrays->counts[index]);
}

StepArray tokens_of(const StepCopy& step, std::optional<std::int64_t> slot) {
  return for_slot(step, StepArray::of(step, step.arrays->tokens), slot);
}

template <auto Member>
StepArray top_of(const StepCopy& step, std::optional<std::int64_t> slot) {
  StepArray all = StepArray::of(step, (*step.arrays).*Member);
  all.rank = 2;
  all.shape = {std::ssize(step.arrays->tokens), static_cast<Py_ssize_t>(step.top_k)};
  all.strides[0] *= all.shape[1];
  return for_slot(step, std::move(all), slot);
}

template <auto Member>
std::optional<StepArray> if_sent(const StepCopy& step) {
  const auto& values = (*step.arrays).*Member;
  return values ? std::optional(StepArray::of(step, *values)) : std::nullopt;
}

std::string describe(const StepCopy& step) {
  return "<tensorbus.Step " + std::to_string(step.sequence) + ", " +
         std::to_string(step.arrays->tokens.size()) + " tokens in " +
         std::to_string(step.arrays->counts.size()) + " slots" + (step.stop ? ", stop>" : ">");
}

void refuse_pickling(nb::handle /*self*/) {
  throw Unsupported("a Step and its arrays cannot be pickled; pass each array's tolist()");
}

template <class T>
std::vector<T> to_vector(std::span<const T> values) {
  return {values.begin(), values.end()};
}

void bind_array(nb::module_& module) {
  static const std::array<PyType_Slot, 3> slots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(export_array)},
       {Py_tp_hash, reinterpret_cast<void*>(PyObject_HashNotImplemented)},
       {}}};
  nb::class_<StepArray>(module, "StepArray", nb::type_slots(slots.data()),
                        "Read-only numbers. It equals a list of the same ones, and numpy.asarray\n"
                        "takes it with no copy.")
      .def("__len__", [](const StepArray& self) { return self.shape[0]; })
      .def("__getitem__", &item_of, nb::sig("def __getitem__(self, index: int, /) -> typing.Any"))
      .def("__getitem__", &slice_of)
      .def(
          "__iter__", [](const StepArray& self) { return nb::iter(to_list(self)); },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[typing.Any]"))
      .def("__eq__", &equals, "other"_a.none(), nb::sig("def __eq__(self, other: object) -> bool"))
      .def("tolist", &to_list, nb::sig("def tolist(self) -> list[typing.Any]"),
           "Its numbers, as Python's.")
      .def("__reduce__", &refuse_pickling, nb::sig("def __reduce__(self) -> typing.NoReturn"))
      .def("__repr__", [](const StepArray& self) { return nb::repr(to_list(self)); });
}

}  // namespace

StepCopy::StepCopy(const Step& step)
    : sequence(step.sequence()),
      dropped(step.dropped()),
      stop(step.stop()),
      top_k(step.top_k()),
      arrays(std::make_shared<Arrays>()) {
  arrays->counts = to_vector(step.counts());
  arrays->tokens = to_vector(step.tokens());
  arrays->top_tokens = to_vector(step.top_tokens());
  arrays->top_logprobs = to_vector(step.top_logprobs());
  if (const auto ids = step.request_ids()) arrays->request_ids = to_vector(*ids);
  if (const auto states = step.states()) arrays->states = to_vector(*states);
}

void bind_steps(nb::module_& module) {
  using Arrays = StepCopy::Arrays;
  bind_array(module);
  nb::class_<StepCopy>(module, "Step", "One step of decoding. It is a copy, which you may keep.")
      .def_ro("sequence", &StepCopy::sequence, "Counts from 0, and counts dropped steps too.")
      .def_ro("dropped", &StepCopy::dropped, "How many were dropped just before this one.")
      .def_ro("stop", &StepCopy::stop, "The writer's stop flag.")
      .def_ro("top_k", &StepCopy::top_k, "0 if no log-probabilities were sent.")
      .def_prop_ro(
          "counts", [](const StepCopy& self) { return StepArray::of(self, self.arrays->counts); },
          "How many tokens each slot of the batch has accepted.")
      .def_prop_ro("request_ids", &if_sent<&Arrays::request_ids>, "One for each slot, or None.")
      .def_prop_ro("states", &if_sent<&Arrays::states>, "A SlotState's value for each, or None.")
      .def("tokens", &tokens_of, "slot"_a = nb::none(),
           "The slot's accepted tokens. With no slot, those of every slot, end to end.")
      .def("top_tokens", &top_of<&Arrays::top_tokens>, "slot"_a = nb::none(),
           "A row of top_k tokens for each of tokens(slot).")
      .def("top_logprobs", &top_of<&Arrays::top_logprobs>, "slot"_a = nb::none(),
           "The log-probabilities of top_tokens(slot).")
      .def("__reduce__", &refuse_pickling, nb::sig("def __reduce__(self) -> typing.NoReturn"))
      .def("__repr__", &describe);
}

}  // namespace tensorbus::python
