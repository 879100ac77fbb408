#include <array>

#include "conform/checks.hpp"
#include "device/kernel.hpp"
#include "os/file.hpp"
#include "os/reaper.hpp"

namespace tensorbus::conformance {
namespace {

// A macro with another prefix would never reach the plugin as an option.
constexpr const char* answer_source =
    "TB_KERNEL(answer, TB_GLOBAL tb_u64* out) { *out = TB_ANSWER; }";

Module compile_answer(Rig& rig, std::uint64_t answer, bool cache) {
  return rig.device().compile(answer_source,
                              {.options = {text("-DTB_ANSWER={}", answer)}, .cache = cache});
}

void expect_answer(Rig& rig, const Module& module, std::uint64_t answer) {
  const std::byte* out = rig.upload(Words{0});
  module.kernel("answer").launch(1, 1, {out});
  const std::uint64_t seen = rig.read_words(out, 1)[0];
  expect(seen == answer, "a kernel compiled with -DTB_ANSWER={} wrote {}", answer, seen);
}

template <class Kind>
std::string refusal_of(std::string_view what, const std::function<void()>& action) {
  try {
    action();
  } catch (const Kind& error) {
    return error.what();
  } catch (const Error& error) {
    fail<Error>("{} failed with the wrong status: {}", what, error.what());
  }
  fail<Error>("{} succeeded", what);
}

bool agrees(const tb_parameter& told, const tb_parameter& truth) {
  return (told.bytes == 0 || told.bytes == truth.bytes) &&
         (told.kind == TB_PARAMETER_UNKNOWN || told.kind == truth.kind) &&
         (told.type_bits == 0 ||
          (told.type_code == truth.type_code && told.type_bits == truth.type_bits));
}

std::string text_from(const std::function<void(const tb_sink*)>& write) {
  std::string output;
  const tb_sink sink{&output, [](void* context, const void* data, std::size_t bytes) {
                       static_cast<std::string*>(context)->append(static_cast<const char*>(data),
                                                                  bytes);
                     }};
  write(&sink);
  return output;
}

}  // namespace

void check_compiling(Rig& rig) {
  const Module kept = compile_answer(rig, 41, false);
  expect_answer(rig, compile_answer(rig, 42, false), 42);
  rig.device().synchronize();
  os::flush_releases(Deadline::never());
  expect_answer(rig, kept, 41);
  refusal_of<NotFound>("finding a kernel that does not exist",
                       [&] { static_cast<void>(kept.kernel("absent")); });
}

void check_error_log(Rig& rig) {
  const std::string source =
      std::string(436, '\n') + "TB_KERNEL(wrong, TB_GLOBAL tb_u64* out) { *out = undeclared_x; }";
  const std::string log = refusal_of<InvalidArgument>(
      "compiling a wrong source", [&] { static_cast<void>(rig.device().compile(source)); });
  expect(log.find("undeclared_x") != log.npos && log.find("437") != log.npos,
         "the log does not name undeclared_x and its line, 437: {}", log);
}

void check_parameters(Rig& rig) {
  constexpr const char* source =
      "TB_KERNEL(typed, TB_GLOBAL tb_f32* a, TB_GLOBAL const tb_bf16* b, tb_i16 c, tb_u64 d) {\n"
      "  *a = tb_f32_from_bf16(b[d]) + c;\n}";
  constexpr auto truths = std::to_array<tb_parameter>({{8, TB_PARAMETER_POINTER, 2, 32},
                                                       {8, TB_PARAMETER_CONST_POINTER, 4, 16},
                                                       {2, TB_PARAMETER_VALUE, 0, 16},
                                                       {8, TB_PARAMETER_VALUE, 1, 64}});
  const LoadedKernel kernel(std::make_shared<LoadedModule>(rig.backend(), source, CompileOptions{}),
                            "typed");
  if (!kernel.parameters()) throw NotOffered("find_kernel does not describe them");
  const std::span told = *kernel.parameters();
  expect(told.size() == truths.size(), "a kernel of 4 parameters is said to have {}", told.size());
  for (std::size_t index = 0; index < told.size(); ++index) {
    expect(agrees(told[index], truths[index]),
           "parameter {} is said to have {} bytes, kind {}, type code {} and {} bits", index,
           told[index].bytes, told[index].kind, told[index].type_code, told[index].type_bits);
  }
}

void check_module_cache(Rig& rig) {
  const std::uint64_t answer = os::random_id() % 1'000'000'000;
  expect_answer(rig, compile_answer(rig, answer, true), answer);
  const Errand reload = [](Rig& peer, const Message& message) {
    const Module module = compile_answer(peer, std::stoull(message.bytes), true);
    expect(module.cached(),
           "the module was compiled again: the compiler's identity differs, the image does not "
           "load there, or the cache cannot be used, which TENSORBUS_LOG=1 would say");
    expect_answer(peer, module, std::stoull(message.bytes));
  };
  rig.session().ask_peer(reload, {std::to_string(answer)});
}

void check_source_pass(Rig& rig) {
  const auto rewrite = [&](const tb_sink* sink) {
    rig.call(&tb_plugin::rewrite_source, answer_source, sink);
  };
  const std::string first = text_from(rewrite);
  expect(!first.empty(), "it wrote nothing; to change nothing, it must write the source back");
  expect(text_from(rewrite) == first, "it rewrote one source in two ways, which defeats the cache");
  expect_answer(rig, compile_answer(rig, 43, true), 43);
}

}  // namespace tensorbus::conformance
