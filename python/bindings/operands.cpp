#include "operands.hpp"

#include <algorithm>

namespace nb = nanobind;

namespace tensorbus::python {
namespace {

struct Helpers {
  nb::handle module = nb::module_::import_("tensorbus._operands").release();
  nb::handle tensor_class = nb::getattr(module, "Tensor").release();
  nb::handle stream_class = nb::getattr(module, "Stream").release();
  nb::handle access_to = nb::getattr(module, "access_to").release();
};

/// The GIL guards it. A static's own guard would be held through an import, which may give that up.
const Helpers& helpers() {
  static std::optional<Helpers> found;
  if (!found) found = Helpers();
  return *found;
}

nb::object current_error() try { throw; } catch (const nb::python_error& error) {
  return nb::borrow(error.value());
} catch (const Error& error) {
  return helpers().module.attr("type_of")(static_cast<int>(error.kind()))(error.what());
} catch (const std::exception& error) {
  return helpers().module.attr("type_of")(static_cast<int>(ErrorKind::other))(error.what());
}

}  // namespace

Operands::Operands(nb::handle stream)
    : stream_argument_(stream), reader_(helpers().tensor_class, helpers().access_to) {}

Tensor Operands::read(nb::handle object, const char* role) { return take(object, role, false); }
Tensor Operands::write(nb::handle object, const char* role) { return take(object, role, true); }

Tensor Operands::take(nb::handle object, const char* role, bool writes) {
  std::optional<Tensor> tensor = arrays_.at(arrays_used_++).read_array(object, writes);
  if (!tensor) tensor = reader_.read_tensor(object);
  if (!tensor) {
    const nb::tuple taken(helpers().module.attr("take")(object, role, writes, stream_argument_));
    tensor = nb::cast<Tensor>(taken[0]);
    if (!stream_) stream_ = nb::cast<std::optional<Stream>>(taken[1]);
  }
  if (!accelerator_ && !tensor->device().is_host()) accelerator_ = tensor->device();
  return *std::move(tensor);
}

nb::object Operands::convert_number(nb::handle value, DType dtype, const char* what) {
  return helpers().module.attr("number")(value, dtype.name(), what);
}

std::vector<std::int64_t> Operands::counts(nb::handle values, const char* what) {
  std::vector<std::int64_t> plain;
  if (PyList_CheckExact(values.ptr()) && nb::try_cast(values, plain, false)) return plain;
  return nb::cast<std::vector<std::int64_t>>(helpers().module.attr("integers")(values, what));
}

std::string_view Operands::text(nb::handle value, const char* what) {
  if (std::string_view plain; nb::try_cast(value, plain, false)) return plain;
  helpers().module.attr("text")(value, what);
  return nb::cast<std::string_view>(value);
}

std::uint8_t Operands::choice(nb::handle value, const char* what,
                              std::span<const std::string_view> choices) {
  const auto found = std::ranges::find(choices, text(value, what));
  if (found == choices.end()) {
    helpers().module.attr("refuse_choice")(value, what,
                                           std::vector(choices.begin(), choices.end()));
  }
  return static_cast<std::uint8_t>(found - choices.begin());
}

void Operands::choose_stream() {
  if (stream_argument_.is_none()) {
    if (reader_.stream()) stream_ = reader_.stream();
  } else if (stream_argument_.type().is(helpers().stream_class)) {
    stream_ = nb::cast<Stream>(stream_argument_.attr("_native"));
  } else {
    stream_ = nb::cast<Stream>(helpers().module.attr("stream_on")(stream_argument_, accelerator_));
  }
}

void Errand::explain_current_error() const {
  const std::optional<Group> group = to_tell != nullptr ? std::optional(*to_tell) : std::nullopt;
  const nb::object error =
      helpers().module.attr("explained")(current_error(), operation, group_name, group);
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

}  // namespace tensorbus::python
