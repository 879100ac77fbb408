#include "interpreter.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <exception>
#include <tensorbus/error.hpp>
#include <tensorbus/wait.hpp>
#include <thread>
#include <utility>

namespace nb = nanobind;

namespace tensorbus::python {
namespace {

/// Admits deleters until the interpreter exits. It has no mutex, which a fork could inherit locked.
class Gate {
 public:
  [[nodiscard]] bool enter() noexcept {
    // Counted before the check, so that close() sees every thread that found the gate open.
    ++inside_;
    ++entered_by_this_thread;
    if (closed_) {
      leave();
      return false;
    }
    return true;
  }

  void leave() noexcept {
    --entered_by_this_thread;
    --inside_;
  }

  void close() noexcept {
    closed_ = true;
    while (inside_ > entered_by_this_thread) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  [[nodiscard]] bool closed() const noexcept { return closed_; }
  void forget_other_threads() noexcept { inside_ = entered_by_this_thread; }

 private:
  static inline thread_local int entered_by_this_thread = 0;
  std::atomic<int> inside_{0};
  std::atomic<bool> closed_{false};
};

Gate gate;
std::atomic<unsigned long> main_thread{0};
thread_local bool gil_is_released = false;

void after_fork_in_child() {
  gate.forget_other_threads();
  main_thread = PyThread_get_thread_ident();
}

void check_signals() {
  // Python runs signal handlers on its main thread only, so the others need not fight for the GIL.
  if (!gil_is_released || PyThread_get_thread_ident() != main_thread) {
    return;
  }
  const nb::gil_scoped_acquire gil;
  if (gil.is_valid() && PyErr_CheckSignals() != 0) {
    throw nb::python_error();
  }
}

void set_python_error(const Error& error) {
  // A message can quote a path, which need not be UTF-8.
  const auto length = static_cast<Py_ssize_t>(std::strlen(error.what()));
  const auto message = nb::steal(PyUnicode_DecodeUTF8(error.what(), length, "backslashreplace"));
  if (message.is_valid()) {
    const nb::object type =
        nb::module_::import_("tensorbus._errors").attr("type_of")(static_cast<int>(error.kind()));
    PyErr_SetObject(type.ptr(), message.ptr());
  }
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    set_python_error(error);
  }
}

}  // namespace

WithoutGil::WithoutGil() noexcept
    : state_(PyEval_SaveThread()), was_released_(std::exchange(gil_is_released, true)) {}

WithoutGil::~WithoutGil() {
  gil_is_released = was_released_;
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // An exiting interpreter ends a daemon thread by unwinding it, which would abort the process
    // at this destructor. Python 3.14 parks such a thread instead, and so does this.
    for (;;) {
      pause();
    }
  }
}

void run_foreign_deleter(const std::function<void()>& deleter) noexcept {
  if (!gate.enter()) {
    return;
  }
  if (const nb::gil_scoped_acquire gil; gil.is_valid()) {
    // The last reference to a tensor often goes while an exception is on its way up.
    const nb::error_scope pending;
    try {
      deleter();
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("the deleter of a tensorbus.Tensor");
    }
  }
  gate.leave();
}

bool interpreter_is_exiting() noexcept { return gate.closed(); }

void join_interpreter() {
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, after_fork_in_child);
  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function([] { gate.close(); }, Blocking()));
  set_interrupt_check(check_signals);
  nb::register_exception_translator(translate);
  // Daemon threads, and the deleters that the gate turns away, keep objects past exit by design.
  nb::set_leak_warnings(false);
}

}  // namespace tensorbus::python
