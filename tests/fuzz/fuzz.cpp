#include "fuzz.hpp"

#include <fcntl.h>

#include <cstdio>
#include <cstdlib>

#include "os/file.hpp"
#include "tensor/view.hpp"

namespace tensorbus::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view mark = "<|>";
constexpr std::size_t most_parts = 16;

/// In memory if it can be, because replacing a file on a disk waits for the disk.
struct Root : Immovable {
  Root() {
    const fs::path parent = fs::exists("/dev/shm") ? "/dev/shm" : fs::temp_directory_path();
    std::string pattern = parent / "tensorbus-fuzz-XXXXXX";
    if (::mkdtemp(pattern.data()) == nullptr) fail_system("mkdtemp");
    path = pattern;
  }
  ~Root() { fs::remove_all(path); }

  fs::path path;
};

[[noreturn]] void report(const std::string& finding) {
  std::fprintf(stderr, "\nfinding: %s\n", finding.c_str());
  std::abort();
}

/// The only plugin is sim, so that no fuzzed name starts a vendor's driver.
bool set_environment() {
  const fs::path plugins = scratch("plugins");
  fs::create_symlink(SIM_PLUGIN, plugins / "sim.so");
  ::setenv("TENSORBUS_PLUGIN_PATH", plugins.c_str(), 1);
  ::setenv("TENSORBUS_CACHE_DIR", scratch("cache").c_str(), 1);
  ::unsetenv("TENSORBUS_ADDRESS");
  return true;
}

}  // namespace

Targets& targets() {
  static Targets all;
  return all;
}

bool add_targets(Targets more) {
  static const bool is_ready = set_environment();
  targets().merge(more);
  return is_ready;
}

bool accepts(const Target& target, std::string_view input) try {
  return attempt([&] { target.run(input); });
} catch (const std::exception& error) {
  report(text("an exception that is no Error: {}", error.what()));
}

void check(bool holds, std::string_view claim) {
  if (!holds) report(text("it is untrue that {}", claim));
}

void must(std::string_view claim, const std::function<void()>& body) try {
  body();
} catch (const Error& error) {
  report(text("it is untrue that {}: {}", claim, error.what()));
}

bool attempt(const std::function<void()>& body) try {
  body();
  return true;
} catch (const Error&) {
  return false;
}

std::string join(const Strings& parts) {
  std::string joined;
  for (const std::string& part : parts) joined.append(mark).append(part);
  return joined.erase(0, mark.size());
}

Strings split(std::string_view input, std::size_t fewest) {
  Strings parts;
  for (std::size_t end = 0; end != std::string_view::npos && parts.size() < most_parts;) {
    end = input.find(mark);
    parts.emplace_back(input.substr(0, end));
    if (end != std::string_view::npos) input.remove_prefix(end + mark.size());
  }
  parts.resize(std::max(parts.size(), fewest));
  return parts;
}

void touch(std::span<const std::byte> bytes) {
  thread_local std::vector<std::byte> copy;
  copy.assign(bytes.begin(), bytes.end());
}

void touch(const Tensor& tensor) {
  const View& view = View::of(tensor);
  const auto [begin, end] = view.geometry.extent();
  touch({view.data + begin, view.data + end});
  if (is_small(view.geometry.shape, tensor.dtype())) {
    attempt([&] { static_cast<void>(tensor.copy_to(Device())); });
  }
}

bool is_small(const Shape& shape, DType dtype) {
  auto bits = static_cast<double>(dtype.element_bits());
  for (const std::int64_t length : shape) bits *= static_cast<double>(length);
  return bits <= 1e5;
}

fs::path scratch(const char* name) {
  static const Root root;
  fs::path folder = root.path / name;
  ::mkdir(folder.c_str(), S_IRWXU);
  return folder;
}

std::string read_file(const fs::path& path) {
  const os::Descriptor file = os::open_file(path, O_RDONLY);
  return os::read_text_at(file.get(), 0, os::size_of(file.get()));
}

void write_file(const fs::path& path, std::string_view bytes) {
  os::write_at(os::open_file(path, O_WRONLY | O_CREAT | O_TRUNC).get(), 0, bytes);
}

Tensors sample_tensors() {
  static std::array<float, 6> weights{1, 2, 3, 4, 5, 6};
  static std::int64_t count = 7;
  const Tensor tied = from_blob(weights.data(), {2, 3}, float32);
  return {{"a", tied},
          {"b", tied},
          {"n", from_blob(&count, {}, int64)},
          {"p", from_blob(&count, {2, 4}, float4_e2m1fn)},
          {"z", from_blob(&count, {0, 2}, bfloat16)}};
}

std::vector<Layout> sample_layouts() {
  const Mesh pair({0, 1});
  const Mesh square({2, 2}, {0, 1, 2, 3});
  return {{pair, {Shard{.dimension = -1, .split = Split::balanced}}},
          {pair, {Shard{.sizes = {3, 5}}}},
          {pair, {Shard{.sections = {{4, 2}, {2, 1}, {2}}}}},
          {pair, {Shard{.split_factor = 2, .block = 2}}},
          {pair, {Partial{ReduceOp::max}}},
          {square, {Shard{.order = 1}, Shard{}}},
          {square, {Replicate{}, Shard{1}}},
          Layout::from_boxes({{0, {{{0, 0}, {2, 4}}, {{6, 0}, {2, 4}}}}, {1, {{{2, 0}, {4, 4}}}}})};
}

}  // namespace tensorbus::fuzz
