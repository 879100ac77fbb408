// Reads the arguments of a group's calls with no Python frame. _operands.py converts the others.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <tensorbus/group.hpp>
#include <vector>

#include "channel.hpp"
#include "host_array.hpp"

namespace tensorbus::python {

/// Serves one call, and keeps what its results refer to. It needs the GIL to be destroyed.
class Operands {
 public:
  [[nodiscard]] Tensor read(nanobind::handle object, const char* role = "source");
  [[nodiscard]] Tensor write(nanobind::handle object, const char* role = "destination");

  template <class T>
  [[nodiscard]] static T number(nanobind::handle value, const char* what) {
    if (T plain{}; nanobind::try_cast(value, plain, false)) return plain;
    return nanobind::cast<T>(convert_number(value, dtype_of<T>, what));
  }
  [[nodiscard]] static int rank(nanobind::handle value, const char* what = "rank") {
    return number<int>(value, what);
  }
  [[nodiscard]] static std::vector<std::int64_t> counts(nanobind::handle values, const char* what);
  /// The result refers to the object.
  [[nodiscard]] static std::string_view text(nanobind::handle value, const char* what);
  /// The index of a str among the choices.
  [[nodiscard]] static std::uint8_t choice(nanobind::handle value, const char* what,
                                           std::span<const std::string_view> choices);
  static void refuse_stream(nanobind::handle stream);

 private:
  [[nodiscard]] Tensor take(nanobind::handle object, const char* role, bool writes);
  [[nodiscard]] static nanobind::object convert_number(nanobind::handle value, DType dtype,
                                                       const char* what);

  std::array<HostArray, 3> arrays_;
  std::size_t arrays_used_ = 0;
};

/// Which call is being made.
struct Errand {
  const char* operation;
  const std::string& group_name;
  /// For a collective, whose other ranks must hear of wrong arguments.
  const Group* to_tell = nullptr;

  /// `prepare(operands)` reads the arguments, and returns the call to make without the GIL.
  template <class Prepare>
  auto run(Prepare prepare) const {
    Operands operands;
    const auto call = [&] {
      try {
        return prepare(operands);
      } catch (...) {
        explain_current_error();
      }
    }();
    return without_gil(std::cref(call));
  }

  [[noreturn]] void explain_current_error() const;
};

void bind_contexts(nanobind::module_& module, nanobind::class_<Group>& group);

}  // namespace tensorbus::python
