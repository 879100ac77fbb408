#pragma once

#include <memory>
#include <optional>
#include <string>
#include <tensorbus/channel.hpp>
#include <tensorbus/error.hpp>

#include "channel/format.hpp"
#include "memory/segment.hpp"
#include "os/mapping.hpp"

namespace tensorbus {

/// A channel's memory and its readers' doorbells, as one process has them. kernels/ring.h has the
/// format. A forked child gets none of it.
class Ring : Immovable {
 public:
  /// For the writer.
  Ring(const WriterOptions& options, bool has_steps);
  /// For anyone else, who can write only the header and the seats. Throws Corrupt.
  explicit Ring(std::span<const os::SharedDescriptor> descriptors);

  /// The memory, and then an eventfd for each reader.
  [[nodiscard]] const os::Descriptors& descriptors() const noexcept { return descriptors_; }
  [[nodiscard]] const std::shared_ptr<Segment>& segment() const noexcept { return segment_; }
  /// A checked copy, which no peer can change.
  [[nodiscard]] const kernels::tb_ring_shape& shape() const noexcept { return shape_; }
  [[nodiscard]] bool has_steps() const noexcept { return has_steps_; }

  [[nodiscard]] kernels::tb_ring_header& header() const noexcept { return *header_; }
  [[nodiscard]] kernels::tb_ring_seat& seat(std::size_t reader) const noexcept {
    return reinterpret_cast<kernels::tb_ring_seat*>(header_ + 1)[reader];
  }
  [[nodiscard]] std::byte* at(std::uint64_t offset) const noexcept { return base_ + offset; }
  [[nodiscard]] kernels::tb_ring_slot& slot(std::uint64_t message) const noexcept {
    return reinterpret_cast<kernels::tb_ring_slot*>(
        at(shape_.slots_at))[message & (shape_.slots - 1)];
  }

  /// Acquire: "ticket"
  [[nodiscard]] bool is_announced(std::uint64_t message) const noexcept {
    return shared(slot(message).header.ticket).load() == message + 1;
  }
  void announce(std::uint64_t message) const noexcept;

  /// Acquire: "ending"
  [[nodiscard]] std::uint32_t ending() const noexcept { return shared(header_->ending).load(); }
  /// The first ending stays.
  void end(std::uint32_t ending) const noexcept;
  /// Why it ended, if neither the writer's close() nor its abort() did it.
  [[nodiscard]] std::optional<Error> fault() const;
  [[nodiscard]] std::uint64_t dropped() const noexcept { return shared(header_->dropped).load(); }

  [[nodiscard]] int doorbell(std::size_t reader) const noexcept {
    return descriptors_[1 + reader]->get();
  }
  void wake_readers() const noexcept;
  void wake_writer() const noexcept;

  /// A description that keeps the seat until it is closed. Empty if another has it.
  [[nodiscard]] os::Descriptor try_take_seat(std::size_t reader) const;
  [[nodiscard]] bool is_seated(std::size_t reader) const;
  /// "reader 1 (process 42)", and whether it is there.
  [[nodiscard]] std::string show_reader(std::size_t reader) const;

 private:
  os::Descriptors descriptors_;
  kernels::tb_ring_shape shape_{};
  bool has_steps_ = false;
  std::shared_ptr<Segment> segment_;
  std::optional<os::Mapping> writable_part_;
  std::byte* base_ = nullptr;
  kernels::tb_ring_header* header_ = nullptr;
};

}  // namespace tensorbus
