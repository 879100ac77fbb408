#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "conform/session.hpp"
#include "device/backend.hpp"

namespace tensorbus::conformance {

using Bytes = std::vector<std::byte>;
using Words = std::vector<std::uint64_t>;

/// Thrown by a check which finds that the device lacks something optional.
struct NotOffered : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Values>
void expect(bool holds, fmt::format_string<const Values&...> otherwise, const Values&... values) {
  if (!holds) fail<Error>(otherwise, values...);
}

void expect_bytes(std::span<const std::byte> seen, std::span<const std::byte> expected,
                  std::string_view what);

/// The same for the same seed, in any process.
[[nodiscard]] Words random_words(std::size_t count, std::uint64_t seed);
[[nodiscard]] Bytes random_bytes(std::size_t count, std::uint64_t seed);

/// The device as one check, on one thread, uses it. Only finish() releases what it gives out: after
/// a failure, work may still be queued on any of it, and the process is about to end.
class Rig : Immovable {
 public:
  explicit Rig(Session& session) : session_(session), backend_(Backend::of(session.device())) {}

  [[nodiscard]] Session& session() const noexcept { return session_; }
  [[nodiscard]] Backend& backend() const noexcept { return backend_; }
  [[nodiscard]] Device device() const noexcept { return backend_.device(); }
  [[nodiscard]] const DeviceProperties& limits() const noexcept { return backend_.properties(); }

  template <class Entry, class... Arguments>
  void call(Entry tb_plugin::* entry, Arguments... arguments) {
    backend_.call(entry, arguments...);
  }

  /// Leaves a call for finish(), which makes the last one first.
  template <class Entry, class... Arguments>
  void call_later(Entry tb_plugin::* entry, Arguments... arguments) {
    releases_.emplace_back([=, this] { call(entry, arguments...); });
  }

  /// Keeps it alive until finish() has made the calls that were left before and after.
  void keep(std::shared_ptr<const void> owner) {
    releases_.insert(releases_.begin(), [owner = std::move(owner)] {});
  }

  [[nodiscard]] std::byte* allocate(std::size_t bytes);
  /// Ordinary host memory with these contents.
  [[nodiscard]] std::span<std::byte> host(const Bytes& contents);
  [[nodiscard]] std::span<std::byte> pinned(const Bytes& contents);
  [[nodiscard]] void* stream();
  [[nodiscard]] void* event();

  // These have ended when they return. They use the default stream.
  void write(std::byte* address, const Bytes& contents);
  [[nodiscard]] Bytes read(const std::byte* address, std::size_t bytes);
  [[nodiscard]] Words read_words(const std::byte* address, std::size_t count);
  [[nodiscard]] std::byte* upload(const Bytes& contents);
  [[nodiscard]] std::byte* upload(const Words& contents);

  /// Queues some milliseconds of work, so that what follows it has not ended when it is queued.
  void keep_busy(void* stream);

  /// A remark for the report of a check that passes.
  void note(std::string remark) { note_ = std::move(remark); }
  /// Waits for the device and releases everything. Gives the note.
  std::string finish();

 private:
  Session& session_;
  Backend& backend_;
  std::vector<std::function<void()>> releases_;
  std::byte* ballast_ = nullptr;
  std::string note_;
};

/// Runs the body on that many threads at once, each with a rig and a number of its own.
void on_threads(Rig& rig, int count, const std::function<void(Rig&, int)>& body);

}  // namespace tensorbus::conformance
