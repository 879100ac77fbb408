#include "opencl/compiler.hpp"

#include <algorithm>
#include <charconv>
#include <span>

#include "opencl/image.hpp"
#include "opencl/signatures.hpp"

namespace tensorbus::plugin::opencl {

extern const char* const runtime_text;

namespace {

/// A fence across the device needs a later language than the default, which is OpenCL C 1.2.
const char* language_option(const Device& device) {
  if (device.major_version() == 2) return " -cl-std=CL2.0";
  constexpr cl_bitfield needed = CL_DEVICE_ATOMIC_ORDER_SEQ_CST | CL_DEVICE_ATOMIC_SCOPE_DEVICE;
  const auto offered = device.info<cl_bitfield>(CL_DEVICE_ATOMIC_FENCE_CAPABILITIES);
  return (offered & needed) == needed ? " -cl-std=CL3.0" : "";
}

std::string own_options(const Device& device) {
  const bool can_round = (device.info<cl_device_fp_config>(CL_DEVICE_SINGLE_FP_CONFIG) &
                          CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
  return std::string("-cl-kernel-arg-info") + language_option(device) +
         (can_round ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
}

/// Drivers split their options at spaces, and differ on quotes. So a definition joins the source.
Source source_of(Device& device, const tb_compilation& compilation) {
  Source source{device, {}, own_options(device)};
  for (const std::string option : std::span(compilation.options, compilation.option_count)) {
    if (option.starts_with("-D") && option.size() > 2) {
      const std::size_t equals = option.find('=');
      source.text += "#define " + option.substr(2, equals - 2) + ' ' +
                     (equals == std::string::npos ? "1" : option.substr(equals + 1)) + '\n';
    } else {
      source.options += ' ' + option;
    }
  }
  source.text += compilation.source;
  return source;
}

/// Where a line of the whole text is, by the last `#line 1 "name"` before it.
std::string place_of(std::string_view text, std::size_t line) {
  constexpr std::string_view directive = "#line 1 \"";
  std::string_view name = "<kernel>";
  std::size_t named_at = 0;
  for (std::size_t at = 1; at < line && !text.empty(); ++at) {
    const std::string_view row = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(row.size() + 1, text.size()));
    if (!row.starts_with(directive)) continue;
    name = row.substr(directive.size(), row.size() - directive.size() - 1);
    named_at = at;
  }
  return std::string(name) + ':' + std::to_string(line - named_at);
}

/// NVIDIA's compiler ignores #line in its log.
std::string with_own_lines(std::string log, std::string_view text) {
  constexpr std::string_view mark = "<kernel>:";
  for (std::size_t at = log.find(mark); at != std::string::npos; at = log.find(mark, at + 1)) {
    std::size_t line = 0;
    const char* start = log.data() + at;
    const char* end = std::from_chars(start + mark.size(), log.data() + log.size(), line).ptr;
    if (line > 0) log.replace(at, static_cast<std::size_t>(end - start), place_of(text, line));
  }
  return log;
}

std::string binary_of(cl_program program) {
  std::string binary(
      TB_CL_ASK(std::size_t, clGetProgramInfo, program, cl_program_info{CL_PROGRAM_BINARY_SIZES}),
      '\0');
  std::array places{binary.data()};
  TB_CL(clGetProgramInfo, program, CL_PROGRAM_BINARIES, sizeof places, &places, nullptr);
  return binary;
}

}  // namespace

Owned<cl_program> Source::build(const tb_sink* log) const {
  const char* start = text.c_str();
  auto program = TB_CL_CREATE(clCreateProgramWithSource, device.context(), 1U, &start, nullptr);
  const cl_int result =
      loader().clBuildProgram(program.get(), 0, nullptr, options.c_str(), nullptr, nullptr);
  const auto said = TB_CL_ASK(std::string, clGetProgramBuildInfo, program.get(), device.id(),
                              cl_program_build_info{CL_PROGRAM_BUILD_LOG});
  if (said.find_first_not_of(" \n") != std::string::npos) write(log, with_own_lines(said, text));
  check(result, "clBuildProgram");
  return program;
}

void runtime_source(std::int32_t /*device*/, const tb_sink* source) { write(source, runtime_text); }

void identify_compiler(std::int32_t device, const tb_sink* identity) {
  const Device& target = device_at(device);
  write(identity, "image 1\n" + target.platform_info(CL_PLATFORM_VERSION) + '\n' +
                      target.info<std::string>(CL_DEVICE_VERSION) + '\n' +
                      target.info<std::string>(CL_DRIVER_VERSION) + '\n' + own_options(target));
}

void compile(std::int32_t device, const tb_compilation* compilation) {
  const Source source = source_of(device_at(device), *compilation);
  const Owned<cl_program> program = source.build(compilation->log);
  Image image{signatures_of(program.get(), source)};
  if (!image.signatures.empty()) image.binary = binary_of(program.get());
  image.write_to(compilation->image);
}

}  // namespace tensorbus::plugin::opencl
