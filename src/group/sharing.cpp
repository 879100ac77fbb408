#include "group/sharing.hpp"

#include <algorithm>
#include <exception>
#include <numeric>

#include "memory/segment.hpp"
#include "os/file.hpp"
#include "os/socket.hpp"

namespace tensorbus::group {
namespace {

struct Offer {
  Window window;
  std::uint64_t address = 0;
  std::uint64_t identity = 0;

  static auto fields(auto& self) { return std::tie(self.window, self.address, self.identity); }
};

void check_offers(Call& call, const std::vector<Offer>& offers) {
  const std::int64_t bytes = offers[0].window.bytes;
  std::map<std::uint64_t, std::size_t> by_identity;
  for (std::size_t rank = 0; rank < offers.size(); ++rank) {
    if (offers[rank].window.bytes != bytes) {
      call.refuse("the ranks disagree: rank 0 gave {} bytes, and rank {} gave {}", bytes, rank,
                  offers[rank].window.bytes);
    }
    const std::uint64_t first = offers[rank].identity;
    const auto near = by_identity.upper_bound(first - static_cast<std::uint64_t>(bytes));
    if (near != by_identity.end() && near->first < first + static_cast<std::uint64_t>(bytes)) {
      call.refuse("ranks {} and {} gave the same memory; each needs its own", near->second, rank);
    }
    by_identity[first] = rank;
  }
}

}  // namespace

// The socket is empty between steps, and each taker reads one byte of it, with its descriptors.
os::Descriptors hand_over(Call& call, int giver, std::span<const int> takers,
                          const os::Descriptors& descriptors) {
  const Team::Collectives& state = call.team().collectives();
  std::deque<os::SharedDescriptor> received;
  for (const int taker : takers) {
    if (taker == giver) continue;
    if (call.rank() == giver) {
      call.wait_until([&] { return os::send_some(state.outbox->get(), "d", descriptors) != 0; });
    } else if (call.rank() == taker) {
      std::array<char, 1> byte{};
      call.wait_until([&] { return os::receive_some(state.inbox->get(), byte, received) != 0; });
    }
  }
  call.step();
  return {received.begin(), received.end()};
}

void check_received(const os::Descriptors& descriptors) {
  if (std::ranges::count(descriptors, nullptr) > 0) {
    fail_system("cannot receive another rank's descriptors", EMFILE);
  }
}

void share_descriptors(Call& call, const os::Descriptors& own,
                       const std::function<void(int rank, os::Descriptors)>& take) {
  std::vector<int> everyone(static_cast<std::size_t>(call.size()));
  std::iota(everyone.begin(), everyone.end(), 0);
  std::exception_ptr failure;
  for (const int giver : everyone) {
    os::Descriptors descriptors = hand_over(call, giver, everyone, own);
    if (giver == call.rank() || failure) continue;
    try {
      check_received(descriptors);
      take(giver, std::move(descriptors));
    } catch (...) {
      failure = std::current_exception();
    }
  }
  call.reopen();
  if (failure) std::rethrow_exception(failure);
  call.agree();
}

Loan Loan::of_segment(std::byte* begin, std::int64_t bytes) {
  const std::shared_ptr<Segment> segment = Segment::around(begin);
  // Other ranks now write it, which whoever reuses a snapshot's memory cannot know.
  segment->forbid_reuse();
  Loan loan{{os::random_id(), begin - segment->address(), bytes},
            segment->share().parts.front().descriptor,
            {segment, begin},
            identity_of(begin)};
  loan.window.adopt(loan.memory);
  return loan;
}

std::vector<Copy> share_memory(Call& call, const Loan& own) {
  const auto address = reinterpret_cast<std::uintptr_t>(own.memory.get());
  const std::vector<Offer> offers = call.gather(Offer{own.window, address, own.identity});
  check_offers(call, offers);
  std::vector<Copy> copies(offers.size(), {own.memory, address});
  share_descriptors(call, {own.file}, [&](int rank, const os::Descriptors& files) {
    if (files.size() != 1) fail<Corrupt>("rank {} sent {} descriptors", rank, files.size());
    const Offer& offer = offers.data()[rank];
    copies.data()[rank] = {offer.window.map(files[0]->get()), offer.address};
  });
  return copies;
}

}  // namespace tensorbus::group
