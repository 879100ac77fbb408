#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tensorbus/api.hpp>
#include <tensorbus/channel.hpp>
#include <tensorbus/group.hpp>
#include <tensorbus/snapshot.hpp>
#include <tensorbus/tokens.hpp>
#include <tensorbus/usage.hpp>
#include <tensorbus/wait.hpp>
#include <vector>

namespace tensorbus {

namespace detail {
class BusState;
}

struct BusOptions {
  /// Covers connecting only.
  Duration timeout = std::chrono::seconds(10);
};

struct PublishOptions {
  /// Where the copy goes. If absent, each tensor stays on its own device.
  std::optional<Device> device{};
  /// False shares the caller's own memory, or fails. Readers then see the caller's later writes.
  bool copy = true;
  /// Keeps the name after this Bus closes or its process ends.
  bool persist = false;
  /// Lets readers open it for writing.
  bool writable = false;
  Metadata metadata{};
  /// The version appears once this many parts of one step and one run are in. Nobody waits for it.
  int part = 0;
  int parts = 1;
  std::optional<std::int64_t> step{};
  /// Names this start of the trainer, alike on all ranks. Without it, the Bus objects that made the
  /// last version are taken for one run, and all others for another.
  std::string run{};
  /// Readers then throw Corrupt if the bytes are no longer those that were published.
  bool checksum = false;
  /// Where the tensors are being written. If absent, all work on their devices is waited for.
  std::optional<Stream> stream{};
};

/// The fields are those of PublishOptions.
struct CreateOptions {
  Device device{};
  bool persist = false;
  bool writable = false;
  Metadata metadata{};
  int part = 0;
  int parts = 1;
  std::optional<std::int64_t> step{};
  std::string run{};
  std::optional<Stream> stream{};
};

struct LoadOptions {
  Device device{};
  bool persist = true;
  bool writable = false;
  /// Added to the checkpoint's own.
  Metadata metadata{};
  int part = 0;
  int parts = 1;
  std::optional<std::int64_t> step{};
  std::string run{};
  Progress progress{};
};

struct OpenOptions {
  /// Exactly this version. Only a name's newest version can be opened.
  std::optional<std::uint64_t> version{};
  std::optional<std::uint64_t> newer_than{};
  /// Writes reach every process. The publisher must have allowed it.
  bool writable = false;
  /// Tensors whose writes stay local: copy-on-write for frozen host memory, else a copy.
  std::vector<std::string> private_tensors{};
  bool private_all = false;
  /// Zero throws NotFound at once. Anything longer waits, then throws Timeout.
  Duration timeout = Duration::zero();
};

struct OpenOrCreateOptions {
  bool writable = false;
  std::vector<std::string> private_tensors{};
  bool private_all = false;
  /// How long to wait while another process makes it.
  Duration timeout = forever;
};

struct RemoveOptions {
  /// First wait until this many Bus objects have opened the version, and none still holds it.
  /// After publishing a part, that is the version which the part joins, whoever else removes it.
  std::uint32_t after_readers = 0;
  /// On Timeout the name stays.
  Duration timeout = forever;
};

/// A set of names that processes share. Copies of a Bus are one connection. It is safe to use from
/// many threads, and reconnects in a forked child.
class TB_API Bus {
 public:
  /// An empty path means $TENSORBUS_DIR, else /tmp/tensorbus-UID. Starts the keeper if need be.
  explicit Bus(const std::filesystem::path& directory = {}, const BusOptions& options = {});

  [[nodiscard]] const std::filesystem::path& directory() const noexcept;

  /// Makes the tensors the name's next version, atomically, and returns its number. A part that
  /// is still waiting for others gives 0.
  std::uint64_t publish(std::string_view name, const Tensors& tensors,
                        const PublishOptions& options = {}) const;
  /// Among them, a plain tensor is rank 0 of Layout::whole().
  std::uint64_t publish(std::string_view name, const ShardedTensors& tensors,
                        const PublishOptions& options = {}) const;
  /// Allocates a version, of unspecified contents, to be filled in place.
  [[nodiscard]] Draft create(std::string_view name, const TensorSpecs& specs,
                             const CreateOptions& options = {}) const;
  /// Publishes a safetensors file, or a folder of them.
  std::uint64_t load(std::string_view name, const std::filesystem::path& path,
                     const LoadOptions& options = {}) const;

  [[nodiscard]] Snapshot open(std::string_view name, const OpenOptions& options = {}) const;
  /// If the name is absent, one of the racing processes calls make(), which publishes it, and the
  /// rest wait. If that one dies or throws, another takes over.
  [[nodiscard]] Snapshot open_or_create(std::string_view name, const std::function<void()>& make,
                                        const OpenOrCreateOptions& options = {}) const;

  /// Starts a new channel under the name. Throws AlreadyExists while another writer has it open.
  [[nodiscard]] Writer writer(std::string_view name, const WriterOptions& options = {}) const;
  /// Starts at the first message that this index has not consumed. If the index has seen the
  /// channel's end, it waits for the next channel of that name.
  [[nodiscard]] Reader reader(std::string_view name, const ReaderOptions& options = {}) const;
  [[nodiscard]] TokenWriter token_writer(std::string_view name,
                                         const TokenWriterOptions& options = {}) const;
  [[nodiscard]] TokenReader token_reader(std::string_view name,
                                         const ReaderOptions& options = {}) const;

  /// Waits until all ranks have joined. The group then needs nothing of this Bus or its keeper. Its
  /// name is apart from those of snapshots and channels, and free again once any rank is gone.
  [[nodiscard]] Group join(std::string_view name, int rank, int size,
                           const JoinOptions& options = {}) const;
  [[nodiscard]] Group join(const UniqueId& id, int rank, int size,
                           const JoinOptions& options = {}) const;

  [[nodiscard]] std::vector<Listing> list() const;
  [[nodiscard]] Description describe(std::string_view name) const;
  [[nodiscard]] Usage usage() const;
  /// Readers keep what they have opened.
  void remove(std::string_view name, const RemoveOptions& options = {}) const;

  /// Closes this Bus's writers, and ends the names that it published without persist. Destruction
  /// does not: they then last until the process exits.
  void close() const;

 private:
  friend class RemoteSnapshot;
  std::shared_ptr<detail::BusState> state_;
};

struct ServeOptions {
  /// Return once there have been no names and no clients for this long.
  Duration idle_timeout = forever;
  /// Called once clients can connect.
  std::function<void()> on_ready{};
};

/// The directory that an empty path stands for.
[[nodiscard]] TB_API std::filesystem::path default_directory();

/// Runs the bus's keeper on this thread until stop(). With no idle timeout, it takes over, with
/// every name, from a keeper that has one, as those that clients start do. Otherwise it throws
/// AlreadyExists if a keeper is running.
TB_API void serve(const std::filesystem::path& directory = {}, const ServeOptions& options = {});

/// Removes every name and ends the keeper. Returns false if none was running.
TB_API bool stop(const std::filesystem::path& directory = {}, const BusOptions& options = {});

}  // namespace tensorbus
