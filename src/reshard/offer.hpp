// Where a rank's sources lie in one call, and how the others come to reach them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "group/call.hpp"
#include "memory/exported.hpp"
#include "reshard/request.hpp"

namespace tensorbus::resharding {

/// How other ranks can read a source.
enum class Access : std::uint8_t {
  /// Only once its owner has copied it into scratch memory.
  staged,
  symmetric,
  /// A rank that uses the same device can map it.
  lent,
};

/// Of a source's first element.
struct Address {
  Access access = Access::staged;
  /// The id of a symmetric region, or the index of a loan.
  std::uint64_t memory = 0;
  std::int64_t offset = 0;

  static auto fields(auto& self) { return std::tie(self.access, self.memory, self.offset); }
};

/// An allocation on a device: a Share, less its descriptors.
struct Loan {
  std::int64_t bytes = 0;
  std::vector<std::int64_t> parts{};
  std::optional<IpcHandle> handle{};

  static auto fields(auto& self) { return std::tie(self.bytes, self.parts, self.handle); }
};

struct Offer {
  /// One for each tensor.
  std::vector<Address> addresses{};
  std::vector<Loan> loans{};

  static auto fields(auto& self) { return std::tie(self.addresses, self.loans); }
};

/// This rank's sources, made as easy to read as their memory allows.
class Lender {
 public:
  Lender(Team& team, Items items);

  [[nodiscard]] const Offer& offer() const noexcept { return offer_; }
  /// Those of the loans' parts, in order.
  [[nodiscard]] const os::Descriptors& descriptors() const noexcept { return descriptors_; }

 private:
  [[nodiscard]] Address expose(Team& team, const Item& item);
  [[nodiscard]] std::optional<std::size_t> lend(const View& view);

  Offer offer_;
  std::vector<Exported> exports_;
  /// The index of each export, by where it ends.
  std::map<const std::byte*, std::size_t> by_end_;
  os::Descriptors descriptors_;
};

/// Another rank's source, which this one reads where it lies.
struct Borrowed {
  std::size_t item = 0;
  int rank = 0;
  Backend* backend = nullptr;
  Extent extent;
};

/// Keeps other ranks' memory within reach for one call. A mapping that stayed would keep that
/// memory from being freed.
class Borrower {
 public:
  Borrower(Team& team, std::vector<Offer> offers);

  /// By rank and tensor, how this rank can read each source.
  [[nodiscard]] std::vector<std::vector<Access>> access() const;

  /// Takes the descriptors of a rank's loans.
  void receive(int rank, os::Descriptors descriptors);
  /// The address of the source's first element. Throws Corrupt if it leaves its memory.
  [[nodiscard]] std::byte* reach(const Borrowed& source);

 private:
  [[nodiscard]] Share share_of(int rank, std::size_t index, Backend& backend);

  Team* team_;
  std::vector<Offer> offers_;
  std::map<int, os::Descriptors> descriptors_;
  std::map<std::pair<int, std::uint64_t>, std::shared_ptr<Segment>> mapped_;
  std::map<std::uint64_t, group::SharedRegion> regions_;
};

}  // namespace tensorbus::resharding
