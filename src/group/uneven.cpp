// All-gather and all-to-all with a size for each block. The sizes follow the locations in the note.
#include <vector>

#include "base/checked.hpp"
#include "group/exchange.hpp"

namespace tensorbus {
namespace {

using namespace group;

template <bool Personal>
struct Listed : Routes {
  static constexpr bool is_personal = Personal;
};

/// Checks the counts of a buffer's blocks, and posts them as the note's row of that number.
void post_counts(Call& call, int row, Counts counts, const Buffer& buffer, const Buffer& other) {
  if (std::ssize(counts) != call.size()) {
    fail<InvalidArgument>("the {} has {} counts, and needs one for each of {} ranks", buffer.role,
                          counts.size(), call.size());
  }
  std::int64_t total = 0;
  for (const std::int64_t count : counts) {
    if (count < 0) fail<InvalidArgument>("the counts {} are not all 0 or more", show_list(counts));
    total = checked_add(total, count);
  }
  buffer.expect(total, other);
  for (const std::int64_t count : counts) static_cast<void>(buffer.bytes_of(count));
  const std::int64_t bytes = std::ssize(std::as_bytes(counts));
  std::byte* place = call.note() + Locations::note_bytes + row * bytes;
  std::memcpy(place, counts.data(), counts.size_bytes());
  call.ship_to_all({place, bytes});
}

Counts counts_of(const Call& call, int rank, int row) {
  const auto* first =
      reinterpret_cast<const std::int64_t*>(call.note_of(rank) + Locations::note_bytes);
  return {first + row * call.size(), static_cast<std::size_t>(call.size())};
}

/// The bytes before a block. Another rank's counts are only trusted as far as they do not overflow.
std::int64_t offset_of(Counts counts, int block, const Buffer& buffer) {
  std::int64_t elements = 0;
  for (const std::int64_t count : counts.first(static_cast<std::size_t>(block))) {
    if (count < 0) fail<Corrupt>("a rank posted a count of {}", count);
    elements = checked_add(elements, count);
  }
  return checked_multiply(elements, buffer.dtype.element_bits()) / 8;
}

constexpr int received_row = 0;
constexpr int sent_row = 1;

/// Every rank checks every pair, so that all find the same. Returns the longest block's count.
std::int64_t compare_pairs(Call& call) {
  std::int64_t longest = 0;
  for (int from = 0; from < call.size(); ++from) {
    for (int to = 0; to < call.size(); ++to) {
      const std::int64_t sent = counts_of(call, from, sent_row).data()[to];
      const std::int64_t received = counts_of(call, to, received_row).data()[from];
      if (sent != received) {
        call.refuse("the ranks disagree: rank {} sends {} elements to rank {}, which expects {}",
                    from, sent, to, received);
      }
      longest = std::max(longest, sent);
    }
  }
  return longest;
}

void compare_counts(Call& call) {
  const Counts first = counts_of(call, 0, received_row);
  for (int rank = 1; rank < call.size(); ++rank) {
    const Counts other = counts_of(call, rank, received_row);
    if (std::ranges::equal(first, other)) continue;
    call.refuse("the ranks disagree: rank 0 gave the counts {}, and rank {} gave {}",
                show_list(first), rank, show_list(other));
  }
}

}  // namespace

void Group::all_gather(const Tensor& destination, const Tensor& source, Counts counts,
                       const CallOptions& options) const {
  run_collective(*team_, Operation::uneven_all_gather, options.timeout, [&](Call& call) {
    const Buffer from = Buffer::to_read(source);
    const Buffer to = Buffer::to_write(destination);
    post_counts(call, received_row, counts, to, from);
    from.expect(counts.data()[call.rank()], to);
    Listed<false> pattern;
    std::int64_t offset = 0;
    for (const std::int64_t count : counts) {
      offset += pattern.in.emplace_back(Route{0, offset, to.bytes_of(count)}).bytes;
    }
    pattern.out.assign(counts.size(), pattern.incoming(call.rank()));
    to.check_apart(from, pattern.out[0].destination);
    call.aim(from, to, options.stream);
    const Locations locations(call, &from, &to);
    call.open(Signature::of(call.operation(), from.dtype, 0));
    compare_counts(call);
    Exchange(call, from, to, pattern, to.bytes_of(std::ranges::max(counts))).run(locations);
  });
}

void Group::all_to_all(const Tensor& destination, const Tensor& source, Counts receive_counts,
                       Counts send_counts, const CallOptions& options) const {
  run_collective(*team_, Operation::uneven_all_to_all, options.timeout, [&](Call& call) {
    const Buffer from = Buffer::to_read(source);
    const Buffer to = Buffer::to_write(destination);
    post_counts(call, received_row, receive_counts, to, from);
    post_counts(call, sent_row, send_counts, from, to);
    to.check_apart(from, std::nullopt);
    call.aim(from, to, options.stream);
    const Locations locations(call, &from, &to);
    call.open(Signature::of(call.operation(), from.dtype, 0));
    const std::int64_t longest =
        checked_multiply(compare_pairs(call), from.dtype.element_bits()) / 8;
    Listed<true> pattern;
    for (int other = 0; other < call.size(); ++other) {
      pattern.in.push_back({offset_of(counts_of(call, other, sent_row), call.rank(), from),
                            offset_of(receive_counts, other, to),
                            to.bytes_of(receive_counts.data()[other])});
      pattern.out.push_back({offset_of(send_counts, other, from),
                             offset_of(counts_of(call, other, received_row), call.rank(), to),
                             from.bytes_of(send_counts.data()[other])});
    }
    Exchange(call, from, to, pattern, longest).run(locations);
  });
}

}  // namespace tensorbus
