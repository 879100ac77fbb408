#pragma once

#include <memory>
#include <string_view>
#include <vector>

namespace tensorbus::os {

/// Owns a file descriptor. A forked child finds it closed, unless inherit(true) was called: a child
/// that kept its parent's sockets, locks and GPU memory would keep them from ever being released.
class Descriptor {
 public:
  Descriptor() noexcept = default;
  /// Takes the result of a system call, and throws for the action if that was -1.
  Descriptor(int number, std::string_view action);
  Descriptor(Descriptor&& other) noexcept;
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor() { close(); }

  /// -1 if it is closed.
  [[nodiscard]] int get() const noexcept { return number_; }
  explicit operator bool() const noexcept { return number_ >= 0; }

  void inherit(bool inherited) noexcept { inherited_ = inherited; }
  void close() noexcept;
  /// Gives up ownership.
  [[nodiscard]] int release() noexcept;

  /// For the child's side of fork().
  static void close_uninherited() noexcept;

 private:
  int number_ = -1;
  bool inherited_ = false;
};

using SharedDescriptor = std::shared_ptr<Descriptor>;
using Descriptors = std::vector<SharedDescriptor>;

[[nodiscard]] inline SharedDescriptor share(Descriptor descriptor) {
  return std::make_shared<Descriptor>(std::move(descriptor));
}

}  // namespace tensorbus::os
