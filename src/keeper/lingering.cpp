#include "keeper/lingering.hpp"

namespace tensorbus::keeper {

void Lingering::add(const Part& part) {
  if (part.entry.type != Type::snapshot || !part.ledger.pinned_by_readers()) return;
  if (parts_.size() >= next_look_) forget_released();
  parts_.try_emplace(part.entry.id, Remains{part.entry, part.ledger});
}

void Lingering::forget_released() {
  std::erase_if(parts_, [](const auto& part) { return !part.second.ledger.pinned_by_readers(); });
  next_look_ = 2 * parts_.size() + 1;
}

std::vector<Status> Lingering::list() const {
  std::vector<Status> listed;
  listed.reserve(parts_.size());
  for (const auto& [id, part] : parts_) {
    listed.push_back({part.entry, part.ledger.version(), part.ledger.reader_pids()});
  }
  return listed;
}

}  // namespace tensorbus::keeper
