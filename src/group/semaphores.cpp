#include "group/semaphores.hpp"

#include "os/file.hpp"

namespace tensorbus::group {
namespace {

/// A driver registers an address once, so ranks that are threads each need a mapping of their own.
Memory map_afresh(const Block& team, std::size_t size) {
  return Window{os::random_id(), semaphores_offset(size), semaphores_bytes(size)}.map(
      team.file->get());
}

}  // namespace

Semaphores::Semaphores(Backend& backend, const Block& team, std::vector<int> members, int rank)
    : backend_(backend),
      members_(std::move(members)),
      size_(static_cast<int>(members_.size())),
      rank_(rank),
      team_(team.map(team_bytes(members_.size()))),
      access_(backend, map_afresh(team, members_.size()), semaphores_bytes(members_.size())) {
  for (int set = 0; set < semaphore_sets; ++set) {
    for (int to = 0; to < size_; ++to) between(rank, to, set).room.value = 1;
  }
}

Semaphore& Semaphores::between(int from, int to, int set) const noexcept {
  return reinterpret_cast<Semaphore*>(access_.on_host())[(set * size_ + from) * size_ + to];
}

void Semaphores::signal(Track track, bool parity, std::span<const int> ranks, void* stream) const {
  pass(track, parity, ranks, true, stream);
}

void Semaphores::await(Track track, bool parity, std::span<const int> ranks, void* stream) const {
  pass(track, parity, ranks, false, stream);
}

void Semaphores::pass(Track track, bool parity, std::span<const int> ranks, bool signals,
                      void* stream) const {
  const int set = 2 * static_cast<int>(track) + (parity ? 1 : 0);
  std::vector<tb_flag_step> steps;
  for (const int other : ranks) {
    Semaphore* both =
        access_.on_device(signals ? between(rank_, other, set) : between(other, rank_, set));
    Flag* awaited = signals ? &both->room : &both->full;
    steps.push_back({awaited, TB_FLAG_WAIT, 0});
    steps.push_back({awaited, TB_FLAG_CLEAR, 0});
    steps.push_back({signals ? &both->full : &both->room, TB_FLAG_SET, 0});
  }
  if (!steps.empty()) backend_.call(&tb_plugin::queue_flags, steps.data(), steps.size(), stream);
}

void Semaphores::release() const noexcept {
  for (int set = 0; set < semaphore_sets; ++set) {
    for (int other = 0; other < size_; ++other) {
      between(rank_, other, set).room.released = 1;
      between(other, rank_, set).full.released = 1;
    }
  }
}

// A rank leaves only once its stream has taken all the signals that it ever will.
std::optional<int> Semaphores::find_late(const Roster* roster) const noexcept {
  const auto& header = *reinterpret_cast<const TeamHeader*>(team_.get());
  for (int other = 0; other < size_; ++other) {
    const int member = members_.data()[other];
    if (roster != nullptr && !has_left(header, other, roster->seat(member))) continue;
    for (int set = 0; set < semaphore_sets; ++set) {
      if (other != rank_ && between(rank_, other, set).full.value != 0) return member;
    }
  }
  return std::nullopt;
}

}  // namespace tensorbus::group
