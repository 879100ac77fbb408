#include "tensor/arguments.hpp"

#include "base/error.hpp"
#include "tensor/number.hpp"
#include "tensor/view.hpp"

namespace tensorbus {
namespace {

std::optional<DType> type_of(const tb_parameter& parameter) {
  if (parameter.type_bits == 0) return std::nullopt;
  return DType{static_cast<DType::Code>(parameter.type_code), parameter.type_bits};
}

bool is_pointer(const tb_parameter& parameter) {
  return parameter.kind == TB_PARAMETER_POINTER || parameter.kind == TB_PARAMETER_CONST_POINTER;
}

/// tb_u8 and tb_u128 stand for bytes of any dtype.
bool is_for_moving(DType type) {
  return type.code == DType::Code::unsigned_integer && (type.bits == 8 || type.bits == 128);
}

/// For a plugin that knows at most the parameter's size.
DType guess_type(const Argument::Number& number, const tb_parameter& parameter) {
  if (parameter.kind == TB_PARAMETER_VALUE) {
    fail<InvalidArgument>("it is a number, and its parameter a structure; pass its bytes");
  }
  if (number.dtype) return *number.dtype;
  if (parameter.bytes != 4 && parameter.bytes != 8) {
    fail<InvalidArgument>("the device cannot tell its type; pass one such as numpy.int32(n)");
  }
  const auto bits = static_cast<std::uint8_t>(parameter.bytes * 8);
  if (std::holds_alternative<double>(number.value)) return {DType::Code::floating, bits};
  return {DType::Code::signed_integer, bits};
}

}  // namespace

ArgumentPack::ArgumentPack(const LoadedKernel& kernel, std::span<const Argument> arguments)
    : device_(kernel.backend().device()) {
  const auto parameters = kernel.parameters();
  if (parameters && parameters->size() != arguments.size()) {
    fail<InvalidArgument>("it takes {} arguments, and was given {}", parameters->size(),
                          arguments.size());
  }
  if (arguments.size() > limits::kernel_arguments) {
    fail<InvalidArgument>("it was given {} arguments, and the limit is {}", arguments.size(),
                          limits::kernel_arguments);
  }
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const tb_parameter parameter = parameters ? (*parameters)[index] : tb_parameter{};
    try {
      std::visit([&](const auto& value) { add(value, parameter); }, arguments[index].value());
      if (parameter.bytes == 0 || parameter.bytes == bytes_[index]) continue;
      fail<InvalidArgument>("it has {} bytes, and its parameter {}", bytes_[index],
                            parameter.bytes);
    } catch (const Error& error) {
      fail_as(error.kind(), text("argument {}: {}", index, error.what()));
    }
  }
}

void ArgumentPack::add(const Tensor* tensor, const tb_parameter& parameter) {
  const View& view = View::of(*tensor);
  if (!view.geometry.is_contiguous()) {
    fail<InvalidArgument>(
        "shape {} with strides {} is not contiguous; pass a copy, or its address and its strides",
        show_list(view.geometry.shape), show_list(view.geometry.strides));
  }
  add({view.data, view.storage->backend->device(), view.geometry.dtype, view.storage->writable},
      parameter);
}

void ArgumentPack::add(const Argument::Buffer& buffer, const tb_parameter& parameter) {
  if (buffer.device != device_) {
    fail<InvalidArgument>("it is on {}, and the kernel on {}", buffer.device.name(),
                          device_.name());
  }
  add(buffer.address, parameter);
  if (parameter.kind == TB_PARAMETER_POINTER && !buffer.writable) {
    fail<PermissionDenied>("it is read-only, and its parameter does not point to const");
  }
  const std::optional<DType> wanted = type_of(parameter);
  if (!wanted) return;
  if (*wanted != buffer.dtype && !is_for_moving(*wanted)) {
    fail<InvalidArgument>("it is {}, and its parameter points to {}", buffer.dtype.name(),
                          wanted->name());
  }
  if (reinterpret_cast<std::uintptr_t>(buffer.address) % (wanted->bits / 8U) != 0) {
    fail<InvalidArgument>("its address is not aligned to {} bytes", wanted->bits / 8U);
  }
}

void ArgumentPack::add(const void* address, const tb_parameter& parameter) {
  if (parameter.kind == TB_PARAMETER_VALUE) fail<InvalidArgument>("its parameter is no pointer");
  append_word(reinterpret_cast<std::uintptr_t>(address), sizeof address, TB_PARAMETER_POINTER);
}

void ArgumentPack::add(const Argument::Number& number, const tb_parameter& parameter) {
  if (is_pointer(parameter)) fail<InvalidArgument>("it is a number, and its parameter a pointer");
  const std::optional<DType> known = type_of(parameter);
  const DType type = known ? *known : guess_type(number, parameter);
  append_word(bits_of_number(number, type), type.bits / 8U, TB_PARAMETER_VALUE);
}

void ArgumentPack::add(std::span<const std::byte> bytes, const tb_parameter& parameter) {
  if (is_pointer(parameter)) fail<InvalidArgument>("it is bytes, and its parameter a pointer");
  if (bytes.empty()) fail<InvalidArgument>("it has no bytes");
  append(bytes.data(), bytes.size(), TB_PARAMETER_VALUE);
}

void ArgumentPack::append_word(std::uint64_t word, std::size_t bytes, tb_parameter_kind kind) {
  append(&(words_[count_] = word), bytes, kind);
}

void ArgumentPack::append(const void* value, std::size_t bytes, tb_parameter_kind kind) {
  values_[count_] = const_cast<void*>(value);
  bytes_[count_] = bytes;
  kinds_[count_++] = kind;
}

}  // namespace tensorbus
