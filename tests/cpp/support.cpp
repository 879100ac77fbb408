#include "support.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <random>
#include <sstream>
#include <thread>

namespace test {
namespace {

void require(bool condition, const std::string& problem) {
  if (!condition) throw std::runtime_error(problem);
}

void transfer(tb::Device device, void* to, const void* from, std::size_t bytes,
              tb_direction direction) {
  if (bytes == 0) return;
  if (device.is_host()) {
    std::memcpy(to, from, bytes);
    return;
  }
  const tb_plugin& table = plugin_table(device.type());
  const bool copied = table.copy(device.index(), to, from, bytes, direction, nullptr) == TB_OK &&
                      table.synchronize_stream(device.index(), nullptr) == TB_OK;
  require(copied, table.last_error());
}

std::shared_ptr<std::uint8_t> allocate(tb::Device device, std::size_t bytes) {
  if (device.is_host()) return {static_cast<std::uint8_t*>(std::malloc(bytes)), std::free};
  const tb_plugin* table = &plugin_table(device.type());
  void* address = nullptr;
  const tb_status status = table->allocate(device.index(), bytes, &address);
  require(status == TB_OK, table->last_error());
  return {static_cast<std::uint8_t*>(address),
          [=](void* block) { table->deallocate(device.index(), block); }};
}

}  // namespace

Bytes random_bytes(std::size_t count, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  Bytes bytes(count);
  for (std::size_t at = 0; at < count; at += 8) {
    const std::uint64_t word = random();
    std::memcpy(&bytes[at], &word, std::min(sizeof word, count - at));
  }
  return bytes;
}

testing::AssertionResult same_bytes(const Bytes& actual, const Bytes& expected) {
  if (actual == expected) return testing::AssertionSuccess();
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " bytes, not " << expected.size();
  }
  const auto [seen, wanted] = std::ranges::mismatch(actual, expected);
  return testing::AssertionFailure() << "byte " << seen - actual.begin() << " of " << actual.size()
                                     << " is " << int{*seen} << ", not " << int{*wanted};
}

Bytes bytes_of(const tb::Tensor& tensor) {
  require(tensor.is_contiguous(), "the tensor is not contiguous");
  Bytes bytes(static_cast<std::size_t>(tensor.nbytes()));
  transfer(tensor.device(), bytes.data(), tensor.data<const void>(), bytes.size(),
           TB_DEVICE_TO_HOST);
  return bytes;
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

void* plugin_symbol(std::string_view type, const char* name) {
  const std::string path = TENSORBUS_PLUGIN_DIR "/" + std::string(type) + ".so";
  void* library = ::dlopen(path.c_str(), RTLD_NOW);
  require(library != nullptr, "cannot load " + path);
  return ::dlsym(library, name);
}

const tb_plugin& plugin_table(std::string_view type) {
  return *reinterpret_cast<decltype(&tb_plugin_entry)>(plugin_symbol(type, "tb_plugin_entry"))();
}

std::string why_absent(std::string_view device) {
  if (device == "cpu" || device.starts_with("sim")) return {};
  try {
    static_cast<void>(tb::device(device));
    return {};
  } catch (const tb::Error& error) {
    return error.what();
  }
}

Buffer::Buffer(tb::Device device, const Bytes& contents)
    : device_(device), size_(contents.size()), memory_(allocate(device, size_)) {
  transfer(device, data(), contents.data(), size_, TB_HOST_TO_DEVICE);
}

Bytes Buffer::read() const {
  Bytes bytes(size_);
  transfer(device_, bytes.data(), data(), size_, TB_DEVICE_TO_HOST);
  return bytes;
}

tb::Tensor Buffer::tensor() const {
  return tb::from_blob(data(), {static_cast<std::int64_t>(size_)}, tb::uint8,
                       {.deleter = [owner = memory_](void*) {}});
}

Hold::Hold(const tb::Stream& stream)
    : hold_(SIM(hold)(stream.device().index(), stream.handle()), SIM(release)) {
  require(hold_ != nullptr, "cannot hold the stream");
}

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "tensorbus-test-XXXXXX";
  require(::mkdtemp(name.data()) != nullptr, "cannot create " + name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void TemporaryFolder::write(const std::string& name, std::string_view contents) const {
  std::filesystem::create_directories((path_ / name).parent_path());
  std::ofstream(path_ / name, std::ios::binary) << contents;
}

PrivateBus::~PrivateBus() {
  EXPECT_NO_THROW(close());
  EXPECT_NO_THROW(tb::stop(path()));
}

Bytes PrivateBus::read_elsewhere(const std::string& name) const {
  const std::string output = run_peer({"read", directory(), name});
  return {output.begin(), output.end()};
}

std::string run_peer(const std::vector<std::string>& arguments,
                     const std::vector<std::string>& environment) {
  std::vector<std::string> words{"env"};
  words.insert(words.end(), environment.begin(), environment.end());
  words.insert(words.end(), {program_invocation_name, "--peer"});
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });

  const TemporaryFolder folder;
  const std::filesystem::path output = folder.path() / "output";
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output.c_str(), O_WRONLY | O_CREAT,
                                     0600);
  pid_t peer = 0;
  const int error = ::posix_spawnp(&peer, "env", &actions, nullptr, pointers.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  require(error == 0 && ::waitpid(peer, &status, 0) == peer, "cannot run a peer");
  require(status == 0, "the peer ended with status " + std::to_string(status));
  return (std::ostringstream() << std::ifstream(output, std::ios::binary).rdbuf()).str();
}

void OnDevice::SetUp() {
  if (const std::string reason = why_absent(GetParam()); !reason.empty()) GTEST_SKIP() << reason;
}

std::string device_label(const testing::TestParamInfo<const char*>& info) {
  const std::string name = info.param;
  return name.substr(0, name.find(':'));
}

}  // namespace test
