// What the programs share. See program.py for their other side.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <iostream>
#include <map>
#include <stdexcept>
#include <string>
#include <tensorbus/tensorbus.hpp>
#include <vector>

namespace tb = tensorbus;

using Clock = std::chrono::steady_clock;
/// Each runs one round, checks it, and gives its seconds.
using Contenders = std::map<std::string, std::function<double()>>;

inline double seconds_since(Clock::time_point start) {
  return tb::Duration(Clock::now() - start).count();
}

template <class Body>
double seconds_for_each(int repeats, const Body& body) {
  const auto start = Clock::now();
  for (int index = 0; index < repeats; ++index) body();
  return seconds_since(start) / repeats;
}

inline double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples.at(samples.size() / 2);
}

inline void check(bool correct, const char* what) {
  if (!correct) throw std::runtime_error(std::string(what) + " gave wrong bytes");
}

/// Each line of input names a contender, and is answered with its seconds.
inline void answer(const Contenders& contenders) {
  for (std::string line; std::getline(std::cin, line);) {
    if (!contenders.contains(line)) throw std::runtime_error("no contender is named " + line);
    std::cout << contenders.at(line)() << '\n' << std::flush;
  }
}
