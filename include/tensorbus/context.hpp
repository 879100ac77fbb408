#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <tensorbus/api.hpp>
#include <tensorbus/tensor.hpp>
#include <type_traits>

namespace tensorbus {

namespace detail {

class Team;

/// A number of 4 or 8 bytes, on its way to or from shared memory.
struct Word {
  DType dtype;
  std::uint64_t bits = 0;

  template <class T>
  [[nodiscard]] static Word of(T value) noexcept {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "atomics and signals have 32 or 64 bits");
    Word word{dtype_of<T>};
    std::memcpy(&word.bits, &value, sizeof value);
    return word;
  }

  template <class T>
  [[nodiscard]] T as() const noexcept {
    T value{};
    std::memcpy(&value, &bits, sizeof value);
    return value;
  }
};

}  // namespace detail

enum class AtomicOp : std::uint8_t {
  exchange,
  add,
  min,
  max,
  bitwise_and,
  bitwise_or,
  bitwise_xor,
};

struct TransferOptions {
  /// If false the call may return early, and both tensors must be left alone until quiet().
  bool blocking = true;
  /// Between device tensors the copy is only queued, here or on the device's default stream.
  std::optional<Stream> stream{};
};

struct SignalOptions {
  /// Adds the value to the signal, instead of storing it.
  bool add = false;
  bool blocking = true;
  std::optional<Stream> stream{};
};

/// For a call that gives a value. On a device it follows the stream's work, and waits for that.
struct ReadOptions {
  std::optional<Stream> stream{};
};

/// One-sided operations on the symmetric memory of a group's ranks, ordered apart from those of
/// other contexts. A remote tensor is named by this rank's own copy of it, or by any view of that.
/// It is safe to use from many threads.
class TB_API Context {
 public:
  /// Copies into the rank's copy of the destination. The two have one shape and dtype.
  void put(const Tensor& destination, const Tensor& source, int rank,
           const TransferOptions& options = {}) const;
  /// Copies out of the rank's copy of the source.
  void get(const Tensor& destination, const Tensor& source, int rank,
           const TransferOptions& options = {}) const;
  /// A put, and then an update of the rank's signal: one symmetric integer of 32 or 64 bits.
  /// Whoever sees the update sees the data.
  void put_signal(const Tensor& destination, const Tensor& source, const Tensor& signal,
                  std::int64_t value, int rank, const SignalOptions& options = {}) const;

  /// These three act on one symmetric element, of type T, and return its earlier value. They are
  /// sequentially consistent.
  template <class T>
  T atomic(const Tensor& target, AtomicOp op, std::type_identity_t<T> value, int rank,
           const ReadOptions& options = {}) const {
    return update(target, op, detail::Word::of(value), rank, options).template as<T>();
  }
  template <class T>
  [[nodiscard]] T atomic_load(const Tensor& target, int rank,
                              const ReadOptions& options = {}) const {
    return load(target, dtype_of<T>, rank, options).template as<T>();
  }
  /// Stores `desired` if the element has the bits of `expected`.
  template <class T>
  T compare_exchange(const Tensor& target, std::type_identity_t<T> expected,
                     std::type_identity_t<T> desired, int rank,
                     const ReadOptions& options = {}) const {
    return swap_if(target, detail::Word::of(expected), detail::Word::of(desired), rank, options)
        .template as<T>();
  }

  /// A rank sees this context's earlier writes to it before its later ones.
  void fence() const;
  /// Returns once all this context's operations have ended, and every rank can see them.
  void quiet() const;

 protected:
  explicit Context(std::shared_ptr<detail::Team> team) noexcept : team_(std::move(team)) {}

  std::shared_ptr<detail::Team> team_;

 private:
  friend class Group;

  using Word = detail::Word;
  [[nodiscard]] Word update(const Tensor& target, AtomicOp op, Word value, int rank,
                            const ReadOptions& options) const;
  [[nodiscard]] Word load(const Tensor& target, DType dtype, int rank,
                          const ReadOptions& options) const;
  [[nodiscard]] Word swap_if(const Tensor& target, Word expected, Word desired, int rank,
                             const ReadOptions& options) const;
};

}  // namespace tensorbus
