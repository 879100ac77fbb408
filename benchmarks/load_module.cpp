// Loads a module and finds its kernel, with the cache and then without. For each it prints the
// seconds, and whether the module was cached. cases/load_module_host.py drives it.

#include <array>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <stdexcept>
#include <tensorbus/tensorbus.hpp>

#include "softmax.hpp"

namespace tb = tensorbus;
using Clock = std::chrono::steady_clock;

namespace {

/// The softmax of four equal numbers is a quarter.
void check(const tb::Kernel& kernel, const tb::Tensor& in) {
  constexpr std::uint16_t quarter = 0x3e80;
  const tb::Tensor out = tb::empty({4}, tb::bfloat16, in.device());
  tb::fill_bytes(out, 0);
  tb::fill_bytes(in, 0x3f);
  kernel.launch(1, 4, {out, in, 4});
  std::array<std::uint16_t, 4> seen{};
  tb::copy(tb::from_blob(seen.data(), {4}, tb::bfloat16), out);
  if (seen != std::array{quarter, quarter, quarter, quarter}) {
    throw std::runtime_error("the loaded kernel gave wrong bytes");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: tensorbus_bench_load_module DEVICE\n";
    return 2;
  }
  const tb::Device device(argv[1]);
  // Allocating gives the process its context.
  const tb::Tensor in = tb::empty({4}, tb::bfloat16, device);
  for (const bool cache : {true, false}) {
    const auto start = Clock::now();
    const tb::Module module = device.compile(dialect_softmax, {.cache = cache});
    const tb::Kernel kernel = module.kernel("softmax");
    std::cout << tb::Duration(Clock::now() - start).count() << ' ' << module.cached() << '\n';
    check(kernel, in);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
