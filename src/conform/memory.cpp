#include <algorithm>
#include <array>

#include "base/limits.hpp"
#include "conform/checks.hpp"

namespace tensorbus::conformance {
namespace {

/// What lies around a piece must stay as it was.
struct Piece {
  std::size_t to, from, bytes;

  [[nodiscard]] std::size_t room() const { return std::max(to, from) + bytes + 67; }
};

constexpr auto pieces = std::to_array<Piece>({{0, 0, 1},
                                              {1, 0, 7},
                                              {3, 5, 255},
                                              {64, 64, 4096},
                                              {13, 2, 65537},
                                              {7, 129, 3 * mebibyte + 5}});

constexpr std::array directions{"to the device", "to the host", "within the device"};

using HostMemory = std::span<std::byte> (Rig::*)(const Bytes&);

void check_copy(Rig& rig, const Piece& piece, tb_direction direction, HostMemory host) {
  const Bytes input = random_bytes(piece.room(), piece.bytes);
  Bytes expected = random_bytes(piece.room(), piece.bytes + 1);
  const bool to_host = direction == TB_DEVICE_TO_HOST;
  std::byte* from = direction == TB_HOST_TO_DEVICE ? (rig.*host)(input).data() : rig.upload(input);
  std::byte* to = to_host ? (rig.*host)(expected).data() : rig.upload(expected);
  rig.call(&tb_plugin::copy, to + piece.to, from + piece.from, piece.bytes, direction, nullptr);
  rig.call(&tb_plugin::synchronize_stream, nullptr);
  std::copy_n(&input[piece.from], piece.bytes, &expected[piece.to]);
  expect_bytes(to_host ? Bytes(to, to + piece.room()) : rig.read(to, piece.room()), expected,
               text("a copy of {} bytes {}, from offset {} to {}", piece.bytes,
                    directions.at(static_cast<std::size_t>(direction)), piece.from, piece.to));
}

tb_pointer_info query(Rig& rig, const void* address) {
  auto info = sized<tb_pointer_info>();
  rig.backend().check(rig.backend().table().query_pointer(address, &info));
  return info;
}

void check_device_pointer(Rig& rig, const std::byte* base, std::size_t bytes, std::size_t offset) {
  const tb_pointer_info info = query(rig, base + offset);
  expect(info.kind == TB_MEMORY_DEVICE || info.kind == TB_MEMORY_MANAGED,
         "byte {} of an allocation is of kind {}", offset, info.kind);
  expect(info.device == rig.backend().index(), "an allocation is said to be on device {}",
         info.device);
  const auto* start = static_cast<const std::byte*>(info.base);
  expect(start == nullptr || (start <= base && base + bytes <= start + info.bytes),
         "the range given for byte {} does not hold its allocation", offset);
}

}  // namespace

void check_allocation(Rig& rig) {
  std::vector<std::pair<std::uintptr_t, std::size_t>> blocks;
  for (const std::size_t bytes : {1U, 1U, 24U, 4097U, 100U, 5'000'001U}) {
    const auto address = reinterpret_cast<std::uintptr_t>(rig.allocate(bytes));
    expect(address % 16 == 0, "{:#x} is not aligned to 16 bytes", address);
    for (const auto& [other, length] : blocks) {
      expect(address + bytes <= other || other + length <= address,
             "the allocations at {:#x} and {:#x} overlap", other, address);
    }
    blocks.emplace_back(address, bytes);
  }
}

void check_copies(Rig& rig) {
  for (const Piece& piece : pieces) {
    for (const tb_direction way : {TB_HOST_TO_DEVICE, TB_DEVICE_TO_HOST, TB_DEVICE_TO_DEVICE}) {
      check_copy(rig, piece, way, &Rig::host);
    }
  }
}

void check_fill(Rig& rig) {
  for (const Piece& piece : pieces) {
    Bytes expected = random_bytes(piece.room(), piece.bytes);
    std::byte* address = rig.upload(expected);
    const auto value = static_cast<std::uint8_t>(0xa0 + piece.to);
    rig.call(&tb_plugin::fill, address + piece.to, value, piece.bytes, nullptr);
    std::fill_n(&expected[piece.to], piece.bytes, std::byte{value});
    expect_bytes(rig.read(address, piece.room()), expected,
                 text("a fill of {} bytes at offset {}", piece.bytes, piece.to));
  }
}

void check_out_of_memory(Rig& rig) {
  const std::uint64_t bytes = std::max(std::uint64_t{1} << 44U, 4 * rig.limits().memory_bytes);
  void* address = nullptr;
  const tb_status status = rig.backend().attempt(&tb_plugin::allocate, bytes, &address);
  expect(status == TB_OUT_OF_MEMORY, "allocating {} gave status {}, not TB_OUT_OF_MEMORY",
         show_bytes(bytes), status);
  const char* reason = rig.backend().table().last_error();
  expect(reason != nullptr && *reason != '\0', "last_error does not say why it failed");
  const Bytes input = random_bytes(4096, 0);
  expect_bytes(rig.read(rig.upload(input), input.size()), input, "the next allocation");
}

void check_pinned_memory(Rig& rig) {
  for (const Piece& piece : pieces) {
    check_copy(rig, piece, TB_HOST_TO_DEVICE, &Rig::pinned);
    check_copy(rig, piece, TB_DEVICE_TO_HOST, &Rig::pinned);
  }
}

void check_pointer_queries(Rig& rig) {
  constexpr std::size_t bytes = 100'001;
  const std::byte* base = rig.allocate(bytes);
  for (const std::size_t offset : {std::size_t{0}, bytes / 2, bytes - 1}) {
    check_device_pointer(rig, base, bytes, offset);
  }
  const tb_memory_kind ordinary = query(rig, rig.host(Bytes(64)).data()).kind;
  expect(ordinary == TB_MEMORY_UNKNOWN, "memory from malloc is of kind {}", ordinary);
  if (!rig.device().supports(Capability::pinned_memory)) return;
  const tb_memory_kind pinned = query(rig, rig.pinned(Bytes(64)).data()).kind;
  expect(pinned == TB_MEMORY_PINNED || pinned == TB_MEMORY_UNKNOWN, "pinned memory is of kind {}",
         pinned);
}

}  // namespace tensorbus::conformance
