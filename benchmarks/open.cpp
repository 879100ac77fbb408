// Times Bus::open. For each line of input it opens the name afresh, and prints the seconds that
// took and a checksum. cases/open_gpu.py drives it, in turn with its peers.

#include <chrono>
#include <cstdint>
#include <exception>
#include <iostream>
#include <string>
#include <tensorbus/tensorbus.hpp>
#include <thread>

namespace tb = tensorbus;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

namespace {

std::uint64_t sum_of_last_words(const tb::Snapshot& snapshot) {
  std::uint64_t sum = 0;
  for (const auto& [name, tensor] : snapshot) {
    const tb::Tensor words = tensor.reshape({-1}).view(tb::uint64);
    std::uint64_t word = 0;
    tb::copy(tb::from_blob(&word, {}, tb::uint64), words.select(0, words.size() - 1));
    sum += word;
  }
  return sum;
}

/// Device memory is unmapped in the background. No round may reuse it, or wait for it.
void wait_for_release(const tb::Bus& bus, const std::string& name) {
  const auto deadline = Clock::now() + 10s;
  while (!bus.describe(name).listing.reader_pids.empty()) {
    if (Clock::now() > deadline) {
      throw tb::Timeout("the snapshot is still held 10 s after its last view went");
    }
    std::this_thread::sleep_for(1ms);
  }
}

void time_one_open(const tb::Bus& bus, const std::string& name) {
  const auto start = Clock::now();
  const tb::Snapshot snapshot = bus.open(name);
  const tb::Duration elapsed = Clock::now() - start;
  std::cout << elapsed.count() << ' ' << sum_of_last_words(snapshot);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr << "usage: tensorbus_bench_open DIRECTORY NAME DEVICE\n";
    return 2;
  }
  const tb::Bus bus(argv[1]);
  const std::string name = argv[2];
  // Allocating gives the process its context.
  const tb::Tensor warm = tb::empty({1}, tb::uint8, argv[3]);
  for (std::string line; std::getline(std::cin, line);) {
    time_one_open(bus, name);
    wait_for_release(bus, name);
    std::cout << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
