#include "group/loan.hpp"

#include "base/checked.hpp"
#include "base/error.hpp"
#include "memory/exported.hpp"
#include "os/file.hpp"
#include "os/socket.hpp"

namespace tensorbus::group {
namespace {

struct Lent {
  Memory memory;
  Exported exported;
};

Share share_of(const Offer& offer, Backend& backend, const os::Descriptors& files) {
  Share share{&backend, offer.whole_bytes, {}, offer.handle};
  std::int64_t total = 0;
  for (std::size_t part = 0; part < files.size(); ++part) {
    share.parts.push_back({files[part], offer.part_bytes[part]});
    total = checked_add(total, offer.part_bytes[part]);
  }
  const Window& window = offer.window;
  if ((!offer.handle && total != share.bytes) || window.offset < 0 || window.bytes <= 0 ||
      checked_add(window.offset, window.bytes) > share.bytes) {
    fail<Corrupt>("a rank offered {} bytes at {} of {}", window.bytes, window.offset, share.bytes);
  }
  share.identity = offer.identity - static_cast<std::uint64_t>(window.offset);
  return share;
}

}  // namespace

Memory Offer::borrow(Backend& backend, const os::Descriptors& files) const {
  if (files.size() != (backend.is_host() ? 1 : part_bytes.size())) {
    fail<Corrupt>("a rank's memory came with {} descriptors", files.size());
  }
  if (backend.is_host()) return window.map(files[0]->get());
  if (Memory memory = uuid == backend.uuid() ? window.find() : nullptr) return memory;
  const auto segment = Segment::open(share_of(*this, backend, files), TB_ACCESS_WRITE);
  // A thread's own allocation is opened at its own address, and must then be held.
  const auto both = std::make_shared<std::pair<std::shared_ptr<Segment>, Memory>>(
      segment, handle ? window.find() : nullptr);
  return {both, segment->address() + window.offset};
}

Loan::Loan(Backend& owner, Memory lent, Window window, std::uint64_t identity)
    : backend(&owner),
      memory(std::move(lent)),
      offer{window, reinterpret_cast<std::uintptr_t>(memory.get()), identity, owner.uuid()} {}

Loan Loan::of_segment(std::byte* begin, std::int64_t bytes) {
  const std::shared_ptr<Segment> segment = Segment::around(begin);
  // Other ranks now write it, which whoever reuses a snapshot's memory cannot know.
  segment->forbid_reuse();
  Loan loan(*segment->share().backend, {segment, begin},
            {os::random_id(), begin - segment->address(), bytes}, identity_of(begin));
  loan.files = {segment->share().parts.front().descriptor};
  loan.offer.window.adopt(loan.memory);
  return loan;
}

Loan Loan::on_device(Backend& backend, const Memory& memory, std::int64_t bytes) {
  std::byte* begin = memory.get();
  const auto lent = std::make_shared<Lent>(Lent{memory, {backend, begin, ""}});
  lent->exported.extend_to(begin + bytes);
  const Share& share = lent->exported.share();
  if (share.parts.size() > os::descriptors_per_send) {
    fail<Unsupported>("it lies in {} allocations, and the limit is {}; use the group's empty",
                      share.parts.size(), os::descriptors_per_send);
  }
  Loan loan(backend, {lent, begin}, {os::random_id(), begin - lent->exported.base(), bytes},
            identity_of(begin));
  loan.offer.whole_bytes = share.bytes;
  loan.offer.handle = share.handle;
  for (const Share::Part& part : share.parts) {
    loan.offer.part_bytes.push_back(part.bytes);
    loan.files.push_back(part.descriptor);
  }
  loan.offer.window.adopt(loan.memory);
  return loan;
}

void reach_peer(Backend& backend, const Uuid& uuid, int rank) {
  if (uuid == backend.uuid()) return;
  const tb_status status = backend.attempt(&tb_plugin::enable_peer, uuid.data());
  if (status == TB_OK) return;
  fail_plugin(
      backend.table(), status,
      text("{} has no peer path to rank {}'s device, {}", backend.name(), rank, show_uuid(uuid)));
}

}  // namespace tensorbus::group
