// The vendors' real compilers, driven as the cuda and hip plugins drive them. They need no GPU.
#include <elf.h>
#include <gtest/gtest.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "cuda/nvrtc.hpp"
#include "gpu/signature.hpp"
#include "hip/hiprtc.hpp"

namespace tensorbus::kernels {
extern const char* const checksum_source;
extern const char* const dialect_source;
extern const char* const queued_source;
extern const char* const reduce_source;
extern const char* const send_step_source;
extern const char* const strided_copy_source;
}  // namespace tensorbus::kernels

namespace tensorbus::plugin::gpu {
namespace {

constexpr const char* softmax = R"(
TB_KERNEL(softmax, tb_bf16* __restrict__ out, const tb_bf16* __restrict__ in, tb_i32 width) {
  TB_SHARED tb_scratch scratch;
  const tb_u64 at = (tb_u64)tb_block_index(0) * width + tb_thread_index(0);
  const tb_f32 x = tb_f32_from_bf16(in[at]);
  const tb_f32 power = tb_exp_f32(x - tb_block_max_f32(&scratch, x));
  out[at] = tb_bf16_from_f32(power / tb_block_sum_f32(&scratch, power));
}
TB_KERNEL(soft) {}
TB_KERNEL(norm, volatile long* a, tb_f16 b, bool c, const void* d, const tb_f64 e) {}
extern "C" __global__ void plain(int* out) { *out = 1; }
)";

// Each result feeds the next call, so that code is generated for all of them.
constexpr const char* whole_dialect = R"(
#define ONE(name, T) x = tb_##name##_##T(x);
#define TWO(name, T) x = tb_##name##_##T(x, p[1]);
#define MATHS(T) TB_KERNEL(maths_##T, tb_##T* p, int* flag) { tb_##T x = *p; \
  ONE(abs, T) ONE(neg, T) ONE(sqrt, T) ONE(rsqrt, T) ONE(cbrt, T) ONE(exp, T) ONE(exp2, T) \
  ONE(expm1, T) ONE(log, T) ONE(log2, T) ONE(log10, T) ONE(log1p, T) ONE(sin, T) ONE(cos, T) \
  ONE(tan, T) ONE(asin, T) ONE(acos, T) ONE(atan, T) ONE(sinh, T) ONE(cosh, T) ONE(tanh, T) \
  ONE(erf, T) ONE(sigmoid, T) ONE(floor, T) ONE(ceil, T) ONE(trunc, T) ONE(round, T) \
  TWO(add, T) TWO(sub, T) TWO(mul, T) TWO(div, T) TWO(pow, T) TWO(atan2, T) TWO(fmod, T) \
  TWO(min, T) TWO(max, T) *p = tb_fma_##T(x, p[1], p[2]); \
  *flag = tb_is_nan_##T(x) + tb_is_inf_##T(x); }
MATHS(f16) MATHS(bf16) MATHS(f32) MATHS(f64)

#define FOLD(name, T) *p = tb_block_##name##_##T(&scratch, tb_warp_##name##_##T(*p));
#define FIND(name, T) *at = tb_block_##name##_##T(&scratch, *p, tb_warp_##name##_##T(*p, *at));
#define REDUCTIONS(T) TB_KERNEL(reduce_##T, tb_##T* p, tb_i64* at) { TB_SHARED tb_scratch scratch; \
  FOLD(sum, T) FOLD(prod, T) FOLD(min, T) FOLD(max, T) FIND(argmin, T) FIND(argmax, T) }
REDUCTIONS(i32) REDUCTIONS(u32) REDUCTIONS(i64) REDUCTIONS(u64)
REDUCTIONS(f16) REDUCTIONS(bf16) REDUCTIONS(f32) REDUCTIONS(f64)

#define UPDATE(p) tb_atomic_compare_exchange(p, 0, tb_atomic_exchange(p, tb_atomic_xor(p, \
  tb_atomic_or(p, tb_atomic_and(p, tb_atomic_max(p, tb_atomic_min(p, tb_atomic_add(p, 1))))))))
#define ATOMICS(name, T) TB_KERNEL(name, T* p) { TB_DYNAMIC_SHARED(T, q); *p = UPDATE(p) + UPDATE(q); }
ATOMICS(a, tb_i32) ATOMICS(b, tb_u32) ATOMICS(c, tb_i64) ATOMICS(d, tb_u64)
ATOMICS(e, long) ATOMICS(f, unsigned long) ATOMICS(g, volatile tb_u32)

TB_KERNEL(rest, tb_u64* p, tb_f32* x, tb_f64* y, tb_u128* wide) {
  TB_SHARED tb_scratch scratch;
  TB_SHARED tb_f32 near_x;
  TB_SHARED tb_f64 near_y;
  tb_atomic_add_f32(x, tb_shared_atomic_add_f32(&near_x, TB_INFINITY));
  tb_atomic_add_f64(y, tb_shared_atomic_add_f64(&near_y, 1));
  tb_fence();
  wide[0] = wide[tb_global_index(*p) + tb_global_size(*p)];
  *p = tb_block_any(&scratch, tb_warp_any(*p)) + tb_block_all(&scratch, tb_warp_all(*p));
}
)";

struct Target {
  const char* architecture;
  int warp_width;
  /// Where the compiler's log puts line 3 of mine.c.
  const char* third_line;

  [[nodiscard]] bool is_amd() const { return architecture[0] == 'g'; }
};

void PrintTo(const Target& target, std::ostream* out) { *out << target.architecture; }

constexpr Target hopper{"sm_90", 32, "mine.c(3)"};

struct Outcome {
  tb_status status = TB_OK;
  std::string image;
  std::string log;
};

tb_sink sink_into(std::string& output) {
  return {&output, [](void* context, const void* data, std::size_t bytes) {
            static_cast<std::string*>(context)->append(static_cast<const char*>(data), bytes);
          }};
}

Outcome compile(const Toolchain& toolchain, const Target& target, const std::string& source,
                const std::vector<const char*>& options = {}) {
  const std::string whole = "#define TB_MAX_THREADS_PER_BLOCK 1024\n#define TB_WARP_WIDTH " +
                            std::to_string(target.warp_width) + '\n' +
                            (target.is_amd() ? hip_runtime_text : cuda_runtime_text) +
                            kernels::dialect_source + "#line 1 \"mine.c\"\n" + source;
  Outcome outcome;
  const tb_sink image = sink_into(outcome.image);
  const tb_sink log = sink_into(outcome.log);
  const tb_compilation request{sizeof request, whole.c_str(), options.size(),
                               options.data(), &image,        &log};
  outcome.status = guarded([&] { Compiler(toolchain).compile(target.architecture, request); });
  return outcome;
}

/// Each parameter's bytes, kind, type code and type bits.
std::string show_parameters(const std::string& image, const char* kernel) {
  const std::optional<Parameters> parameters = recorded_parameters(image, kernel);
  if (!parameters) return "no record";
  std::ostringstream text;
  for (const tb_parameter& each : *parameters) {
    text << '(' << each.bytes << ' ' << +each.kind << ' ' << +each.type_code << ' '
         << +each.type_bits << ')';
  }
  return text.str();
}

std::optional<Toolchain> newest_hiprtc() {
  for (const int major : {7, 6, 5}) {
    try {
      return find_hiprtc(major);
    } catch (const Failure&) {
    }
  }
  return std::nullopt;
}

class GpuCompiler : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override try {
    toolchain = GetParam().is_amd() ? newest_hiprtc() : find_nvrtc(13);
    if (!toolchain) GTEST_SKIP() << "there is no hiprtc here";
  } catch (const Failure& failure) {
    GTEST_SKIP() << failure.what();
  }

  /// The image, which must come with no warning and be code for the target.
  [[nodiscard]] std::string image_of(const std::string& source,
                                     const std::vector<const char*>& options = {}) const {
    const Outcome outcome = compile(*toolchain, GetParam(), source, options);
    EXPECT_EQ(outcome.status, TB_OK) << last_error();
    EXPECT_EQ(outcome.log, "");
    Elf64_Ehdr header{};
    std::memcpy(&header, outcome.image.data(), std::min(sizeof header, outcome.image.size()));
    EXPECT_EQ(header.e_machine, GetParam().is_amd() ? EM_AMDGPU : EM_CUDA);
    return outcome.image;
  }

  std::optional<Toolchain> toolchain;
};

INSTANTIATE_TEST_SUITE_P(, GpuCompiler,
                         testing::Values(hopper, Target{"sm_75", 32, "mine.c(3)"},
                                         Target{"gfx90a", 64, "mine.c:3"},
                                         Target{"gfx1030", 32, "mine.c:3"}),
                         testing::PrintToStringParamName());

TEST_P(GpuCompiler, CompilesEveryFunctionOfTheDialect) {
  EXPECT_EQ(show_parameters(image_of(whole_dialect), "reduce_f16"), "(8 2 2 16)(8 2 0 64)");
}

TEST_P(GpuCompiler, RecordsTheParametersOfTheStridedCopyAndASoftmax) {
  const std::string image = image_of(std::string(kernels::strided_copy_source) + softmax);
  EXPECT_TRUE(show_parameters(image, "tb_copy_one").starts_with("(8 2 1 8)(8 3 1 8)("));
  EXPECT_EQ(show_parameters(image, "softmax"), "(8 2 4 16)(8 3 4 16)(4 1 0 32)");
  EXPECT_EQ(show_parameters(image, "soft"), "");
  EXPECT_EQ(show_parameters(image, "norm"), "(8 2 0 64)(2 1 2 16)(1 1 6 8)(8 3 0 0)(8 1 2 64)");
  EXPECT_EQ(show_parameters(image, "plain"), "no record");
  EXPECT_NE(image.find(std::string(kernel_prefix) + "softmax" + '\0'), std::string::npos);
}

TEST_P(GpuCompiler, CompilesTheKernelsThatReduceAndChecksum) {
  const std::string image =
      image_of(std::string(kernels::reduce_source) + kernels::checksum_source);
  EXPECT_NE(show_parameters(image, "tb_reduce_table"), "no record");
  EXPECT_NE(show_parameters(image, "tb_checksum"), "no record");
}

TEST_P(GpuCompiler, CompilesTheKernelThatSendsAStep) {
  if (GetParam().is_amd()) GTEST_SKIP() << "HIP has no host access";
  EXPECT_NE(show_parameters(image_of(kernels::send_step_source), "tb_send_step"), "no record");
}

TEST_P(GpuCompiler, CompilesTheKernelsThatGroupsQueue) {
  if (GetParam().is_amd()) GTEST_SKIP() << "HIP has no host access";
  EXPECT_NE(show_parameters(image_of(kernels::queued_source), "tb_queued_change"), "no record");
}

// It takes seconds for each target, so the full tests ask for it.
TEST_P(GpuCompiler, DISABLED_CompilesEveryCallOfAKernelOnAGroup) {
  const std::string image = image_of("#include <group_kernels.cu>",
                                     {"-I" SOURCE_DIR "/include", "-I" SOURCE_DIR "/tests/cpp"});
  EXPECT_EQ(show_parameters(image, "barriers"), "(48 1 0 0)(8 2 0 32)");
}

TEST_P(GpuCompiler, TakesOptionsAndReportsTheUsersLines) {
  const Outcome outcome = compile(*toolchain, GetParam(),
                                  "#if WANTED == 3 && __cplusplus > 201703\n\nmisspelt x;\n#endif",
                                  {"-DWANTED=3", "-std=c++20"});
  EXPECT_EQ(outcome.status, TB_INVALID_ARGUMENT);
  EXPECT_NE(outcome.log.find(GetParam().third_line), std::string::npos) << outcome.log;
}

bool is_mapped(const std::string& name) {
  std::ostringstream maps;
  maps << std::ifstream("/proc/self/maps").rdbuf();
  return maps.str().find(name) != std::string::npos;
}

/// Empty unless the Python of this build has NVIDIA's wheel.
std::filesystem::path wheel_folder() {
  namespace fs = std::filesystem;
  std::error_code absent;
  const fs::path prefix = fs::path(PYTHON).parent_path().parent_path();
  for (const fs::path& python : fs::directory_iterator(prefix / "lib", absent)) {
    const fs::path folder = python / "site-packages/nvidia/cu13/lib";
    if (fs::exists(folder / "libnvrtc.so.13") && fs::exists(folder / "libcudart.so.13")) {
      return folder;
    }
  }
  return {};
}

[[noreturn]] void compile_with_wheel(const std::filesystem::path& folder) {
  ::unsetenv("CUDA_HOME");
  ::unsetenv("CUDA_PATH");
  // It stands for any extension module of that environment.
  static_cast<void>(open_library(folder / "libcudart.so.13"));
  const Toolchain toolchain = find_nvrtc(13);
  const bool identified =
      Compiler(toolchain).identify("sm_90").find("site-packages") != std::string::npos;
  std::cerr << "identified " << identified << ", loaded " << is_mapped("libnvrtc");
  std::cerr << ", status " << compile(toolchain, hopper, softmax).status;
  std::cerr << ", built-ins " << is_mapped("site-packages/nvidia/cu13/lib/libnvrtc-builtins");
  std::_Exit(0);
}

TEST(Nvrtc, IsFoundInAWheelAndIdentifiedWithoutBeingLoaded) {
  const std::filesystem::path folder = wheel_folder();
  if (folder.empty()) GTEST_SKIP() << "the nvidia-cuda-nvrtc wheel is not installed";
  // A fresh process, because a library that is loaded already comes first.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(compile_with_wheel(folder), testing::ExitedWithCode(0),
              "identified 1, loaded 0, status 0, built-ins 1");
}

}  // namespace
}  // namespace tensorbus::plugin::gpu
