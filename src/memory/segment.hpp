#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/immovable.hpp"
#include "device/backend.hpp"
#include "os/descriptor.hpp"
#include "os/fork.hpp"

namespace tensorbus {

using IpcHandle = std::array<std::uint8_t, sizeof(tb_ipc_handle)>;

/// What another process needs in order to map some memory: descriptors of parts that lie end to
/// end, or else a handle.
struct Share {
  struct Part {
    os::SharedDescriptor descriptor;
    std::int64_t bytes = 0;
  };

  Backend* backend = nullptr;
  std::int64_t bytes = 0;
  std::vector<Part> parts{};
  std::optional<IpcHandle> handle{};
  /// The identity_of() its first byte.
  std::uint64_t identity = 0;
};

/// A number for a byte of memory that is the same through every mapping of it, where its address is
/// not. Each allocation takes a range of them that starts at random.
[[nodiscard]] std::uint64_t identity_of(const std::byte* address);

/// Memory that another process can map, as this process maps it.
class Segment : Immovable {
 public:
  /// Its pages are all there when this returns, so that a shortage is an error now, never a kill or
  /// a SIGBUS later.
  [[nodiscard]] static std::shared_ptr<Segment> allocate(Backend& backend, std::int64_t bytes);
  [[nodiscard]] static std::shared_ptr<Segment> open(Share share, tb_access access);
  /// The segment of this process that holds the address, or null.
  [[nodiscard]] static std::shared_ptr<Segment> around(const std::byte* address);

  explicit Segment(Share share, tb_access access) noexcept;
  ~Segment();

  [[nodiscard]] std::byte* address() const noexcept { return address_; }
  [[nodiscard]] const Share& share() const noexcept { return share_; }
  [[nodiscard]] tb_access access() const noexcept { return access_; }

  /// Whether a forked child gets this host memory too, as it does at first. A child never gets
  /// device memory.
  void inherit(bool inherited) noexcept;

  /// Marks host memory, for every process, as shared under a second name. Its publisher, who knows
  /// only of the first name's readers, then never reuses it.
  void forbid_reuse() const;
  [[nodiscard]] bool may_reuse() const noexcept;

 private:
  void map_parts();
  void open_handle(const IpcHandle& handle);
  [[nodiscard]] bool mapped_here() const noexcept;

  Share share_;
  tb_access access_;
  std::byte* address_ = nullptr;
  std::size_t mapped_parts_ = 0;
  bool opened_handle_ = false;
  bool inherited_ = false;
  /// A driver gives one address for every opening of a handle. The first stands for them all.
  std::shared_ptr<Segment> first_opening_;
  os::Birthplace birthplace_;
};

/// Memory for this process: a Segment's where the device has them, so that it can be shared later.
[[nodiscard]] std::shared_ptr<std::byte> allocate_memory(Backend& backend, std::int64_t bytes);

/// A driver refuses to open a handle in the process that made it. For as long as the result lives,
/// Segment::open uses the address itself.
[[nodiscard]] std::shared_ptr<const void> remember_own_handle(const IpcHandle& handle,
                                                              std::byte* base);

}  // namespace tensorbus
