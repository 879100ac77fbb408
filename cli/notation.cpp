#include "notation.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <climits>
#include <cstdint>
#include <numeric>
#include <tensorbus/error.hpp>
#include <utility>

#include "output.hpp"

namespace tensorbus::cli {
namespace {

constexpr std::int64_t most_ranks = 1 << 20;
constexpr std::size_t most_axes = 64;

/// Passes over spaces and quotes.
class Scanner {
 public:
  explicit Scanner(std::string_view words) noexcept : words_(words), rest_(words) {}

  [[noreturn]] void refuse(std::string_view expected) const {
    throw InvalidArgument(text("in {}, expected {} at {}", quoted_text(words_), expected,
                               rest_.empty() ? "the end" : quoted_text(rest_)));
  }

  [[nodiscard]] bool sees(std::string_view marks) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n'\""), rest_.size()));
    return !rest_.empty() && marks.find(rest_.front()) != std::string_view::npos;
  }

  bool take(char mark) {
    const bool is_there = sees({&mark, 1});
    if (is_there) rest_.remove_prefix(1);
    return is_there;
  }

  void expect(char mark) {
    if (!take(mark)) refuse(quoted_text({&mark, 1}));
  }

  void finish() {
    if (sees("") || !rest_.empty()) refuse("nothing more");
  }

  template <class Number = std::int64_t>
  Number number() {
    Number value = 0;
    if (!sees("-0123456789")) refuse("a number");
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc{}) refuse("a number that is in range");
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    return value;
  }

  /// Empty if there is none.
  std::string_view word() {
    static_cast<void>(sees(""));
    const auto is_letter = [](unsigned char each) {
      return each == '_' || std::isalpha(each) != 0;
    };
    const std::string_view found(rest_.begin(), std::ranges::find_if_not(rest_, is_letter));
    rest_.remove_prefix(found.size());
    return found;
  }

  /// Reads each item of a list, in brackets of any kind.
  void list(const std::function<void()>& read_item) {
    const char closing = take('(') ? ')' : take('{') ? '}' : ']';
    if (closing == ']') expect('[');
    while (!take(closing)) {
      read_item();
      if (!take(',')) return expect(closing);
    }
  }

  Shape numbers() {
    Shape values;
    list([&] { values.push_back(number()); });
    return values;
  }

  Shape lengths() {
    Shape values{number()};
    while (take('x')) values.push_back(number());
    return values;
  }

 private:
  std::string_view words_;
  std::string_view rest_;
};

/// The result is the shape of the nested lists.
// NOLINTNEXTLINE(misc-no-recursion): once for each axis.
Shape read_ranks(Scanner& scanner, std::vector<int>& ranks, std::size_t depth) {
  if (depth > most_axes || !scanner.sees("[")) {
    ranks.push_back(scanner.number<int>());
    return {};
  }
  std::int64_t rows = 0;
  Shape shape;
  scanner.list([&] {
    Shape row = read_ranks(scanner, ranks, depth + 1);
    if (rows++ > 0 && row != shape) scanner.refuse("rows of one length");
    shape = std::move(row);
  });
  shape.insert(shape.begin(), rows);
  return shape;
}

Mesh read_mesh(Scanner& scanner) {
  std::vector<int> ranks;
  if (scanner.sees("[")) {
    Shape shape = read_ranks(scanner, ranks, 0);
    return {std::move(shape), std::move(ranks)};
  }
  Shape shape = scanner.lengths();
  std::int64_t count = 1;
  for (const std::int64_t length : shape) {
    if (length < 1 || length > most_ranks / count)
      scanner.refuse(text("1 to {} ranks", most_ranks));
    count *= length;
  }
  const int first = scanner.take('+') ? scanner.number<int>() : 0;
  if (first > INT_MAX - count) scanner.refuse("a lower first rank");
  ranks.resize(static_cast<std::size_t>(count));
  std::iota(ranks.begin(), ranks.end(), first);
  return {std::move(shape), std::move(ranks)};
}

Section read_section(Scanner& scanner) {
  if (!scanner.sees("([")) return {scanner.number()};
  const Shape pair = scanner.numbers();
  if (pair.size() != 2) scanner.refuse("a section of the form (length, heads)");
  return {pair[0], pair[1]};
}

Split read_split(Scanner& scanner) {
  const std::string_view rule = scanner.word();
  if (rule != "chunk" && rule != "balanced") scanner.refuse("the split to be chunk or balanced");
  return rule == "chunk" ? Split::chunk : Split::balanced;
}

void read_option(Scanner& scanner, Shard& shard) {
  const std::string_view option = scanner.word();
  scanner.expect('=');
  if (option == "split") {
    shard.split = read_split(scanner);
  } else if (option == "sizes") {
    shard.sizes = scanner.numbers();
  } else if (option == "sections") {
    scanner.list([&] { shard.sections.push_back(read_section(scanner)); });
  } else if (option == "split_factor") {
    shard.split_factor = scanner.number();
  } else if (option == "block") {
    shard.block = scanner.number();
  } else if (option == "order") {
    shard.order = scanner.number<int>();
  } else {
    throw InvalidArgument(text("Shard has no option {}", quoted_text(option)));
  }
}

Shard read_shard(Scanner& scanner) {
  Shard shard{scanner.number<int>()};
  while (scanner.take(',')) read_option(scanner, shard);
  return shard;
}

Placement read_placement(Scanner& scanner) {
  const Scanner before = scanner;
  const std::string_view kind = scanner.word();
  if (kind != "Shard" && kind != "Replicate" && kind != "Partial") {
    before.refuse("Shard, Replicate or Partial");
  }
  scanner.expect('(');
  Placement placement = Replicate{};
  if (kind == "Shard") placement = read_shard(scanner);
  if (kind == "Partial") {
    placement = scanner.sees(")") ? Partial{} : Partial{parse_reduce_op(scanner.word())};
  }
  scanner.expect(')');
  return placement;
}

Box read_box(Scanner& scanner) {
  std::vector<Shape> pair;
  scanner.list([&] { pair.push_back(scanner.numbers()); });
  if (pair.size() != 2) scanner.refuse("a box of the form (start, shape)");
  return {pair[0], pair[1]};
}

Layout read_boxes(Scanner& scanner) {
  BoxesByRank boxes;
  scanner.list([&] {
    std::vector<Box>& own = boxes[scanner.number<int>()];
    scanner.expect(':');
    scanner.list([&] { own.push_back(read_box(scanner)); });
  });
  const int dimension = scanner.take(':') ? scanner.number<int>() : 0;
  scanner.finish();
  return Layout::from_boxes(std::move(boxes), dimension);
}

}  // namespace

Shape parse_shape(std::string_view words) {
  Scanner scanner(words);
  Shape shape = scanner.sees("([") ? scanner.numbers() : scanner.lengths();
  scanner.finish();
  return shape;
}

Layout parse_layout(std::string_view words) {
  Scanner scanner(words);
  if (scanner.sees("{")) return read_boxes(scanner);
  Mesh mesh = read_mesh(scanner);
  scanner.expect(':');
  std::vector<Placement> placements{read_placement(scanner)};
  while (scanner.take(',')) placements.push_back(read_placement(scanner));
  scanner.finish();
  return {std::move(mesh), std::move(placements)};
}

}  // namespace tensorbus::cli
