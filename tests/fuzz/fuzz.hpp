// A target gives bytes to one parser. It returns if they are accepted, and throws an Error if they
// are refused. Anything else is a finding.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <tensorbus/tensorbus.hpp>
#include <vector>

#include "base/codec.hpp"

namespace tensorbus::fuzz {

using Strings = std::vector<std::string>;

struct Target {
  /// Inputs that it accepts, made by the library's own encoders.
  Strings (*seeds)();
  void (*run)(std::string_view input);
  /// How many inputs the short run gives it.
  int count;
  /// Inputs that were once findings, or lie just past a bound that a short run seldom hits.
  Strings (*hard_cases)() = [] { return Strings{}; };
};

using Targets = std::map<std::string, Target, std::less<>>;

[[nodiscard]] Targets& targets();
/// Each file calls it once, as the program loads.
bool add_targets(Targets more);

/// False if the input is refused. A finding ends the process.
bool accepts(const Target& target, std::string_view input);

/// Ends the process unless it holds.
void check(bool holds, std::string_view claim);
/// Runs a body for which even an Error is a finding.
void must(std::string_view claim, const std::function<void()>& body);
/// Runs a body that may be refused, when there is more to try afterwards.
bool attempt(const std::function<void()>& body);

/// An input of several parts has marks between them, which unlike lengths survive an insertion.
[[nodiscard]] std::string join(const Strings& parts);
/// Gives from `fewest` to 16 parts.
[[nodiscard]] Strings split(std::string_view input, std::size_t fewest = 1);

/// Reads every byte, so that a bad address shows.
void touch(std::span<const std::byte> bytes);
void touch(const Tensor& tensor);
/// A tensor that repeats its elements may be huge by right, so only small ones are copied.
[[nodiscard]] bool is_small(const Shape& shape, DType dtype);

/// A folder of that name, which goes when the process exits.
[[nodiscard]] std::filesystem::path scratch(const char* name);
[[nodiscard]] std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// Of several dtypes and shapes, with a tie, an empty one and a scalar.
[[nodiscard]] Tensors sample_tensors();
/// One of each kind. All fit `sample_shape`.
[[nodiscard]] std::vector<Layout> sample_layouts();
inline const Shape sample_shape{8, 4};

}  // namespace tensorbus::fuzz
