#pragma once

namespace tensorbus {

/// A base for objects whose address others hold, or whose destructor must run exactly once.
class Immovable {
 public:
  Immovable(const Immovable&) = delete;
  Immovable& operator=(const Immovable&) = delete;

 protected:
  Immovable() = default;
  ~Immovable() = default;
};

}  // namespace tensorbus
