#include "formats/json_document.hpp"

#include <array>
#include <vector>

#include "base/error.hpp"

namespace tensorbus::formats {
namespace {

constexpr std::size_t deepest = 32;

/// The library's parser callbacks could make these checks, but they take quadratic time.
class Builder final : public Json::json_sax_t {
 public:
  explicit Builder(Json& root) : slot_(&root) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t&) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t&) override { return false; }
  bool start_object(std::size_t) override { return enter(Json::object()); }
  bool start_array(std::size_t) override { return enter(Json::array()); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    if (open_.back()->contains(name)) fail<Corrupt>("its JSON names {} twice", quote(name));
    slot_ = &(*open_.back())[name];
    return true;
  }

  bool parse_error(std::size_t position, const std::string& token,
                   const Json::exception&) override {
    constexpr std::size_t shown = 24;
    fail<Corrupt>("its JSON is not valid at byte {}, after {}; download or write it again",
                  position, quote(token.substr(token.size() - std::min(token.size(), shown))));
  }

 private:
  bool add(Json value) {
    if (!open_.empty() && open_.back()->is_array()) slot_ = &open_.back()->emplace_back();
    *slot_ = std::move(value);
    return true;
  }

  bool enter(Json container) {
    if (open_.size() == deepest) fail<Corrupt>("its JSON nests deeper than {} levels", deepest);
    add(std::move(container));
    open_.push_back(slot_);
    return true;
  }

  bool leave() {
    open_.pop_back();
    return true;
  }

  Json* slot_;
  std::vector<Json*> open_;
};

void append_utf8(std::string& result, std::uint32_t point) {
  constexpr std::array<std::uint32_t, 4> leads{0x00, 0xc0, 0xe0, 0xf0};
  std::uint32_t rest = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  result += static_cast<char>(leads.at(rest) | point >> (6 * rest));
  while (rest-- > 0) result += static_cast<char>(0x80U | (point >> (6 * rest) & 0x3fU));
}

/// A lone surrogate becomes bytes that the parser refuses.
std::string from_utf16(std::string_view bytes, bool big_endian) {
  if (bytes.size() % 2 != 0) fail<Corrupt>("it is UTF-16 text that ends within a character");
  const auto unit = [&](std::size_t at) -> std::uint32_t {
    const std::uint32_t first = static_cast<unsigned char>(bytes[at]);
    const std::uint32_t second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? first << 8U | second : second << 8U | first;
  };
  std::string result;
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    std::uint32_t point = unit(at);
    if ((point & 0xfc00U) == 0xd800 && at + 2 < bytes.size() &&
        (unit(at + 2) & 0xfc00U) == 0xdc00) {
      at += 2;
      point = 0x10000 + ((point & 0x3ffU) << 10U | (unit(at) & 0x3ffU));
    }
    append_utf8(result, point);
  }
  return result;
}

}  // namespace

Json parse_json(std::string_view document) {
  // The parser takes a NUL for the end, and would ignore whatever follows.
  if (const std::size_t at = document.find('\0'); at != std::string_view::npos) {
    fail<Corrupt>("its JSON has a NUL at byte {}; download or write it again", at);
  }
  Json root;
  Builder builder(root);
  Json::sax_parse(document.begin(), document.end(), &builder);
  return root;
}

std::string to_utf8(std::string bytes) {
  if (bytes.size() < 2) return bytes;
  // JSON starts with an ASCII character, so a zero byte shows the order when there is no mark.
  if (bytes.starts_with("\xfe\xff") || bytes[0] == '\0') return from_utf16(bytes, true);
  if (bytes.starts_with("\xff\xfe") || bytes[1] == '\0') return from_utf16(bytes, false);
  return bytes;
}

}  // namespace tensorbus::formats
