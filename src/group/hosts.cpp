#include "group/hosts.hpp"

#include <map>

namespace tensorbus::group {

Hosts::Hosts(std::span<const int> labels) {
  std::map<int, int> by_label;
  for (const int label : labels) {
    const auto [known, is_new] = by_label.try_emplace(label, count());
    if (is_new) ranks_.emplace_back();
    std::vector<int>& ranks = ranks_.data()[known->second];
    indices_.push_back(static_cast<int>(ranks.size()));
    ranks.push_back(static_cast<int>(hosts_.size()));
    hosts_.push_back(known->second);
  }
}

}  // namespace tensorbus::group
