// Launches, copies and a kernel, through tensorbus and through CUDA's driver alone. Each line of
// input names a contender, which is run once and checked, and its seconds are printed. See
// program.py.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <iostream>
#include <map>
#include <random>
#include <tensorbus/tensorbus.hpp>
#include <utility>

#include "cuda/nvrtc.hpp"
#include "driver.hpp"
#include "softmax.hpp"

namespace {

constexpr std::int64_t mebibyte = 1 << 20;

/// The driver's own memory, which lasts as long as the program.
tb::Tensor allocate(bool pinned, std::int64_t length, tb::DType dtype = tb::uint8) {
  const auto bytes = static_cast<std::size_t>(length * dtype.bits / 8);
  void* host = nullptr;
  CUdeviceptr device = 0;
  if (pinned) CUDA(cuMemHostAlloc, &host, bytes, 0);
  if (!pinned) CUDA(cuMemAlloc, &device, bytes);
  return tb::from_blob(pinned ? host : reinterpret_cast<void*>(device), {length}, dtype);
}

void copy_by_driver(const tb::Tensor& to, const tb::Tensor& from, CUstream stream = nullptr) {
  CUDA(cuMemcpyAsync, address_of(to), address_of(from), static_cast<std::size_t>(to.nbytes()),
       stream);
  CUDA(cuStreamSynchronize, stream);
}

void clear(const tb::Tensor& tensor) {
  const auto bytes = static_cast<std::size_t>(tensor.nbytes());
  if (tensor.device().is_host()) {
    std::memset(tensor.data<void>(), 0, bytes);
  } else {
    CUDA(cuMemsetD8, address_of(tensor), 0, bytes);
    CUDA(cuStreamSynchronize, nullptr);
  }
}

/// Compiled by the NVRTC that tensorbus uses, with none of the dialect.
CUfunction native_kernel(const char* source, const char* name) {
  namespace gpu = tb::plugin::gpu;
  int driver = 0;
  int major = 0;
  int minor = 0;
  CUDA(cuDriverGetVersion, &driver);
  CUDA(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0);
  CUDA(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0);
  std::string image;
  const tb_sink sink{&image, [](void* text, const void* data, std::size_t bytes) {
                       static_cast<std::string*>(text)->append(static_cast<const char*>(data),
                                                               bytes);
                     }};
  gpu::Compiler(gpu::find_nvrtc(driver / 1000))
      .compile("sm_" + std::to_string((major * 10) + minor),
               {.size = sizeof(tb_compilation), .source = source, .image = &sink});
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  CUDA(cuModuleLoadData, &module, image.data());
  CUDA(cuModuleGetFunction, &function, module, name);
  return function;
}

/// Both ways to launch a kernel that takes an output, an input and an integer.
struct Launches {
  tb::Kernel kernel;
  CUfunction function;
  unsigned grid;
  unsigned block;
  tb::Tensor out;
  tb::Tensor in;
  int number;
  tb::Stream stream = tb::Stream::create("cuda:0");

  void queue(bool ours, int count) const {
    std::array addresses{address_of(out), address_of(in)};
    int value = number;
    std::array<void*, 3> arguments{&addresses[0], &addresses[1], &value};
    auto* const handle = static_cast<CUstream>(stream.handle());
    for (int index = 0; index < count; ++index) {
      if (ours) kernel.launch(grid, block, {out, in, number}, {.stream = stream});
      if (!ours)
        CUDA(cuLaunchKernel, function, grid, 1, 1, block, 1, 1, 0, handle, arguments.data(),
             nullptr);
    }
  }
};

Contenders ours_and_peer(const std::function<double(bool ours)>& round,
                         const std::string& suffix = "") {
  return {{"ours" + suffix, [round] { return round(true); }},
          {"peer" + suffix, [round] { return round(false); }}};
}

// A round is shorter than the stream's queue, so it times the host's work alone.
Contenders launches() {
  constexpr int count = 256;
  const char* ours = "TB_KERNEL(add, int* out, const int* in, int step) { *out += *in + step; }";
  const char* peer = R"(
      extern "C" __global__ void add(int* out, const int* in, int step) { *out += *in + step; })";
  const Launches add{tb::device("cuda:0").compile(ours).kernel("add"),
                     native_kernel(peer, "add"),
                     1,
                     1,
                     allocate(false, 1, tb::int32),
                     allocate(false, 1, tb::int32),
                     3};
  const tb::Tensor total = allocate(true, 1, tb::int32);
  clear(add.in);
  return ours_and_peer([=](bool by_us) {
    clear(add.out);
    const double seconds = seconds_for_each(1, [&] { add.queue(by_us, count); });
    copy_by_driver(total, add.out, static_cast<CUstream>(add.stream.handle()));
    check(*total.data<const int>() == count * add.number, "a launch");
    return seconds / count;
  });
}

float widen(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }

bool is_softmax(const std::uint16_t* out, const std::uint16_t* in, int width) {
  double sum = 0;
  for (int at = 0; at < width; ++at) sum += std::exp(double{widen(in[at])});
  return std::equal(in, in + width, out, [sum](std::uint16_t x, std::uint16_t y) {
    return std::abs((widen(y) * sum / std::exp(double{widen(x)})) - 1) < 1.0 / 128;
  });
}

Contenders softmaxes() {
  constexpr int rows = 8192;
  constexpr int width = 4096;
  constexpr int count = 20;
  const auto matrix = [](bool pinned) { return allocate(pinned, rows * width, tb::bfloat16); };
  const Launches softmax{tb::device("cuda:0").compile(dialect_softmax).kernel("softmax"),
                         native_kernel(native_softmax, "softmax"),
                         rows,
                         256,
                         matrix(false),
                         matrix(false),
                         width};
  const tb::Tensor input = matrix(true);
  const tb::Tensor output = matrix(true);
  auto* const in = static_cast<std::uint16_t*>(input.data<void>());
  const auto* const out = static_cast<const std::uint16_t*>(output.data<const void>());
  // Either sign, from 1/32 up to 8.
  std::generate_n(in, rows * width, [random = std::mt19937()]() mutable {
    return static_cast<std::uint16_t>((random() & 0x83ffU) + 0x3d00U);
  });
  copy_by_driver(softmax.in, input);
  return ours_and_peer([=](bool by_us) {
    clear(softmax.out);
    const double seconds = seconds_for_each(1, [&] {
      softmax.queue(by_us, count);
      CUDA(cuStreamSynchronize, static_cast<CUstream>(softmax.stream.handle()));
    });
    copy_by_driver(output, softmax.out);
    for (int row = rows - 1; row >= 0; row -= 127) {
      check(is_softmax(out + (row * width), in + (row * width), width), "a softmax");
    }
    return seconds / count;
  });
}

/// `source` holds the bytes of `pattern`, over and over. Only each contender's first round is
/// checked, because that takes far longer than the copy.
std::function<double(bool)> copier(const tb::Tensor& destination, const tb::Tensor& source,
                                   const tb::Tensor& pattern, const tb::Tensor& scratch) {
  const tb::Stream stream = tb::Stream::create("cuda:0");
  return [=, checked = std::array<bool, 2>{}](bool by_us) mutable {
    const bool first = !std::exchange(checked.at(by_us ? 1 : 0), true);
    if (first) clear(destination);
    const double seconds = seconds_for_each(first ? 1 : 3, [&] {
      if (by_us) tb::copy(destination, source, {.stream = stream});
      if (!by_us) copy_by_driver(destination, source, static_cast<CUstream>(stream.handle()));
    });
    const std::int64_t piece = std::min(pattern.size(), destination.size());
    for (std::int64_t at = 0; first && at < destination.size(); at += piece) {
      copy_by_driver(scratch.slice(0, 0, piece), destination.slice(0, at, at + piece));
      check(std::memcmp(scratch.data<const void>(), pattern.data<const void>(),
                        static_cast<std::size_t>(piece)) == 0,
            "a copy");
    }
    return seconds;
  };
}

Contenders copies() {
  constexpr std::int64_t piece = 256 * mebibyte;
  const tb::Tensor pattern = allocate(true, piece);
  const tb::Tensor scratch = allocate(true, piece);
  const tb::Tensor source = allocate(false, 4 * piece);
  const tb::Tensor destination = allocate(false, 4 * piece);
  std::generate_n(static_cast<std::uint64_t*>(pattern.data<void>()), piece / 8, std::mt19937_64());
  for (std::int64_t at = 0; at < source.size(); at += piece) {
    copy_by_driver(source.slice(0, at, at + piece), pattern);
  }
  Contenders all;
  const auto add = [&](const char* name, const tb::Tensor& to, const tb::Tensor& from) {
    all.merge(ours_and_peer(copier(to, from, pattern, scratch), name));
  };
  add(" upload", destination.slice(0, 0, piece), pattern);
  add(" download", allocate(true, piece), source.slice(0, 0, piece));
  add(" within", destination, source);
  add(" small", destination.slice(0, 0, 16 * mebibyte), source.slice(0, 0, 16 * mebibyte));
  return all;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, Contenders (*)()> cases{
      {"launch", launches}, {"softmax", softmaxes}, {"copy", copies}};
  if (argc != 2 || !cases.contains(argv[1])) {
    std::cerr << "usage: tensorbus_bench_cuda launch|softmax|copy\n";
    return 2;
  }
  tb::device("cuda:0").make_current();
  answer(cases.at(argv[1])());
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
