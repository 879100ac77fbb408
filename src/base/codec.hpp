// The binary encoding of messages, manifests and the journal.
//
// Numbers are little-endian and of fixed width. A string, vector or map is a 32-bit count and then
// its items. An optional is a flag and then its value. A structure is its fields, in the order that
// its `static auto fields(auto& self)` ties them.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "base/error.hpp"

namespace tensorbus {

static_assert(std::endian::native == std::endian::little);

template <class T>
concept Number = (std::is_integral_v<T> || std::is_enum_v<T>) && !std::is_same_v<T, bool>;

template <class T>
concept Record = requires(T& record) { T::fields(record); };

class Encoder {
 public:
  [[nodiscard]] std::string take() noexcept { return std::move(bytes_); }

  void put(Number auto value) { bytes_.append(reinterpret_cast<char*>(&value), sizeof value); }
  void put(bool value) { put(static_cast<std::uint8_t>(value)); }

  void put(const std::string& value) {
    put_count(value.size());
    bytes_ += value;
  }

  template <class T, std::size_t Count>
  void put(const std::array<T, Count>& items) {
    for (const T& item : items) put(item);
  }

  template <class T>
  void put(const std::vector<T>& items) {
    put_count(items.size());
    for (const T& item : items) put(item);
  }

  template <class Key, class Value, class Order>
  void put(const std::map<Key, Value, Order>& items) {
    put_count(items.size());
    for (const auto& [key, value] : items) {
      put(key);
      put(value);
    }
  }

  template <class T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }

  template <Record T>
  void put(const T& record) {
    std::apply([this](const auto&... field) { (this->put(field), ...); }, T::fields(record));
  }

 private:
  void put_count(std::size_t count) {
    if (count > UINT32_MAX) fail<InvalidArgument>("{} items are too many to encode", count);
    put(static_cast<std::uint32_t>(count));
  }

  std::string bytes_;
};

/// Trusts nothing in its input: whatever is wrong with it throws Corrupt.
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) noexcept : rest_(bytes) {}

  [[nodiscard]] bool at_end() const noexcept { return rest_.empty(); }

  template <class T>
  [[nodiscard]] T next() {
    T value{};
    get(value);
    return value;
  }

 private:
  std::string_view take(std::size_t count) {
    if (count > rest_.size()) fail<Corrupt>("a record ends {} bytes early", count - rest_.size());
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  void get(Number auto& value) {
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
  }
  void get(bool& value) { value = next<std::uint8_t>() != 0; }
  void get(std::string& value) { value = take(next<std::uint32_t>()); }

  template <class T, std::size_t Count>
  void get(std::array<T, Count>& items) {
    for (T& item : items) get(item);
  }

  // Items are added as they are read, so a false count cannot make it allocate.
  template <class T>
  void get(std::vector<T>& items) {
    for (auto count = next<std::uint32_t>(); count > 0; --count) items.push_back(next<T>());
  }

  template <class Key, class Value, class Order>
  void get(std::map<Key, Value, Order>& items) {
    for (auto count = next<std::uint32_t>(); count > 0; --count) get(items[next<Key>()]);
  }

  template <class T>
  void get(std::optional<T>& value) {
    if (next<bool>()) value = next<T>();
  }

  template <Record T>
  void get(T& record) {
    std::apply([this](auto&... field) { (this->get(field), ...); }, T::fields(record));
  }

  std::string_view rest_;
};

template <class T>
[[nodiscard]] std::string encode(const T& value) {
  Encoder encoder;
  encoder.put(value);
  return encoder.take();
}

/// Bytes after the value are ignored: that is where a later release adds fields.
template <class T>
[[nodiscard]] T decode(std::string_view bytes) {
  return Decoder(bytes).next<T>();
}

/// FNV-1a. It detects damage and spreads names; it does not resist an attacker.
[[nodiscard]] constexpr std::uint64_t fingerprint(std::string_view bytes) noexcept {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return hash;
}

}  // namespace tensorbus
