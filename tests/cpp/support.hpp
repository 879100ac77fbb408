#pragma once

#include <gtest/gtest.h>
#include <tensorbus/plugin.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <tensorbus/tensorbus.hpp>
#include <vector>

#include "sim/sim.h"

/// A function of the sim plugin's control API.
#define SIM(name) \
  (reinterpret_cast<decltype(&tb_sim_##name)>(::test::plugin_symbol("sim", "tb_sim_" #name)))

/// Expects an error of that class whose text holds the words.
#define EXPECT_ERROR(Kind, words, ...) \
  EXPECT_TRUE(::test::throws<Kind>(words, [&] { static_cast<void>(__VA_ARGS__); }))

namespace tb = tensorbus;

namespace test {

using Bytes = std::vector<std::uint8_t>;

inline constexpr std::size_t mebibyte = std::size_t{1} << 20;

[[nodiscard]] Bytes random_bytes(std::size_t count, std::uint64_t seed = 1);
[[nodiscard]] testing::AssertionResult same_bytes(const Bytes& actual, const Bytes& expected);
/// A contiguous tensor's bytes, read through its plugin and not through the library.
[[nodiscard]] Bytes bytes_of(const tb::Tensor& tensor);

[[nodiscard]] inline tb::Shape list(std::span<const std::int64_t> values) {
  return {values.begin(), values.end()};
}

/// Polls for up to 20 seconds.
[[nodiscard]] bool eventually(const std::function<bool()>& condition);

template <class Kind>
testing::AssertionResult throws(std::string_view words, const std::function<void()>& body) {
  try {
    body();
  } catch (const Kind& error) {
    if (std::string_view(error.what()).find(words) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "no \"" << words << "\" in: " << error.what();
  } catch (const std::exception& error) {
    return testing::AssertionFailure() << "another class of error: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

[[nodiscard]] void* plugin_symbol(std::string_view type, const char* name);
[[nodiscard]] const tb_plugin& plugin_table(std::string_view type);
/// Empty if the device is here. The host and sim always are.
[[nodiscard]] std::string why_absent(std::string_view device);
[[nodiscard]] inline std::string why_no_gpu() { return why_absent("cuda:0"); }

/// Memory from the device's own allocator, as a user of the library would have.
class Buffer {
 public:
  Buffer(tb::Device device, const Bytes& contents);

  [[nodiscard]] std::uint8_t* data() const { return memory_.get(); }
  [[nodiscard]] Bytes read() const;
  /// All of it, as uint8.
  [[nodiscard]] tb::Tensor tensor() const;

 private:
  tb::Device device_;
  std::size_t size_;
  std::shared_ptr<std::uint8_t> memory_;
};

/// Stalls a stream of a sim device until release() or destruction.
class Hold {
 public:
  explicit Hold(const tb::Stream& stream);
  void release() { hold_.reset(); }

 private:
  std::unique_ptr<void, void (*)(void*)> hold_;
};

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  void write(const std::string& name, std::string_view contents) const;

 private:
  std::filesystem::path path_;
};

/// A bus in a folder of its own, stopped afterwards.
class PrivateBus : private TemporaryFolder, public tb::Bus {
 public:
  PrivateBus() : tb::Bus(path()) {}
  ~PrivateBus();

  /// The bytes of a name's tensor "w", as another process sees them.
  [[nodiscard]] Bytes read_elsewhere(const std::string& name) const;
};

/// Runs this program in one of the roles of main.cpp, and returns its output.
[[nodiscard]] std::string run_peer(const std::vector<std::string>& arguments,
                                   const std::vector<std::string>& environment = {});

/// The base of suites that run on each device.
class OnDevice : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override;
  [[nodiscard]] static tb::Device device() { return GetParam(); }
};

[[nodiscard]] std::string device_label(const testing::TestParamInfo<const char*>& info);

}  // namespace test

#define ON_EVERY_DEVICE(Suite) \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values("cpu", "sim:0", "cuda:0"), test::device_label)
#define ON_EVERY_ACCELERATOR(Suite) \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values("sim:0", "cuda:0"), test::device_label)
/// For those of the suites above that need neither shared memory nor DLPack.
#define ALSO_ON_OPENCL(Suite) \
  INSTANTIATE_TEST_SUITE_P(Also, Suite, testing::Values("opencl:0"), test::device_label)
