#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>

#include "base/deadline.hpp"

namespace tensorbus::keeper {

/// The sockets whose request has no answer yet, kept so that only those concerned are looked at.
class Waiters {
 public:
  void add(int socket, const std::string& name, Deadline deadline) {
    if (!all_.try_emplace(socket, name, deadline).second) return;
    by_name_.emplace(name, socket);
    by_deadline_.emplace(deadline, socket);
  }

  void remove(int socket) {
    const auto found = all_.extract(socket);
    if (!found) return;
    by_name_.erase({found.mapped().first, socket});
    by_deadline_.erase({found.mapped().second, socket});
  }

  /// The name may have a new version.
  void note_change(const std::string& name) {
    for (auto at = by_name_.lower_bound({name, 0}); at != by_name_.end() && at->first == name;
         ++at) {
      woken_.insert(at->second);
    }
  }
  void wake_all() {
    for (const auto& [socket, wait] : all_) woken_.insert(socket);
  }

  /// Those that were woken, and those whose deadline has passed.
  [[nodiscard]] std::set<int> take_due() {
    while (!by_deadline_.empty() && by_deadline_.begin()->first.expired()) {
      woken_.insert(by_deadline_.extract(by_deadline_.begin()).value().second);
    }
    return std::exchange(woken_, {});
  }

  [[nodiscard]] Deadline next_due() const {
    if (!woken_.empty()) return Deadline::after(Duration::zero());
    return by_deadline_.empty() ? Deadline::never() : by_deadline_.begin()->first;
  }

 private:
  std::map<int, std::pair<std::string, Deadline>> all_;
  std::set<std::pair<std::string, int>> by_name_;
  /// Without those that have passed.
  std::set<std::pair<Deadline, int>> by_deadline_;
  std::set<int> woken_;
};

}  // namespace tensorbus::keeper
