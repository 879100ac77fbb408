#include "formats/safetensors_header.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <tuple>
#include <utility>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "base/limits.hpp"
#include "formats/impostors.hpp"
#include "formats/json_document.hpp"
#include "formats/safetensors_dtypes.hpp"
#include "os/file.hpp"

namespace tensorbus::formats {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::int64_t prefix_bytes = 8;
constexpr std::string_view metadata_key = "__metadata__";

[[noreturn]] void fail_truncated(std::int64_t size, std::uint64_t needed) {
  fail<Corrupt>("it is truncated: it has {} bytes and needs {}; download or copy it again", size,
                needed);
}

/// The length of the JSON, which is then known to lie within the file.
std::int64_t read_length(int descriptor, std::int64_t size) {
  const std::string head =
      os::read_text_at(descriptor, 0, std::min<std::int64_t>(size, signature_bytes));
  if (size <= prefix_bytes) {
    reject_impostor(head);
    fail_truncated(size, prefix_bytes + 2);
  }
  std::uint64_t length = 0;
  std::memcpy(&length, head.data(), sizeof length);
  const std::size_t start = head.find_first_not_of(" \t\r\n", prefix_bytes);
  const bool object = start == std::string::npos || head[start] == '{';
  if (!object || length > largest_header) reject_impostor(head);
  if (!object) fail<Corrupt>("it is not a safetensors file: it starts with {}", quote(head));
  if (length > largest_header) {
    fail<Corrupt>("its header claims {} bytes, and the format's limit is {}", length,
                  largest_header);
  }
  if (std::cmp_greater(length, size - prefix_bytes)) fail_truncated(size, prefix_bytes + length);
  return static_cast<std::int64_t>(length);
}

Metadata read_metadata(const Json& entry) {
  Metadata metadata;
  if (entry.is_null()) return metadata;
  if (!entry.is_object()) fail<Corrupt>("its {} is not an object", metadata_key);
  for (const auto& [key, value] : entry.get_ref<const Json::object_t&>()) {
    if (!value.is_string()) fail<Corrupt>("its metadata {} is not a string", quote(key));
    metadata.emplace(key, value.get_ref<const std::string&>());
  }
  return metadata;
}

std::vector<std::int64_t> read_numbers(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) fail<Corrupt>("it has no {} list", key);
  std::vector<std::int64_t> numbers;
  for (const Json& number : *list) {
    if (!number.is_number_unsigned() || !std::in_range<std::int64_t>(number.get<std::uint64_t>())) {
      fail<Corrupt>("its {} must be whole numbers from 0 to 2^63 - 1", key);
    }
    numbers.push_back(number.get<std::int64_t>());
  }
  return numbers;
}

std::int64_t bytes_of(const Shape& shape, DType dtype) {
  // Zeros are left out, because an empty tensor's strides must fit too.
  std::int64_t bits = dtype.element_bits();
  for (const std::int64_t length : shape) {
    if (length != 0 && __builtin_mul_overflow(bits, length, &bits)) {
      fail<Corrupt>("the size of its shape {} overflows 64 bits", show_list(shape));
    }
  }
  if (std::ranges::find(shape, 0) != shape.end()) return 0;
  if (bits % 8 != 0) fail<Corrupt>("its {} bits do not fill whole bytes", bits);
  return bits / 8;
}

/// Its offset counts from the end of the header.
StoredTensor read_tensor(const std::string& name, const Json& entry) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) fail<Corrupt>("it has no dtype");
  StoredTensor tensor{.name = name,
                      .dtype = dtype_from_safetensors(dtype->get_ref<const std::string&>()),
                      .shape = read_numbers(entry, "shape")};
  if (tensor.shape.size() > limits::dimensions) {
    fail<Unsupported>("it has {} dimensions, and the limit is {}", tensor.shape.size(),
                      limits::dimensions);
  }
  tensor.bytes = bytes_of(tensor.shape, tensor.dtype);
  const std::vector<std::int64_t> range = read_numbers(entry, "data_offsets");
  if (range.size() != 2) fail<Corrupt>("its data_offsets are not a start and an end");
  if (range[1] - range[0] != tensor.bytes) {
    fail<Corrupt>("{} {} needs {} bytes, but its data_offsets are {}", tensor.dtype.name(),
                  show_list(tensor.shape), tensor.bytes, show_list(range));
  }
  tensor.offset = range[0];
  return tensor;
}

/// Sorts the tensors, and returns the bytes that they fill with no hole or overlap.
std::int64_t check_tiling(std::vector<StoredTensor>& tensors) {
  std::ranges::sort(tensors, {}, [](const StoredTensor& tensor) {
    return std::tie(tensor.offset, tensor.bytes, tensor.name);
  });
  std::int64_t end = 0;
  std::string_view previous;
  for (const StoredTensor& tensor : tensors) {
    if (tensor.offset < end) {
      fail<Corrupt>("tensors {} and {} overlap", quote(previous), quote(tensor.name));
    }
    if (tensor.offset > end) {
      fail<Corrupt>("there is a hole of {} bytes before tensor {}", tensor.offset - end,
                    quote(tensor.name));
    }
    end += tensor.bytes;
    previous = tensor.name;
  }
  return end;
}

Json describe(const StoredTensor& tensor) {
  if (tensor.name == metadata_key) {
    fail<Unsupported>("safetensors reserves that name; publish it under another");
  }
  if (!is_utf8(tensor.name)) fail<Unsupported>("safetensors needs names to be UTF-8");
  DType dtype = tensor.dtype;
  Shape shape = tensor.shape;
  if (dtype == float4_e2m1fn_x2) {
    dtype = float4_e2m1fn;
    if (shape.empty()) shape.push_back(1);
    shape.back() = checked_multiply(shape.back(), 2);
  }
  const std::string_view name = dtype_to_safetensors(dtype);
  std::int64_t spare_bits = dtype.element_bits() % 8;
  for (const std::int64_t length : shape) spare_bits = spare_bits * (length % 8) % 8;
  if (spare_bits != 0) {
    fail<Unsupported>("safetensors needs whole bytes, which {} {} does not fill", dtype.name(),
                      show_list(shape));
  }
  return {{"dtype", name},
          {"shape", shape},
          {"data_offsets", {tensor.offset, checked_add(tensor.offset, tensor.bytes)}}};
}

/// The length prefix and the JSON, padded so that the data starts on a multiple of eight.
std::string frame(const Json& document) {
  std::string json = document.dump();
  const std::int64_t length = round_up(std::ssize(json), prefix_bytes);
  if (length > largest_header) {
    fail<Unsupported>("the header would take {} bytes, and the format's limit is {}", length,
                      largest_header);
  }
  json.resize(static_cast<std::size_t>(length), ' ');
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + json;
}

}  // namespace

Header read_header(int descriptor) {
  const std::int64_t size = os::size_of(descriptor);
  const std::int64_t length = read_length(descriptor, size);
  const Json document = parse_json(os::read_text_at(descriptor, prefix_bytes, length));
  if (!document.is_object()) fail<Corrupt>("its header is not a JSON object");

  Header header;
  for (const auto& entry : document.get_ref<const Json::object_t&>()) {
    if (entry.first == metadata_key) {
      header.metadata = read_metadata(entry.second);
    } else {
      header.tensors.push_back(in_context("tensor", entry.first,
                                          [&] { return read_tensor(entry.first, entry.second); }));
    }
  }

  const std::int64_t start = prefix_bytes + length;
  const std::int64_t data = check_tiling(header.tensors);
  if (data > size - start) {
    fail_truncated(size, static_cast<std::uint64_t>(start) + static_cast<std::uint64_t>(data));
  }
  if (data < size - start) {
    fail<Corrupt>("it has {} trailing bytes that belong to no tensor; download or copy it again",
                  size - start - data);
  }
  for (StoredTensor& tensor : header.tensors) tensor.offset += start;
  return header;
}

std::string lay_out(Header& header) {
  std::ranges::sort(header.tensors, {}, [](const StoredTensor& tensor) {
    return std::pair(-tensor.dtype.element_bits(), std::string_view(tensor.name));
  });
  Json document = Json::object();
  for (const auto& [key, value] : header.metadata) {
    if (!is_utf8(key) || !is_utf8(value)) {
      fail<Unsupported>("safetensors needs metadata to be UTF-8, and {} is not", quote(key));
    }
    document[std::string(metadata_key)][key] = value;
  }
  std::int64_t end = 0;
  for (StoredTensor& tensor : header.tensors) {
    tensor.offset = end;
    document[tensor.name] = in_context("tensor", tensor.name, [&] { return describe(tensor); });
    end += tensor.bytes;
  }
  std::string leading = frame(document);
  for (StoredTensor& tensor : header.tensors) tensor.offset += std::ssize(leading);
  return leading;
}

}  // namespace tensorbus::formats
