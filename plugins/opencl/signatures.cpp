// OpenCL gives a parameter's type only as it was spelt, and never its size. For a structure or a
// typedef the compiler is asked again, through kernels whose required block size holds the answer.
#include "opencl/signatures.hpp"

#include <algorithm>
#include <array>
#include <sstream>

namespace tensorbus::plugin::opencl {
namespace {

struct Number {
  std::string_view name;
  std::string_view native_name;
  std::uint8_t dlpack_code;
  std::uint8_t bits;
};

constexpr std::array<Number, 13> numbers{{{"tb_i8", "char", 0, 8},
                                          {"tb_i16", "short", 0, 16},
                                          {"tb_i32", "int", 0, 32},
                                          {"tb_i64", "long", 0, 64},
                                          {"tb_u8", "uchar", 1, 8},
                                          {"tb_u16", "ushort", 1, 16},
                                          {"tb_u32", "uint", 1, 32},
                                          {"tb_u64", "ulong", 1, 64},
                                          {"tb_u128", "tb_u128", 1, 128},
                                          {"tb_f16", "tb_f16", 2, 16},
                                          {"tb_f32", "float", 2, 32},
                                          {"tb_f64", "double", 2, 64},
                                          {"tb_bf16", "tb_bf16", 4, 16}}};

/// A parameter whose type's name says nothing.
struct Question {
  tb_parameter* parameter;
  std::string type;
};

void set_type(tb_parameter& parameter, const Number& number) {
  parameter.type_code = number.dlpack_code;
  parameter.type_bits = number.bits;
  if (parameter.kind == TB_PARAMETER_VALUE) parameter.bytes = number.bits / 8U;
}

template <class Answer>
Answer parameter_info(cl_kernel kernel, cl_uint index, cl_kernel_arg_info question) {
  return TB_CL_ASK(Answer, clGetKernelArgInfo, kernel, index, question);
}

tb_parameter_kind kind_of(cl_kernel kernel, cl_uint index) {
  const auto space = parameter_info<cl_uint>(kernel, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER);
  if (space == CL_KERNEL_ARG_ADDRESS_PRIVATE) return TB_PARAMETER_VALUE;
  if (space == CL_KERNEL_ARG_ADDRESS_LOCAL) return local_parameter;
  const auto qualifiers = parameter_info<cl_bitfield>(kernel, index, CL_KERNEL_ARG_TYPE_QUALIFIER);
  return space == CL_KERNEL_ARG_ADDRESS_CONSTANT || (qualifiers & CL_KERNEL_ARG_TYPE_CONST) != 0
             ? TB_PARAMETER_CONST_POINTER
             : TB_PARAMETER_POINTER;
}

void describe_parameter(cl_kernel kernel, cl_uint index, tb_parameter& parameter,
                        std::vector<Question>& questions) {
  parameter.kind = kind_of(kernel, index);
  if (parameter.kind == local_parameter) return;
  if (parameter.kind != TB_PARAMETER_VALUE) parameter.bytes = sizeof(void*);
  auto type = parameter_info<std::string>(kernel, index, CL_KERNEL_ARG_TYPE_NAME);
  if (type.ends_with('*')) type.pop_back();
  const auto* number = std::ranges::find_if(
      numbers, [&](const Number& each) { return type == each.name || type == each.native_name; });
  if (number != numbers.end()) return set_type(parameter, *number);
  if (type != "void") questions.push_back({&parameter, std::move(type)});
}

std::string probe_name(std::size_t index) { return "tb_probe_" + std::to_string(index); }

/// Its block is the type's size by one more than its place among the numbers, counted from 1.
std::string probe_for(const Question& question, const std::string& name) {
  std::string place = "1";
  for (std::size_t index = 0; index < numbers.size(); ++index) {
    place += " + " + std::to_string(index + 1) + " * __builtin_types_compatible_p(" +
             question.type + ", " + std::string(numbers.at(index).name) + ")";
  }
  const bool by_value = question.parameter->kind == TB_PARAMETER_VALUE;
  return "__kernel __attribute__((reqd_work_group_size(" +
         (by_value ? "sizeof(" + question.type + ")" : "1") + ", " + place + ", 1))) void " + name +
         "(void) {}\n";
}

/// A compiler that refuses the probes leaves the types unknown, which the ABI allows.
void answer(const std::vector<Question>& questions, Source source) try {
  source.text += "\n#ifdef TB_NO_F64\ntypedef struct tb_absent tb_f64;\n#endif\n";
  for (std::size_t index = 0; index < questions.size(); ++index) {
    source.text += probe_for(questions[index], probe_name(index));
  }
  const Owned<cl_program> program = source.build(nullptr);
  for (std::size_t index = 0; index < questions.size(); ++index) {
    using Block = std::array<std::size_t, 3>;
    const auto probe = TB_CL_CREATE(clCreateKernel, program.get(), probe_name(index).c_str());
    const auto block = TB_CL_ASK(Block, clGetKernelWorkGroupInfo, probe.get(), source.device.id(),
                                 cl_kernel_work_group_info{CL_KERNEL_COMPILE_WORK_GROUP_SIZE});
    tb_parameter& parameter = *questions[index].parameter;
    if (parameter.kind == TB_PARAMETER_VALUE)
      parameter.bytes = static_cast<std::uint32_t>(block[0]);
    if (block[1] > 1) set_type(parameter, numbers.at(block[1] - 2));
  }
} catch (const Failure& failure) {
  if (failure.status() != TB_INVALID_ARGUMENT) throw;
}

}  // namespace

Signatures signatures_of(cl_program program, const Source& source) {
  Signatures signatures;
  std::vector<Question> questions;
  std::istringstream names(
      TB_CL_ASK(std::string, clGetProgramInfo, program, cl_program_info{CL_PROGRAM_KERNEL_NAMES}));
  for (std::string name; std::getline(names, name, ';');) {
    const auto kernel = TB_CL_CREATE(clCreateKernel, program, name.c_str());
    std::vector<tb_parameter>& parameters = signatures[name];
    parameters.resize(
        TB_CL_ASK(cl_uint, clGetKernelInfo, kernel.get(), cl_kernel_info{CL_KERNEL_NUM_ARGS}));
    for (cl_uint index = 0; index < parameters.size(); ++index) {
      describe_parameter(kernel.get(), index, parameters[index], questions);
    }
  }
  if (!questions.empty()) answer(questions, source);
  return signatures;
}

}  // namespace tensorbus::plugin::opencl
