// Gives each target its seeds, and then changes of them that are the same in every run.
//
//   tensorbus_fuzz [TARGET [INPUT_FILE]]
//
// A finding leaves its input in TARGET.input, in the working folder.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <random>

#include "fuzz.hpp"
#include "os/file.hpp"

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
/// As in tools/fuzz.sh. The largest that a limit allows is for a mesh of a million ranks.
constexpr std::size_t largest_allocation = 16 << 20;

void* operator new(std::size_t bytes) {
  void* memory = bytes <= largest_allocation ? std::malloc(bytes) : nullptr;
  tensorbus::fuzz::check(memory != nullptr, "each allocation is in proportion to the input");
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*unused*/) noexcept { std::free(memory); }
#endif

namespace tensorbus::fuzz {
namespace {

constexpr unsigned longest_seconds = 20;

class Mutator {
 public:
  explicit Mutator(Strings seeds) : seeds_(std::move(seeds)) {}

  std::string next() {
    const std::string& seed = seeds_[below(seeds_.size())];
    std::string input = seed;
    while (input == seed || below(3) == 0) change(input);
    return input;
  }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }

  /// Most often where a field starts, which in a number that is not zero is no zero.
  std::size_t place_in(const std::string& input) {
    const std::size_t place = below(input.size() + 1);
    if (below(3) == 0) return place;
    std::size_t chosen = place;
    for (int tries = 0; tries < 16 && input[chosen] == 0; ++tries) chosen = below(input.size() + 1);
    return chosen;
  }

  /// Near a power of two, or its negative.
  std::uint64_t edge(std::size_t bits) {
    const std::size_t power = below(2) == 0 ? below(bits) : below(2) * (bits - 1);
    const std::uint64_t value = (std::uint64_t{1} << power) + below(3) - 1;
    return below(4) == 0 ? -value : value;
  }

  void change(std::string& input) {
    const std::size_t at = place_in(input);
    const std::size_t width = std::size_t{1} << below(4);
    const std::string& other = seeds_[below(seeds_.size())];
    switch (below(10)) {
      case 0: input.erase(at, below(4) == 0 ? input.size() : width); break;
      case 1: input.insert(at, other.substr(below(other.size()), 1 + below(32))); break;
      case 2: input.replace(at, input.size(), other.substr(below(other.size()))); break;
      case 3: input.replace(at, 1, std::to_string(edge(64))); break;
      case 4: input.replace(at, 1, 1, static_cast<char>(random_())); break;
      case 5:
      case 6:
        input.replace(at, 1, 1, static_cast<char>(input[at] + (below(2) == 0 ? 1 : -1)));
        break;
      default: input.replace(at, width, encode(edge(8 * width)).substr(0, width));
    }
  }

  Strings seeds_;
  std::mt19937_64 random_;
};

void run_briefly(const std::string& name, const Target& target) {
  const std::filesystem::path path = std::filesystem::absolute(name + ".input");
  const os::Descriptor file = os::open_file(path, O_WRONLY | O_CREAT);
  const auto prepare = [&](std::string input) {
    os::write_at(file.get(), 0, input);
    if (::ftruncate(file.get(), std::ssize(input)) != 0) fail_system("ftruncate");
    ::alarm(longest_seconds);
    return input;
  };
  std::fprintf(stderr, "%-16s", name.c_str());
  const Strings seeds = target.seeds();
  for (const std::string& seed : seeds) {
    must("each seed is accepted", [&] { target.run(prepare(seed)); });
  }
  for (const std::string& input : target.hard_cases()) accepts(target, prepare(input));
  Mutator mutator(seeds);
  int accepted = 0;
  int refused = 0;
  while (accepted + refused < target.count / SLOWDOWN || accepted == 0 || refused == 0) {
    check(accepted + refused < 2 * target.count, "some changes are accepted and some are refused");
    ++(accepts(target, prepare(mutator.next())) ? accepted : refused);
  }
  std::fprintf(stderr, "%6d accepted %6d refused\n", accepted, refused);
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace tensorbus::fuzz

int main(int argc, char** argv) {
  using namespace tensorbus::fuzz;
  check(argc == 1 || targets().contains(argv[1]), "there is a target of that name");
  if (argc > 2) {
    std::puts(accepts(targets().at(argv[1]), read_file(argv[2])) ? "accepted" : "refused");
    return 0;
  }
  for (const auto& [name, target] : targets()) {
    if (argc == 1 || name == argv[1]) run_briefly(name, target);
  }
}
