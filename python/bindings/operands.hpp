// Reads the arguments of a group's calls with no Python frame. _operands.py converts the others.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <tensorbus/group.hpp>
#include <vector>

#include "arguments.hpp"
#include "channel.hpp"
#include "host_array.hpp"

namespace tensorbus::python {

/// Serves one call, and keeps what its results refer to. It needs the GIL to be destroyed.
class Operands {
 public:
  /// `stream` is the call's own argument.
  explicit Operands(nanobind::handle stream);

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

  /// Comes after the tensors: a bare handle is on their device, and None means their framework's.
  void choose_stream();
  /// It needs no GIL.
  template <class Options = ReadOptions>
  [[nodiscard]] Options on_stream(Options options = {}) const {
    options.stream = stream_;
    return options;
  }

 private:
  [[nodiscard]] Tensor take(nanobind::handle object, const char* role, bool writes);
  [[nodiscard]] static nanobind::object convert_number(nanobind::handle value, DType dtype,
                                                       const char* what);

  nanobind::handle stream_argument_;
  ArgumentReader reader_;
  std::optional<Device> accelerator_;
  std::optional<Stream> stream_;
  std::array<HostArray, 3> arrays_;
  std::size_t arrays_used_ = 0;
};

/// Which call is being made.
struct Errand {
  const char* operation;
  const std::string& group_name;
  nanobind::handle stream;
  /// For a collective, whose other ranks must hear of wrong arguments.
  const Group* to_tell = nullptr;

  /// `prepare(operands)` reads the arguments, and returns the call to make without the GIL.
  template <class Prepare>
  auto run(Prepare prepare) const {
    Operands operands(stream);
    const auto call = [&] {
      try {
        auto prepared = prepare(operands);
        operands.choose_stream();
        return prepared;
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
