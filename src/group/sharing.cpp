#include "group/sharing.hpp"

#include <algorithm>
#include <exception>
#include <numeric>

#include "os/socket.hpp"

namespace tensorbus::group {
namespace {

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

// Each taker reads one byte of it, with its descriptors.
os::Descriptors hand_over(Call& call, int giver, std::span<const int> takers,
                          const os::Descriptors& descriptors) {
  Team& team = call.team();
  const TeamKit kit = team.kit();
  if (call.rank() == giver) call.wait_until([&] { return team.try_lock_socket(); });
  call.step();
  std::deque<os::SharedDescriptor> received;
  for (const int taker : takers) {
    if (taker == giver || team.hosts().of(taker) != team.hosts().of(giver)) continue;
    if (call.rank() == giver) {
      call.wait_until([&] { return os::send_some(kit.outbox->get(), "d", descriptors) != 0; });
    } else if (call.rank() == taker) {
      std::array<char, 1> byte{};
      call.wait_until([&] { return os::receive_some(kit.inbox->get(), byte, received) != 0; });
    }
  }
  call.step();
  if (call.rank() == giver) team.unlock_socket();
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
    if (giver == call.rank() || failure || !call.team().is_local(giver)) continue;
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

std::vector<Copy> share_memory(Call& call, const Loan& own) {
  const std::vector<Offer> offers = call.gather(own.offer);
  check_offers(call, offers);
  std::vector<Copy> copies(offers.size());
  copies.data()[call.rank()] = {own.memory, own.offer.address};
  share_descriptors(call, own.files, [&](int rank, const os::Descriptors& files) {
    const Offer& offer = offers.data()[rank];
    copies.data()[rank] = {offer.borrow(*own.backend, files), offer.address};
  });
  return copies;
}

}  // namespace tensorbus::group
