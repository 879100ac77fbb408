#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tensorbus/api.hpp>
#include <tensorbus/layout.hpp>
#include <tensorbus/tensor.hpp>
#include <vector>

namespace tensorbus {

namespace detail {
class Opened;
class Staged;
class Targets;
}  // namespace detail

using Metadata = std::map<std::string, std::string, std::less<>>;

/// Told the bytes done and the bytes in all, on the calling thread. It may throw to cancel.
using Progress = std::function<void(std::uint64_t done, std::uint64_t total)>;

/// Memory that version after version is read into. It is looked at once, so that a later read_into
/// takes no longer for having thousands of tensors. Copies of it are cheap, and keep them alive.
class TB_API Destinations {
 public:
  explicit Destinations(const Tensors& tensors);
  /// Among them, a plain tensor is rank 0 of Layout::whole().
  explicit Destinations(const ShardedTensors& tensors);

 private:
  friend class Snapshot;
  friend class RemoteSnapshot;
  std::shared_ptr<const detail::Targets> targets_;
};

/// One version of a name. Its tensors stay valid for as long as anything refers to them.
class TB_API Snapshot {
 public:
  [[nodiscard]] const std::string& name() const noexcept;
  [[nodiscard]] std::uint64_t version() const noexcept;
  [[nodiscard]] std::optional<std::int64_t> step() const noexcept;
  [[nodiscard]] const Metadata& metadata() const noexcept;
  /// Whether another process may still write it. If not, it is frozen.
  [[nodiscard]] bool live() const noexcept;
  /// Whether some tensors are on a device that cannot share memory. Their bytes are kept on the
  /// host, and each is copied to its device, for this Snapshot, when it is first asked for.
  [[nodiscard]] bool copied() const noexcept;
  /// False once a publisher has closed its Bus, exited or been killed.
  [[nodiscard]] bool publisher_alive() const noexcept;

  /// These, and iteration, throw Unsupported for a sharded tensor, which lies in no one place.
  [[nodiscard]] const Tensors& tensors() const;
  [[nodiscard]] const Tensor& operator[](std::string_view name) const;
  /// What the parts gave of a tensor, in their order. A plain one has Layout::whole().
  [[nodiscard]] std::vector<Sharded> shards(std::string_view name) const;
  [[nodiscard]] bool contains(std::string_view name) const;
  [[nodiscard]] std::size_t size() const noexcept;
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] Tensors::const_iterator begin() const { return tensors().begin(); }
  [[nodiscard]] Tensors::const_iterator end() const { return tensors().end(); }

  /// The same version, in which writes to the named tensors stay local: see OpenOptions.
  [[nodiscard]] Snapshot with_private(const std::vector<std::string>& names) const;

  /// Copies the named tensors into the caller's memory, from any layout into any other. All is
  /// checked before a byte moves. The plan is kept for later versions that are laid out alike.
  void read_into(const Tensors& destinations, const CopyOptions& options = {}) const;
  void read_into(const ShardedTensors& destinations, const CopyOptions& options = {}) const;
  void read_into(const Destinations& destinations, const CopyOptions& options = {}) const;

  /// Throws Corrupt if a tensor has changed since it was published, which must have been with a
  /// checksum. read_into and save check those that they read, if there is one.
  void verify() const;

  /// Writes one safetensors file of whole tensors, atomically. A directory gets a
  /// model.safetensors.
  void save(const std::filesystem::path& path, const Progress& progress = {}) const;

 private:
  friend class Bus;
  explicit Snapshot(std::shared_ptr<const detail::Opened> opened) noexcept;

  std::shared_ptr<const detail::Opened> opened_;
};

/// A version being filled in place. Nobody sees it before commit(); the destructor aborts it.
class TB_API Draft {
 public:
  Draft(Draft&&) noexcept;
  Draft& operator=(Draft&&) noexcept;
  ~Draft();

  /// After commit() only a writable draft still gives its tensors.
  [[nodiscard]] const Tensors& tensors() const;
  [[nodiscard]] Tensor operator[](std::string_view name) const;

  /// Waits for the GPU work that fills it, then makes it the name's next version. That version is
  /// live if the caller still holds one of its tensors, else frozen. A copied version is
  /// always frozen. The result is as for Bus::publish.
  std::uint64_t commit();
  void abort() noexcept;

 private:
  friend class Bus;
  explicit Draft(std::unique_ptr<detail::Staged> staged) noexcept;
  [[nodiscard]] detail::Staged& staged() const;

  std::unique_ptr<detail::Staged> staged_;
};

struct TensorSpec {
  Shape shape;
  DType dtype;
};

using TensorSpecs = std::map<std::string, TensorSpec, std::less<>>;

enum class ChannelState : std::uint8_t {
  open,
  closed,
  /// Its writer died, aborted or failed.
  broken,
};

struct ChannelStatus {
  struct Reader {
    /// The messages that it has not consumed.
    std::uint64_t backlog = 0;
    /// Absent if no process has this index.
    std::optional<std::int32_t> pid{};
  };

  /// It is a token stream.
  bool has_steps = false;
  ChannelState state = ChannelState::open;
  std::int64_t capacity = 0;
  std::uint64_t sent = 0;
  std::uint64_t dropped = 0;
  /// By index.
  std::vector<Reader> readers{};
};

/// What the bus says of a name. Asking does not count as reading.
struct Listing {
  std::string name;
  std::uint64_t version = 0;
  std::optional<std::int64_t> step;
  std::uint32_t parts = 1;
  std::uint64_t tensor_count = 0;
  /// Tied tensors count once, and replicas once each.
  std::uint64_t nbytes = 0;
  /// As the publisher numbers them.
  std::vector<std::string> devices;
  bool persist = false;
  bool writable = false;
  bool live = false;
  /// See Snapshot::copied().
  bool copied = false;
  bool publisher_alive = false;
  /// Process ids are for people to read. Each is as that process sees it.
  /// The publisher is that of part 0.
  std::int32_t publisher_pid = 0;
  std::vector<std::int32_t> reader_pids;
  /// Absent for a snapshot. A channel's publisher is its writer.
  std::optional<ChannelStatus> channel{};
};

struct TensorInfo {
  std::string name;
  Shape shape;
  DType dtype;
  /// Those of a sharded tensor are joined by commas.
  std::string device;
  std::uint64_t nbytes = 0;
  /// Of a sharded tensor, whose shape and size are the global ones.
  std::optional<Layout> layout{};
};

struct Description {
  Listing listing;
  Metadata metadata;
  std::vector<TensorInfo> tensors;
};

}  // namespace tensorbus
