#include "formats/impostors.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace tensorbus::formats {
namespace {

struct Impostor {
  std::string_view signature;
  std::string_view diagnosis;
};

constexpr std::string_view pickle =
    "it is a pickle, which tensorbus never reads because that can run code; convert it with "
    "safetensors.torch.save_file(torch.load(path, weights_only=True), new_path)";

constexpr auto impostors = std::to_array<Impostor>({
    {"version https://git-lfs",
     "it is a git-lfs pointer, not the data; run \"git lfs pull\" in its repository"},
    {"/annex/objects/", "it is a git-annex pointer, not the data; run \"git annex get\" on it"},
    {"PK\x03\x04",
     "it is a zip archive, such as the pickle that torch.save writes, and tensorbus never "
     "unpickles; convert it with safetensors.torch.save_file(torch.load(path, weights_only=True), "
     "new_path), or unpack it if it holds safetensors files"},
    {"\x80\x02", pickle},
    {"\x80\x03", pickle},
    {"\x80\x04", pickle},
    {"\x80\x05", pickle},
    {"GGUF", "it is a GGUF file; use the model's safetensors release"},
    {"\x93NUMPY", "it is a NumPy .npy file; convert it with safetensors.numpy.save_file"},
    {"\x89HDF", "it is an HDF5 file; use the model's safetensors release"},
    {"\x1f\x8b", "it is compressed with gzip; unpack it first"},
    {"\x28\xb5\x2f\xfd", "it is compressed with zstd; unpack it first"},
});

bool is_markup(std::string_view bytes) {
  const std::size_t start = bytes.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  if (start == std::string_view::npos) return false;
  constexpr auto tags = std::to_array<std::string_view>({"<!", "<html", "<HTML", "<?xml", "<head"});
  return std::ranges::any_of(tags, [&](auto tag) { return bytes.substr(start).starts_with(tag); });
}

}  // namespace

void reject_impostor(std::string_view first_bytes) {
  if (first_bytes.empty()) fail<Corrupt>("it is empty; download or write it again");
  for (const auto& [signature, diagnosis] : impostors) {
    if (first_bytes.starts_with(signature)) fail<Corrupt>("{}", diagnosis);
  }
  if (is_markup(first_bytes)) {
    fail<Corrupt>(
        "it is an HTML or XML page, probably a server's error or login page; check the address "
        "and your access, and download it again");
  }
  if (first_bytes.find_first_not_of('\0') == std::string_view::npos) {
    fail<Corrupt>("it starts with zeros, as an unfinished download does; download it again");
  }
}

}  // namespace tensorbus::formats
