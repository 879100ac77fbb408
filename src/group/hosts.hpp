#pragma once

#include <span>
#include <vector>

namespace tensorbus::group {

/// Which of some ranks share a bus, and so share memory. Hosts count in order of their first ranks.
class Hosts {
 public:
  /// Ranks with one label are on one host.
  explicit Hosts(std::span<const int> labels);

  [[nodiscard]] int count() const noexcept { return static_cast<int>(ranks_.size()); }
  [[nodiscard]] int of(int rank) const noexcept { return hosts_.data()[rank]; }
  [[nodiscard]] const std::vector<int>& ranks_on(int host) const noexcept {
    return ranks_.data()[host];
  }
  /// A rank's place among those of its host.
  [[nodiscard]] int index_of(int rank) const noexcept { return indices_.data()[rank]; }
  /// The one rank of a host that receives for all of them what a rank on another host sends.
  [[nodiscard]] int porter_for(int sender, int host) const noexcept {
    const std::vector<int>& ranks = ranks_on(host);
    return ranks[static_cast<std::size_t>(index_of(sender)) % ranks.size()];
  }

 private:
  std::vector<int> hosts_;
  std::vector<int> indices_;
  std::vector<std::vector<int>> ranks_;
};

}  // namespace tensorbus::group
