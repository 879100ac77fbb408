#include "remote/fetching.hpp"

#include <algorithm>
#include <atomic>

#include "os/threads.hpp"

namespace tensorbus::remote {
namespace {

/// A piece of this size is worth a message of its own, which may then need no buffer.
constexpr std::int64_t worth_a_load = 128 * kibibyte;
/// Together these keep a request under the server's limit.
constexpr std::size_t most_pieces_in_a_load = 4096;
constexpr std::size_t pieces_in_a_request = 8192;

/// Ends a thread whose sibling has failed.
struct Abandoned : std::exception {};

Extract extract_of(const Transfer& piece) {
  Extract extract{piece.source.base, piece.source.offset, piece.run * piece.source_unit()};
  for (const Axis& axis : piece.axes) extract.axes.push_back({axis.length, axis.source});
  return extract;
}

}  // namespace

void Fetching::add(const Transfer& transfer) {
  is_direct_ |= wire_->reaches(transfer.destination.backend->device().type());
  std::vector<Transfer> pieces;
  transfer.split(Load::most_bytes, pieces);
  for (Transfer& piece : pieces) {
    const auto may_join = [&](const Load& load) {
      return std::max(piece.source_bytes(), load.pieces.front().source_bytes()) < worth_a_load &&
             load.pieces.size() < most_pieces_in_a_load && load.has_room_for(piece);
    };
    if (loads_.empty() || !may_join(loads_.back())) loads_.emplace_back();
    loads_.back().add(std::move(piece));
  }
}

std::int64_t Fetching::bytes() const noexcept {
  std::int64_t total = 0;
  for (const Load& load : loads_) total += load.bytes;
  return total;
}

void Fetching::run(const std::function<void(std::int64_t bytes)>& on_load) const try {
  for (auto first = loads_.begin(), last = first; first != loads_.end(); first = last) {
    for (std::size_t pieces = 0; last != loads_.end() && pieces < pieces_in_a_request; ++last) {
      pieces += last->pieces.size();
    }
    run({first, last}, on_load);
  }
} catch (const Error& error) {
  wire_->link().sever();
  fail_as(error.kind(), text("{}: {}", address_, error.what()));
} catch (...) {
  wire_->link().sever();
  throw;
}

void Fetching::run(std::span<const Load> loads,
                   const std::function<void(std::int64_t)>& on_load) const {
  Fetch request{.is_direct = is_direct_};
  for (const Load& load : loads) {
    std::ranges::transform(load.pieces, std::back_inserter(request.loads.emplace_back()),
                           extract_of);
  }
  wire_->request(keeper::Frame::of(request));
  std::uint64_t checksum = 0;
  try {
    checksum = Conveyor(*wire_, is_direct_, stream_).receive(loads, on_load);
  } catch (const PeerDied&) {
    // The host may have given its reason as it hung up.
    if (const auto last = wire_->link().control().receive()) last->expect(Fetched::kind);
    throw;
  }
  if (wire_->reply().as<Fetched>().checksum == checksum) return;
  fail<Corrupt>(
      "the bytes that came have another checksum: they were damaged on the way, or were being "
      "written as they were sent");
}

void fetch_together(std::span<const Fetching> shares, const Progress& progress) {
  std::int64_t total = 0;
  for (const Fetching& share : shares) total += share.bytes();
  std::atomic<std::int64_t> done{0};
  std::atomic<bool> has_failed{false};
  const auto report = [&](std::int64_t bytes) {
    if (progress) progress(static_cast<std::uint64_t>(bytes), static_cast<std::uint64_t>(total));
  };
  const auto on_load = [&, caller = std::this_thread::get_id(),
                        checked = Deadline::after(interrupt_period)](std::int64_t bytes) mutable {
    if (has_failed) throw Abandoned();
    const std::int64_t so_far = done += bytes;
    if (std::this_thread::get_id() != caller) return;
    if (so_far < total) report(so_far);
    if (!checked.expired()) return;
    checked = Deadline::after(interrupt_period);
    check_interrupt();
  };
  os::for_each_task(shares.size(), static_cast<int>(shares.size()), [&](std::size_t index) {
    try {
      shares[index].run(on_load);
    } catch (const Abandoned&) {
    } catch (...) {
      has_failed = true;
      throw;
    }
  });
  report(total);
}

}  // namespace tensorbus::remote
