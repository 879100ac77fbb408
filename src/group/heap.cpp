#include "group/heap.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "device/registry.hpp"
#include "group/attachment.hpp"
#include "os/mapping.hpp"
#include "os/reaper.hpp"
#include "os/resources.hpp"

namespace tensorbus::group {
namespace {

constexpr std::int64_t unit = 64;
constexpr std::int64_t smallest_chunk = mebibyte;
/// The heap doubles up to this step, and keeps at most this much in chunks that are not used.
constexpr std::int64_t largest_spare = 64 * mebibyte;

struct Request {
  std::string words;
  std::vector<std::uint64_t> released;

  static auto fields(auto& self) { return std::tie(self.words, self.released); }
};

/// Holds a region's chunk, and notes when the region goes.
class Tenancy : Immovable {
 public:
  Tenancy(std::uint64_t id, std::shared_ptr<const void> chunk,
          std::shared_ptr<std::vector<std::uint64_t>> released) noexcept
      : id_(id), chunk_(std::move(chunk)), released_(std::move(released)) {}
  ~Tenancy() {
    const os::ProcessLock lock;
    released_->push_back(id_);
  }

 private:
  std::uint64_t id_;
  std::shared_ptr<const void> chunk_;
  std::shared_ptr<std::vector<std::uint64_t>> released_;
};

/// Ranks that allocate at once would each find room, and together bring the OOM killer. So when
/// memory is short they take turns. This ends with a reopen().
std::shared_ptr<Segment> allocate_on_host(Call& call, std::int64_t bytes) {
  call.reopen();
  const Hosts& hosts = call.team().hosts();
  const std::int64_t neighbours = std::ssize(hosts.ranks_on(hosts.of(call.rank())));
  if (bytes > os::total_memory() / neighbours) {
    fail<OutOfMemory>("{} ranks cannot have {} each, on a host that has {}", neighbours,
                      show_bytes(static_cast<std::uint64_t>(bytes)),
                      show_bytes(static_cast<std::uint64_t>(os::total_memory())));
  }
  const std::uint8_t is_short = bytes * neighbours > os::memory_room().bytes / 2 ? 1 : 0;
  const int turns = std::ranges::max(call.gather(is_short)) != 0 ? call.size() : 1;
  std::shared_ptr<Segment> segment;
  for (int turn = 0; turn < turns; ++turn) {
    if (turn > 0) call.agree();
    call.reopen();
    if (turn == call.rank() % turns) segment = Segment::allocate(host_backend(), bytes);
  }
  return segment;
}

/// Memory that was freed has room to give only once every rank has let go of it. This ends with a
/// reopen().
std::shared_ptr<Segment> allocate_on_device(Call& call, Backend& backend, std::int64_t bytes) {
  call.reopen();
  os::flush_releases(Deadline::after(std::chrono::milliseconds(100)));
  call.agree();
  call.reopen();
  return Segment::allocate(backend, bytes);
}

}  // namespace

Mapped::Mapped(Call& call, const Loan& own) : copies(share_memory(call, own)) {
  if (own.backend->is_host()) return;
  Team& team = call.team();
  const auto tag = static_cast<std::uint32_t>(team.id() + ++team.collectives().regions_made);
  call.reopen();
  std::array<std::byte*, gpu::detail::most_ranks> starts{};
  for (int rank = 0; rank < team.size(); ++rank) {
    starts.data()[team.world_rank(rank)] = copies.data()[rank].memory.get();
  }
  row.emplace(team.world().attach(*own.backend).ranges())
      .fill(tag, own.memory.get(), own.offer.window.bytes, starts);
  call.agree();
}

std::shared_ptr<Region> next_region(Team& team, Backend& backend, std::int64_t bytes) {
  auto region = std::make_shared<Region>();
  region->id = team.id() + ++team.collectives().regions_made;
  region->team = team.id();
  region->backend = &backend;
  region->bytes = bytes;
  region->copies.resize(static_cast<std::size_t>(team.world().size()));
  if (!team.spans_hosts()) return region;
  region->far.resize(region->copies.size());
  for (int rank = 0; rank < team.size(); ++rank) {
    region->far[static_cast<std::size_t>(team.world_rank(rank))] = !team.is_local(rank);
  }
  return region;
}

Exposures::Token expose(Call& call, const Region& region,
                        const std::shared_ptr<const void>& memory) {
  if (!call.team().spans_hosts()) return nullptr;
  Exposures::Token token = call.team().world().exposures().add(
      region.id, {region.backend, {memory, region.own}, region.bytes});
  call.agree();
  return token;
}

SharedRegion Heap::allocate(Call& call, std::int64_t bytes, std::int64_t alignment,
                            const std::string& request) {
  // Each rank has its chunk at another address, and so skips another amount to align.
  const std::int64_t padded = checked_add(round_up(std::max<std::int64_t>(bytes, 1), unit),
                                          std::max(alignment, unit) - unit);
  agree_on(call, request);
  std::optional<std::int64_t> offset = unused_.take(padded);
  if (!offset) {
    trim();
    grow(call, padded);
    offset = unused_.take(padded);
  }
  auto& [first, chunk] = *chunk_at(*offset);
  ++chunk.blocks;
  trim();
  Team& team = call.team();
  const auto region = next_region(team, backend_, bytes);
  for (int rank = 0; rank < team.size(); ++rank) {
    const Copy& copy = chunk.mapped->copies.data()[rank];
    if (!copy.memory) continue;
    const auto start = static_cast<std::uint64_t>(*offset - first);
    const auto skip = -(copy.owners_address + start) % static_cast<std::uint64_t>(alignment);
    region->copies.data()[team.world_rank(rank)] = copy.memory.get() + start + skip / unit * unit;
  }
  region->own = region->copies.data()[team.world().rank()];
  region->memory =
      outlive_device_work(backend_, std::make_shared<Tenancy>(region->id, chunk.mapped, released_));
  allocations_[region->id] = {*offset, padded, 0, expose(call, *region, chunk.mapped)};
  team.world().regions().add(region);
  return region;
}

void Heap::free(Call& call, const Region& region) {
  agree_on(call, text("number {}, of {} bytes", region.id - region.team, region.bytes));
  call.team().world().regions().end(region.id);
  allocations_.at(region.id).exposure.reset();
  // A large block's chunk goes now, so that its memory returns with its last view.
  const auto chunk = chunk_at(allocations_.at(region.id).offset);
  if (chunk->second.blocks == 1 && chunk->second.bytes > largest_spare) {
    allocations_.erase(region.id);
    drop(chunk);
  }
  trim();
}

void Heap::agree_on(Call& call, const std::string& request) {
  Request own{request, {}};
  {
    const os::ProcessLock lock;
    own.released = *released_;
  }
  const std::vector<Request> requests = call.gather(own);
  {
    const os::ProcessLock lock;
    released_->erase(released_->begin(), released_->begin() + std::ssize(own.released));
  }
  for (const std::uint64_t id : own.released) call.team().world().regions().end(id);
  for (const Request& other : requests) {
    for (const std::uint64_t id : other.released) count_release(id, call.size());
  }
  for (std::size_t rank = 1; rank < requests.size(); ++rank) {
    if (requests[rank].words == requests[0].words) continue;
    call.refuse("the ranks disagree: rank 0 asked for {}, and rank {} for {}", requests[0].words,
                rank, requests[rank].words);
  }
}

void Heap::count_release(std::uint64_t id, int ranks) {
  const auto at = allocations_.find(id);
  if (at == allocations_.end() || ++at->second.releases < ranks) return;
  --chunk_at(at->second.offset)->second.blocks;
  unused_.give(at->second.offset, at->second.bytes);
  allocations_.erase(at);
}

void Heap::grow(Call& call, std::int64_t bytes) {
  std::int64_t held = 0;
  for (const auto& [first, chunk] : chunks_) held += chunk.bytes;
  bytes = std::max(bytes, std::clamp(held, smallest_chunk, largest_spare));
  const std::shared_ptr<Segment> segment = backend_.is_host()
                                               ? allocate_on_host(call, bytes)
                                               : allocate_on_device(call, backend_, bytes);
  bytes = segment->share().bytes;
  const Loan loan = backend_.is_host()
                        ? Loan::of_segment(segment->address(), bytes)
                        : Loan::on_device(backend_, {segment, segment->address()}, bytes);
  auto mapped = std::make_shared<Mapped>(call, loan);
  mapped->counted = call.team().world().notice().count(backend_.name(), bytes);
  chunks_[end_] = {bytes, std::move(mapped)};
  unused_.give(end_, bytes);
  end_ += bytes + unit;
}

void Heap::trim() {
  std::int64_t kept = 0;
  for (auto chunk = chunks_.begin(); chunk != chunks_.end();) {
    const std::int64_t spare = chunk->second.blocks == 0 ? chunk->second.bytes : 0;
    if (kept + spare > largest_spare) {
      chunk = drop(chunk);
    } else {
      kept += spare;
      ++chunk;
    }
  }
}

Heap::Chunks::iterator Heap::chunk_at(std::int64_t offset) {
  return std::prev(chunks_.upper_bound(offset));
}

Heap::Chunks::iterator Heap::drop(Chunks::iterator chunk) {
  unused_.forget(chunk->first, chunk->second.bytes);
  return chunks_.erase(chunk);
}

}  // namespace tensorbus::group
