#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tensorbus/api.hpp>
#include <tensorbus/context.hpp>
#include <tensorbus/device/team.hpp>
#include <tensorbus/reduce_op.hpp>
#include <tensorbus/tensor.hpp>
#include <tensorbus/wait.hpp>
#include <utility>
#include <vector>

namespace tensorbus {

/// Stands in for a group's name. One rank makes it, and sends its bytes to the others by any means.
struct UniqueId {
  std::array<std::uint8_t, 128> bytes{};
};

struct UniqueIdOptions {
  /// An address or a network interface of this host, at which ranks on other hosts can reach it. If
  /// empty, $TENSORBUS_ADDRESS. With neither, the ranks must share a bus.
  std::string address{};
};

/// With an address, the id holds a secret and serves once: this process listens there until the
/// group has formed.
[[nodiscard]] TB_API UniqueId unique_id(const UniqueIdOptions& options = {});

struct JoinOptions {
  /// Covers joining only.
  Duration timeout = std::chrono::seconds(60);
};

struct CallOptions {
  /// A collective that times out fails the group, because its ranks are then out of step.
  Duration timeout = forever;
  /// A call on device tensors is only queued, here or on the device's default stream. Any other
  /// call first waits for this stream.
  std::optional<Stream> stream{};
};

struct ReduceOptions {
  ReduceOp op = ReduceOp::sum;
  Duration timeout = forever;
  std::optional<Stream> stream{};
};

struct AllocateOptions {
  Device device{};
  /// In bytes: a power of two, up to 1 GiB, or on a device up to its unit of sharing.
  std::int64_t alignment = 64;
  Duration timeout = forever;
};

struct RegisterOptions {
  /// The file that the buffer is a shared mapping of, if it is host memory that is not from
  /// empty(). It stays the caller's, and must not shrink while it is registered.
  std::optional<int> descriptor{};
  Duration timeout = forever;
};

enum class Compare : std::uint8_t { equal, not_equal, less, less_equal, greater, greater_equal };

struct WaitOptions {
  /// The rank that is to write. If absent, the wait goes on while any rank can.
  std::optional<int> source{};
  Duration timeout = forever;
  /// The wait begins once this stream's work has ended. It is the host that waits.
  std::optional<Stream> stream{};
};

struct KernelOptions {
  /// For each wait in a kernel. It must be finite.
  Duration wait_limit = std::chrono::seconds(60);
  Duration timeout = forever;
};

/// Elements for each rank, in order of rank.
using Counts = std::span<const std::int64_t>;

/// One rank's handle on a group, or on a team that was split from it. Copies of it are one handle,
/// and the rank leaves with the last. It is also the default context.
///
/// Every rank makes the collective calls, in one order, and one at a time. If ranks disagree, or
/// one's arguments are wrong, all throw, nothing is written, and the group can go on. A death, an
/// abort or a collective's timeout fails the group and all its teams, for good.
class TB_API Group : public Context {
 public:
  [[nodiscard]] int rank() const noexcept;
  [[nodiscard]] int size() const noexcept;
  /// A team has its group's.
  [[nodiscard]] const std::string& name() const noexcept;
  /// Whether the rank is on this one's host. Only then can peer() or a kernel reach its memory.
  [[nodiscard]] bool is_local(int rank) const;
  /// An id for another group, which any of these ranks can join, wherever they are.
  [[nodiscard]] UniqueId unique_id() const;
  [[nodiscard]] Context context() const;
  /// Collective. What kernels on that device need for the calls of device/group.cuh. It lasts until
  /// this rank leaves.
  [[nodiscard]] gpu::Team kernel_handle(Device device, const KernelOptions& options = {}) const;

  // Symmetric memory. All but peer() and is_symmetric() are collective.

  /// Of unspecified contents. Its memory is reused once no rank has a view of it.
  [[nodiscard]] Tensor empty(const Shape& shape, DType dtype,
                             const AllocateOptions& options = {}) const;
  /// Waits for all ranks. Views that are left stay valid, but are no longer symmetric.
  void free(const Tensor& tensor, const CallOptions& options = {}) const;
  /// Makes a contiguous buffer, of one length on every rank, symmetric, and returns an alias of it.
  [[nodiscard]] Tensor register_buffer(const Tensor& buffer,
                                       const RegisterOptions& options = {}) const;
  void unregister_buffer(const Tensor& alias, const CallOptions& options = {}) const;
  /// A direct view of the rank's copy.
  [[nodiscard]] Tensor peer(const Tensor& tensor, int rank) const;
  /// Whether every rank of this group has a copy.
  [[nodiscard]] bool is_symmetric(const Tensor& tensor) const;

  // Collectives, on contiguous tensors of any shape. Blocks lie in order of rank.

  /// Also completes the default context's operations. With a device's stream it is only queued.
  void barrier(const CallOptions& options = {}) const;
  void broadcast(const Tensor& tensor, int root, const CallOptions& options = {}) const;
  void all_reduce(const Tensor& tensor, const ReduceOptions& options = {}) const;
  void all_reduce(const Tensor& destination, const Tensor& source,
                  const ReduceOptions& options = {}) const;
  /// Only the root's tensor, or destination, is written.
  void reduce(const Tensor& tensor, int root, const ReduceOptions& options = {}) const;
  void reduce(const Tensor& destination, const Tensor& source, int root,
              const ReduceOptions& options = {}) const;
  /// The destination may be this rank's block of the source.
  void reduce_scatter(const Tensor& destination, const Tensor& source,
                      const ReduceOptions& options = {}) const;
  /// The source may be this rank's block of the destination.
  void all_gather(const Tensor& destination, const Tensor& source,
                  const CallOptions& options = {}) const;
  void all_gather(const Tensor& destination, const Tensor& source, Counts counts,
                  const CallOptions& options = {}) const;
  /// With blocks of one size, the source may be the destination.
  void all_to_all(const Tensor& destination, const Tensor& source,
                  const CallOptions& options = {}) const;
  void all_to_all(const Tensor& destination, const Tensor& source, Counts receive_counts,
                  Counts send_counts, const CallOptions& options = {}) const;
  /// Stands in for a collective call that this rank cannot make. The others throw, with the reason.
  void decline(std::string_view reason) const;

  // Between two ranks, in order. A message that does not fit its receive fails the group.

  /// A short message is buffered. A long one waits for its receiver.
  void send(const Tensor& source, int rank, const CallOptions& options = {}) const;
  void receive(const Tensor& destination, int rank, const CallOptions& options = {}) const;
  /// Both at once, so that ranks in a ring do not wait for each other.
  void send_receive(const Tensor& source, int to, const Tensor& destination, int from,
                    const CallOptions& options = {}) const;

  // Signals: this rank's own symmetric integers, of type T. A timeout here fails nothing.

  /// Waits until each element has compared so with the value.
  template <class T>
  void wait_until(const Tensor& signals, Compare compare, std::type_identity_t<T> value,
                  const WaitOptions& options = {}) const {
    await_all(signals, compare, detail::Word::of(value), options);
  }
  /// Waits until one has, and returns its index.
  template <class T>
  [[nodiscard]] std::int64_t wait_any(const Tensor& signals, Compare compare,
                                      std::type_identity_t<T> value,
                                      const WaitOptions& options = {}) const {
    return await_any(signals, compare, detail::Word::of(value), options);
  }
  /// Waits until the function, which looks at symmetric memory on the host, returns true. It fails
  /// as the other waits do.
  void wait_until(const std::function<bool()>& ready, const WaitOptions& options = {}) const;
  /// Whether each signal compares so now.
  template <class T>
  [[nodiscard]] bool test(const Tensor& signals, Compare compare, std::type_identity_t<T> value,
                          const ReadOptions& options = {}) const {
    return test_all(signals, compare, detail::Word::of(value), options);
  }

  // Teams. The splits are collective, and give nothing to a rank that is left out.

  [[nodiscard]] std::optional<Group> split_strided(int start, int stride, int size,
                                                   const CallOptions& options = {}) const;
  /// This rank's row and column, with the ranks laid out in rows of that length.
  [[nodiscard]] std::pair<Group, Group> split_2d(int row_length,
                                                 const CallOptions& options = {}) const;
  /// Ranks of one colour form a team, in order of key and then of rank.
  [[nodiscard]] std::optional<Group> split(std::optional<std::int64_t> color, std::int64_t key = 0,
                                           const CallOptions& options = {}) const;
  /// What another team of the same group calls one of these ranks, if it has that rank.
  [[nodiscard]] std::optional<int> translate(int rank, const Group& other) const;

  // Endings.

  /// Throws if the group has failed, or one of its ranks has died.
  void check() const;
  /// Once the group has failed: the ranks that died, aborted, broke off a call, or had left.
  [[nodiscard]] std::vector<int> lost_ranks() const;
  /// Fails every rank of the group and of its teams. It ends no process.
  void abort(int status = 1) const;
  /// Leaves, once the device work that this rank has queued in it has ended. Leaving a group leaves
  /// its teams too. Tensors stay valid.
  void close() const;

 private:
  friend class detail::Team;
  explicit Group(std::shared_ptr<detail::Team> team) noexcept : Context(std::move(team)) {}

  void await_all(const Tensor& signals, Compare compare, detail::Word value,
                 const WaitOptions& options) const;
  [[nodiscard]] std::int64_t await_any(const Tensor& signals, Compare compare, detail::Word value,
                                       const WaitOptions& options) const;
  [[nodiscard]] bool test_all(const Tensor& signals, Compare compare, detail::Word value,
                              const ReadOptions& options) const;
};

struct InitOptions {
  /// The bus where the ranks meet. An empty path means the default.
  std::filesystem::path directory{};
  Duration timeout = JoinOptions{}.timeout;
};

/// Joins the ranks that `tensorbus run`, mpirun, srun or torchrun started. Each call makes a new
/// group. With no launcher it throws.
[[nodiscard]] TB_API Group init(const InitOptions& options = {});

}  // namespace tensorbus
