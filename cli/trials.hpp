#pragma once

#include <filesystem>
#include <string>
#include <tensorbus/device.hpp>

/// What doctor tries. Each throws if its path does not work, or gives wrong bytes.
namespace tensorbus::cli {

void try_allocation(Device device);
void try_strided_copy(Device device);
void try_kernel(Device device);

/// The two halves of sharing, for two processes. The name outlives the first.
void try_publishing(const std::filesystem::path& bus, Device device, bool copy);
void try_reading(const std::filesystem::path& bus, Device device);

/// On an accelerator, a kernel sends the step.
void try_tokens(const std::filesystem::path& bus, Device device);

/// A server on loopback, with a secret that nobody else has, and a read from it.
void try_network(const std::filesystem::path& bus);

/// Says what state a bus's directory is in. It creates nothing there and starts no keeper.
[[nodiscard]] std::string inspect_directory(const std::filesystem::path& directory);

}  // namespace tensorbus::cli
