// What the library needs of UCX, OpenSSL and xxHash. One optional module links them, and is built
// and shipped with the library, so this is no stable interface.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace tensorbus::ucx {

/// A failure is a std::runtime_error. One thread at a time may use a worker and all that it made.
class Request {
 public:
  virtual ~Request() = default;

  [[nodiscard]] virtual bool has_ended() noexcept = 0;
  /// Once it has ended: null, or why it failed.
  [[nodiscard]] virtual const char* problem() const noexcept = 0;
  /// Once a receive has ended.
  [[nodiscard]] virtual std::size_t bytes() const noexcept = 0;
  /// Hastens the end of a receive.
  virtual void cancel() noexcept = 0;
};

class Endpoint {
 public:
  /// Whatever is still being sent fails.
  virtual ~Endpoint() = default;

  [[nodiscard]] virtual std::unique_ptr<Request> send(std::uint64_t tag,
                                                      std::span<const std::byte> bytes) = 0;
  /// Null unless UCX has found the peer gone.
  [[nodiscard]] virtual const char* problem() const noexcept = 0;
};

class Worker {
 public:
  virtual ~Worker() = default;

  [[nodiscard]] virtual std::string address() = 0;
  [[nodiscard]] virtual std::unique_ptr<Endpoint> connect(const std::string& address) = 0;
  /// Messages with one tag from one sender are matched in the order that they were sent.
  [[nodiscard]] virtual std::unique_ptr<Request> receive(std::uint64_t tag,
                                                         std::span<std::byte> bytes) = 0;
  /// Whether sends and receives can take the addresses of that type of device.
  [[nodiscard]] virtual bool reaches(std::string_view device_type) const noexcept = 0;

  /// False if there was nothing to do.
  virtual bool progress() noexcept = 0;
  /// True if descriptor() will become readable once there is something to do.
  [[nodiscard]] virtual bool arm() noexcept = 0;
  [[nodiscard]] virtual int descriptor() const noexcept = 0;

  /// The last resort, for a request that UCX will not end: the worker makes no more progress, so it
  /// touches no buffer again, and each of its endpoints has a problem.
  virtual void halt() noexcept = 0;
  [[nodiscard]] virtual bool is_halted() const noexcept = 0;
};

using Digest = std::array<std::uint8_t, 32>;

class Module {
 public:
  [[nodiscard]] virtual std::string version() const = 0;
  /// It uses that network interface alone, unless $UCX_NET_DEVICES names others.
  [[nodiscard]] virtual std::unique_ptr<Worker> create_worker(const std::string& interface) = 0;
  /// The function is called as the process exits, just before UCX is taken down.
  virtual void call_at_exit(void (*function)()) noexcept = 0;

  /// XXH3. It finds accidents, not forgeries.
  [[nodiscard]] virtual std::uint64_t checksum(std::span<const std::byte> bytes,
                                               std::uint64_t seed) const noexcept = 0;
  [[nodiscard]] virtual Digest random() = 0;
  /// HMAC with SHA-256.
  [[nodiscard]] virtual Digest sign(std::string_view key, std::string_view message) = 0;
  /// It takes the same time wherever they differ.
  [[nodiscard]] virtual bool are_equal(const Digest& one, const Digest& other) const noexcept = 0;

 protected:
  ~Module() = default;
};

/// The type of the module's one symbol, tensorbus_ucx_module. It gives null for another release.
using Entry = Module* (*)(const char* release);

}  // namespace tensorbus::ucx
