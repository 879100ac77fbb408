#pragma once

#include <tensorbus/plugin.h>

#include <cstddef>
#include <cstdint>

namespace tensorbus::plugin::sim {

inline constexpr std::size_t most_devices = 2;
/// Nominal: the host supplies pages as they are touched, and each process counts only its own.
inline constexpr std::uint64_t device_bytes = std::uint64_t{8} << 30;
inline constexpr std::uint64_t granularity = std::uint64_t{64} << 10;

void initialize(std::int32_t* device_count);
void describe(std::int32_t device, tb_device_properties* properties);

/// Throws unless this process sees such a device. Returns it as an index.
std::size_t check_device(std::int32_t device);
/// A digit that is the same in every process.
[[nodiscard]] char physical_device(std::int32_t device);
/// Throws if this process does not see it.
[[nodiscard]] std::int32_t find_device(const std::uint8_t* uuid);

}  // namespace tensorbus::plugin::sim
