#pragma once

#include <span>
#include <string>
#include <tensorbus/snapshot.hpp>

#include "remote/conveyor.hpp"

namespace tensorbus::remote {

/// What a client takes from one host.
class Fetching {
 public:
  /// `is_direct` is what the host has said of itself.
  Fetching(Wire& wire, std::string address, bool is_direct, std::optional<Stream> stream)
      : wire_(&wire),
        address_(std::move(address)),
        is_direct_(is_direct),
        stream_(std::move(stream)) {}

  /// The base of its source is a segment of that host's.
  void add(const Transfer& transfer);
  [[nodiscard]] std::int64_t bytes() const noexcept;

  /// If it throws, the connection is of no more use.
  void run(const std::function<void(std::int64_t bytes)>& on_load) const;

 private:
  void run(std::span<const Load> loads, const std::function<void(std::int64_t)>& on_load) const;

  Wire* wire_;
  std::string address_;
  bool is_direct_;
  std::optional<Stream> stream_;
  std::vector<Load> loads_;
};

/// Runs each on a thread of its own. The first failure ends them all.
void fetch_together(std::span<const Fetching> shares, const Progress& progress);

}  // namespace tensorbus::remote
