#include <cmath>
#include <limits>

#include "conform/checks.hpp"
#include "conform/dialect.hpp"

namespace tensorbus::conformance {
namespace {

struct Function {
  std::string_view name;
  bool exact;
  double (*of)(double a, double b, double c);
};

#define TB_EXACT(name, result)                                                       \
  {#name, true, [](double a, [[maybe_unused]] double b, [[maybe_unused]] double c) { \
     return static_cast<double>(result);                                             \
   }}
#define TB_CLOSE(name, result) \
  {#name, false, [](double a, [[maybe_unused]] double b, double) { return result; }}
#define TB_AS_IN_C(name) TB_CLOSE(name, std::name(a))

// In the kernels' order.
// clang-format off
constexpr auto functions = std::to_array<Function>({
    TB_EXACT(abs, std::abs(a)), TB_EXACT(neg, -a),
    TB_AS_IN_C(sqrt), TB_CLOSE(rsqrt, 1 / std::sqrt(a)), TB_AS_IN_C(cbrt),
    TB_AS_IN_C(exp), TB_AS_IN_C(exp2), TB_AS_IN_C(expm1),
    TB_AS_IN_C(log), TB_AS_IN_C(log2), TB_AS_IN_C(log10), TB_AS_IN_C(log1p),
    TB_AS_IN_C(sin), TB_AS_IN_C(cos), TB_AS_IN_C(tan),
    TB_AS_IN_C(asin), TB_AS_IN_C(acos), TB_AS_IN_C(atan),
    TB_AS_IN_C(sinh), TB_AS_IN_C(cosh), TB_AS_IN_C(tanh),
    TB_AS_IN_C(erf), TB_CLOSE(sigmoid, 1 / (1 + std::exp(-a))),
    TB_EXACT(floor, std::floor(a)), TB_EXACT(ceil, std::ceil(a)),
    TB_EXACT(trunc, std::trunc(a)), TB_EXACT(round, std::nearbyint(a)),
    TB_EXACT(add, a + b), TB_EXACT(sub, a - b), TB_EXACT(mul, a * b), TB_CLOSE(div, a / b),
    TB_CLOSE(pow, std::pow(a, b)), TB_CLOSE(atan2, std::atan2(a, b)), TB_EXACT(fmod, std::fmod(a, b)),
    TB_EXACT(min, std::isunordered(a, b) ? a + b : std::fmin(a, b)),
    TB_EXACT(max, std::isunordered(a, b) ? a + b : std::fmax(a, b)),
    TB_EXACT(fma, std::fma(a, b, c)),
    TB_EXACT(is_nan, std::isnan(a)), TB_EXACT(is_inf, std::isinf(a)),
});
// clang-format on

/// OpenCL allows 16 units in the last place, and the reference has an error of its own.
std::uint64_t tolerance_of(const Function& function, const NumberType& type) {
  return function.exact ? 0 : type.bits == 16 ? 1 : 18;
}

/// Triples. None leads to a subnormal float32, which a device may flush.
Words arguments_for(const NumberType& type) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  Words words;
  for (const double special :
       {0.0, 1.0, -1.0, 0.5, 1.5, 2.5, -2.5, infinity, -infinity, std::nan("")}) {
    for (const double value : {special, 2.0, 0.25, 1.5, special, -3.0}) {
      words.push_back(type.encode(value));
    }
  }
  for (const std::uint64_t word : random_words(3 * 256, 1)) {
    const double unit = std::ldexp(static_cast<double>(word >> 11U), -52) - 1;
    words.push_back(type.encode(words.size() % 2 == 0 ? unit : 6 * unit));
  }
  return words;
}

/// Runs a kernel that writes so many words for each of `count` items.
Words evaluate(Rig& rig, const Kernel& kernel, const Words& input, std::uint64_t count,
               std::size_t words) {
  const std::byte* out = rig.upload(Words(count * words, unwritten));
  kernel.launch(fit_grid(kernel, 4), fit_block(kernel, 64), {out, rig.upload(input), count});
  return rig.read_words(out, count * words);
}

void check_function(const Function& function, const NumberType& type,
                    const std::uint64_t* arguments, std::uint64_t seen) {
  const double a = type.decode(arguments[0]);
  const double b = type.decode(arguments[1]);
  const double c = type.decode(arguments[2]);
  const double result = function.of(a, b, c);
  const std::uint64_t expected = type.encode(type.bits == 16 ? static_cast<float>(result) : result);
  if (type.distance(seen, expected) <= tolerance_of(function, type)) return;
  fail<Error>("tb_{}_{} gives {}, not {}, where its arguments start {}, {}, {}", function.name,
              type.name, type.show(seen), type.show(expected), a, b, c);
}

/// Every value of the type, and the float32 values at and beside each tie between two of them.
Words narrowing_inputs(const NumberType& type) {
  Words input;
  for (std::uint64_t word = 0; word < 65536; ++word) {
    const double value = type.decode(word);
    const double next = type.decode(word + 1);
    const double step = std::isinf(next) ? value - type.decode(word - 1) : next - value;
    const std::uint64_t tie = f32.encode(value + step / 2);
    input.insert(input.end(), {f32.encode(value), tie - 1, tie, tie + 1});
  }
  return input;
}

void check_conversion(Rig& rig, const NumberType& type) {
  const Words input = narrowing_inputs(type);
  const Words seen = evaluate(rig, *kernel_for(rig, "convert", type), input, input.size(), 2);
  for (std::uint64_t at = 0; at < input.size(); ++at) {
    const double wide = f32.decode(input[at]);
    expect(type.distance(seen[2 * at], type.encode(wide)) == 0,
           "tb_{}_from_f32({}) has the bits {:#x}", type.name, wide, seen[2 * at]);
    expect(f32.distance(seen[2 * at + 1], input[at / 4 * 4]) == 0,
           "tb_f32_from_{} of the bits {:#x} has the bits {:#x}", type.name, at / 4,
           seen[2 * at + 1]);
  }
}

}  // namespace

void check_conversions(Rig& rig) {
  check_conversion(rig, f16);
  check_conversion(rig, bf16);
}

void check_maths(Rig& rig) {
  for (const NumberType& type : {f32, f64, f16, bf16}) {
    const std::optional<Kernel> kernel = kernel_for(rig, "maths", type);
    if (!kernel) continue;
    const Words arguments = arguments_for(type);
    const Words seen = evaluate(rig, *kernel, arguments, arguments.size() / 3, functions.size());
    for (std::size_t at = 0; at < seen.size(); ++at) {
      check_function(functions[at % functions.size()], type, &arguments[at / functions.size() * 3],
                     seen[at]);
    }
  }
}

}  // namespace tensorbus::conformance
