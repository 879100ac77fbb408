#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <tensorbus/kernel.hpp>

#include "base/immovable.hpp"
#include "base/limits.hpp"
#include "device/kernel.hpp"

namespace tensorbus {

/// Checks a launch's arguments against the kernel's parameters, and lays them out for its plugin.
/// It allocates nothing, because a launch is short.
class ArgumentPack : Immovable {
 public:
  ArgumentPack(const LoadedKernel& kernel, std::span<const Argument> arguments);

  [[nodiscard]] PackedArguments packed() const noexcept {
    return {count_, values_.data(), bytes_.data(), kinds_.data()};
  }

 private:
  void add(const Tensor* tensor, const tb_parameter& parameter);
  void add(const Argument::Buffer& buffer, const tb_parameter& parameter);
  void add(const Argument::Number& number, const tb_parameter& parameter);
  void add(const void* address, const tb_parameter& parameter);
  void add(std::span<const std::byte> bytes, const tb_parameter& parameter);
  void append(const void* value, std::size_t bytes, tb_parameter_kind kind);
  void append_word(std::uint64_t word, std::size_t bytes, tb_parameter_kind kind);

  Device device_;
  std::size_t count_ = 0;
  std::array<std::uint64_t, limits::kernel_arguments> words_;
  std::array<void*, limits::kernel_arguments> values_;
  std::array<std::size_t, limits::kernel_arguments> bytes_;
  std::array<tb_parameter_kind, limits::kernel_arguments> kinds_;
};

}  // namespace tensorbus
