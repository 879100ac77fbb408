#include <algorithm>

#include "conform/checks.hpp"
#include "conform/dialect.hpp"

namespace tensorbus::conformance {
namespace {

using Word = std::uint64_t;

/// What each cell starts with, and what compare_exchange expects.
Word initial_of(const NumberType& type) { return type.is_float() ? type.encode(0.5) : 0x5a5a5a5a; }

struct Operation {
  std::string_view name;
  Word (*apply)(const NumberType& type, Word old, Word operand);
};

// In the kernels' order. Floats have only the first.
constexpr auto operations = std::to_array<Operation>({
    {"add",
     [](const NumberType& type, Word old, Word x) {
       return type.is_float() ? type.encode(type.decode(old) + type.decode(x)) : type.wrap(old + x);
     }},
    {"min", [](const NumberType& type, Word old, Word x) { return type.less(x, old) ? x : old; }},
    {"max", [](const NumberType& type, Word old, Word x) { return type.less(old, x) ? x : old; }},
    {"and", [](const NumberType&, Word old, Word x) { return old & x; }},
    {"or", [](const NumberType&, Word old, Word x) { return old | x; }},
    {"xor", [](const NumberType&, Word old, Word x) { return old ^ x; }},
    {"exchange", [](const NumberType&, Word, Word x) { return x; }},
    {"compare_exchange",
     [](const NumberType& type, Word old, Word x) { return old == initial_of(type) ? x : old; }},
});

/// In whatever order the threads came, each value that a cell took was seen by the next thread,
/// but for the last.
bool is_a_sequence(const NumberType& type, const Operation& operation,
                   std::span<const Word> operands, std::span<const Word> olds, Word last) {
  Words taken{initial_of(type)};
  Words seen{last};
  for (std::size_t thread = 0; thread < operands.size(); ++thread) {
    taken.push_back(operation.apply(type, olds[thread], operands[thread]));
    seen.push_back(olds[thread]);
  }
  std::ranges::sort(taken);
  std::ranges::sort(seen);
  return taken == seen;
}

Words operands_for(const NumberType& type, std::size_t count) {
  Words operands = random_words(count, 1);
  for (Word& word : operands) {
    word = type.is_float() ? type.encode(static_cast<double>(word % 64 + 1)) : type.wrap(word);
  }
  return operands;
}

/// The cells are in device memory, where many blocks meet, or in the shared memory of one.
void check_cells(Rig& rig, const Kernel& kernel, const NumberType& type, bool shared) {
  const Dim3 grid = fit_grid(kernel, shared ? 1 : 40);
  const Dim3 block = fit_block(kernel, 100);
  const std::size_t threads = count_of(grid) * count_of(block);
  const Words operands = operands_for(type, threads);
  const std::byte* cells = rig.upload(Words(operations.size(), initial_of(type)));
  const std::byte* out = rig.upload(Words(operations.size() * threads, unwritten));
  kernel.launch(grid, block, {cells, out, rig.upload(operands), initial_of(type), int{shared}});
  const Words lasts = rig.read_words(cells, operations.size());
  const Words olds = rig.read_words(out, operations.size() * threads);
  for (std::size_t index = 0; index < (type.is_float() ? 1 : operations.size()); ++index) {
    expect(is_a_sequence(type, operations[index], operands,
                         std::span(olds).subspan(index * threads, threads), lasts[index]),
           "tb_atomic_{} on {} in {} memory: no order of the {} threads gives its results",
           operations[index].name, type.name, shared ? "shared" : "device", threads);
  }
}

}  // namespace

void check_atomics(Rig& rig) {
  for (const NumberType& type : {i32, u32, i64, u64, f32, f64}) {
    const std::optional<Kernel> kernel = kernel_for(rig, "atomics", type);
    if (!kernel) continue;
    check_cells(rig, *kernel, type, false);
    check_cells(rig, *kernel, type, true);
  }
}

}  // namespace tensorbus::conformance
