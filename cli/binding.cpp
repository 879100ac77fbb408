#include "binding.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <utility>

#include "output.hpp"
#include "processes.hpp"

namespace tensorbus::cli {
namespace {

/// Linux can be built for eight times the processors that one cpu_set_t holds.
using Mask = std::array<cpu_set_t, 8>;

/// The first number in one of a processor's topology files, which a container may hide.
unsigned topology(unsigned processor, const char* file, unsigned fallback) {
  std::ifstream stream(text("/sys/devices/system/cpu/cpu{}/topology/{}", processor, file));
  unsigned value = 0;
  return stream >> value ? value : fallback;
}

/// Socket by socket, so that a share is seldom split between two.
std::vector<Processors> allowed_cores() {
  Mask mask{};
  if (::sched_getaffinity(0, sizeof mask, mask.data()) != 0) fail_system("sched_getaffinity");
  std::map<std::pair<unsigned, unsigned>, Processors> by_place;
  for (unsigned processor = 0; processor < 8 * sizeof mask; ++processor) {
    if (!CPU_ISSET_S(processor, sizeof mask, mask.data())) continue;
    const unsigned socket = topology(processor, "physical_package_id", 0);
    by_place[{socket, topology(processor, "thread_siblings_list", processor)}].push_back(processor);
  }
  std::vector<Processors> cores;
  cores.reserve(by_place.size());
  for (auto& [place, core] : by_place) cores.push_back(std::move(core));
  return cores;
}

std::vector<Processors> split_into_threads(const std::vector<Processors>& cores) {
  std::vector<Processors> threads;
  for (const Processors& core : cores) {
    for (const unsigned processor : core) threads.push_back({processor});
  }
  return threads;
}

}  // namespace

std::vector<Processors> divide_processors(int ranks) {
  std::vector<Processors> shares(static_cast<std::size_t>(ranks));
  std::vector<Processors> units = allowed_cores();
  if (units.size() < shares.size()) units = split_into_threads(units);
  for (std::size_t rank = 0; rank < shares.size(); ++rank) {
    const std::size_t first = rank * units.size() / shares.size();
    const std::size_t end = std::max(first + 1, (rank + 1) * units.size() / shares.size());
    for (std::size_t unit = first; unit < end; ++unit) {
      shares[rank].insert(shares[rank].end(), units[unit].begin(), units[unit].end());
    }
  }
  return shares;
}

bool bind_to(const Processors& processors) {
  Mask mask{};
  for (const unsigned processor : processors) CPU_SET_S(processor, sizeof mask, mask.data());
  return ::sched_setaffinity(0, sizeof mask, mask.data()) == 0;
}

}  // namespace tensorbus::cli
