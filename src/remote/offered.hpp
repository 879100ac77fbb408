#pragma once

#include <mutex>
#include <span>

#include "remote/dialer.hpp"

namespace tensorbus::detail {

/// The inside of a RemoteSnapshot. Its index numbers the hosts' parts in turn.
class Offered : Immovable {
 public:
  Offered(std::shared_ptr<Dialer> dialer, std::string name, const RemoteOpenOptions& options);

  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  [[nodiscard]] const remote::Offer& first_offer() const noexcept { return hosts_.front().offer; }
  [[nodiscard]] const Metadata& metadata() const noexcept { return metadata_; }
  [[nodiscard]] const Index& index() const noexcept { return *index_; }
  [[nodiscard]] const std::vector<SegmentRecord>& segments() const noexcept { return segments_; }
  [[nodiscard]] bool has_checksums() const noexcept { return has_checksums_; }

  /// Where a record is, as the source of a transfer: its base is its segment.
  [[nodiscard]] static Region locate(const TensorRecord& record);

  /// What to fetch. The transfers read those records and no others.
  struct Order {
    std::vector<Transfer> transfers{};
    std::vector<const TensorRecord*> records{};
    std::optional<Stream> stream{};
    Progress progress{};
  };
  /// From all the hosts at once.
  void fetch(const Order& order);

 private:
  /// A connection on which a host holds a version.
  struct Host {
    Host(std::shared_ptr<Dialer> lender, std::size_t which);
    Host(Host&&) noexcept = default;
    ~Host();

    std::shared_ptr<Dialer> dialer;
    std::size_t number;
    std::shared_ptr<remote::Wire> wire;
    remote::Offer offer{};
    remote::Accepted accepted{};
    std::uint32_t first_segment = 0;
    std::size_t first_part = 0;
  };

  void await_one_step(Duration timeout, Deadline deadline);
  void read_manifests();
  void verify(const Host& host, std::span<const TensorRecord* const> records) const;

  std::shared_ptr<Dialer> dialer_;
  std::string name_;
  std::vector<Host> hosts_;
  Metadata metadata_;
  std::vector<SegmentRecord> segments_;
  std::shared_ptr<const Index> index_;
  bool has_checksums_ = false;
  os::Birthplace birthplace_;
  /// Recursive, so that a call from a progress callback is an error and no deadlock.
  std::recursive_mutex fetching_;
};

}  // namespace tensorbus::detail
