// For the tests that hold each shared format to literal numbers.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <initializer_list>

/// Says what to do when a test fails, given the constant that versions its format.
#define COVERED_BY(version, number)                                                              \
  SCOPED_TRACE(                                                                                  \
      "Other releases rely on this format. Undo the change, or raise " #version                  \
      " and then these numbers. Keep reading whatever users have stored. See docs/formats.md."); \
  EXPECT_EQ(static_cast<long long>(version), number)

/// A structure's size, and then AT(field, offset) for each of its fields.
#define FROZEN(Type, bytes, ...)                                                   \
  {                                                                                \
    using Frozen = Type;                                                           \
    ::test::expect_numbers(#Type, {{"size", sizeof(Frozen), bytes}, __VA_ARGS__}); \
  }
#define AT(field, offset) {#field, offsetof(Frozen, field), offset}

/// Takes IS(constant, value) for each.
#define NUMBERS(...) ::test::expect_numbers("constant", {__VA_ARGS__})
#define IS(constant, value) {#constant, static_cast<std::size_t>(constant), value}

namespace test {

struct FrozenNumber {
  const char* name;
  std::size_t now;
  std::size_t frozen;
};

inline void expect_numbers(const char* owner, std::initializer_list<FrozenNumber> numbers) {
  for (const auto& [name, now, frozen] : numbers) EXPECT_EQ(now, frozen) << owner << ": " << name;
}

}  // namespace test
