#pragma once

#include <nanobind/nanobind.h>

#include <functional>

/// The rules by which the library's threads and waits meet the interpreter.
namespace tensorbus::python {

/// Lets other Python threads run, and Ctrl-C end the library's waits, for as long as it lives.
class WithoutGil {
 public:
  WithoutGil() noexcept;
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil(WithoutGil&&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  WithoutGil& operator=(WithoutGil&&) = delete;

 private:
  PyThreadState* state_;
  bool was_released_;
};

using Blocking = nanobind::call_guard<WithoutGil>;

/// Runs another library's deleter, on any thread, with the GIL. Once the interpreter has begun to
/// exit it does nothing: a leak is then harmless, and the deleter is not.
void run_foreign_deleter(const std::function<void()>& deleter) noexcept;

[[nodiscard]] bool interpreter_is_exiting() noexcept;

/// Installs the hooks for exit, fork, signals and errors.
void join_interpreter();

}  // namespace tensorbus::python
