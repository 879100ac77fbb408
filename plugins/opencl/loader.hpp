// OpenCL's loader, opened at run time so that one build runs with and without it.
#pragma once

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>

#include <memory>
#include <string>
#include <type_traits>

#include "common/boundary.hpp"

// Every loader since OpenCL 2.0 has these.
// clang-format off
#define TB_OPENCL_FUNCTIONS(X) \
  X(clGetPlatformIDs) X(clGetPlatformInfo) X(clGetDeviceIDs) X(clGetDeviceInfo) \
  X(clCreateContext) X(clReleaseContext) \
  X(clSVMAlloc) X(clSVMFree) X(clEnqueueSVMMemcpy) X(clEnqueueSVMMemFill) \
  X(clCreateCommandQueueWithProperties) X(clReleaseCommandQueue) X(clFlush) X(clFinish) \
  X(clEnqueueMarkerWithWaitList) X(clEnqueueBarrierWithWaitList) \
  X(clGetEventInfo) X(clWaitForEvents) X(clReleaseEvent) \
  X(clCreateProgramWithSource) X(clCreateProgramWithBinary) X(clBuildProgram) \
  X(clGetProgramInfo) X(clGetProgramBuildInfo) X(clReleaseProgram) \
  X(clCreateKernel) X(clGetKernelInfo) X(clGetKernelArgInfo) X(clGetKernelWorkGroupInfo) \
  X(clSetKernelArg) X(clSetKernelArgSVMPointer) X(clEnqueueNDRangeKernel) X(clReleaseKernel)
// clang-format on

// Each of these calls OpenCL, and throws if that fails.
#define TB_CL(function, ...) check(loader().function(__VA_ARGS__), #function)
/// Gives the new object, owned.
#define TB_CL_CREATE(function, ...) create(loader().function, #function, __VA_ARGS__)
/// Gives the answer of a clGet...Info function.
#define TB_CL_ASK(Answer, function, ...) ask<Answer>(loader().function, #function, __VA_ARGS__)

namespace tensorbus::plugin::opencl {

// NOLINTBEGIN(readability-identifier-naming): the names are OpenCL's
struct Loader {
#define TB_DECLARE(function) decltype(&::function) function = nullptr;
  TB_OPENCL_FUNCTIONS(TB_DECLARE)
#undef TB_DECLARE
};

// NOLINTEND(readability-identifier-naming)

/// Opens the library on first use.
[[nodiscard]] const Loader& loader();

void check(cl_int result, const char* call);

struct Release {
  void operator()(cl_context context) const { loader().clReleaseContext(context); }
  void operator()(cl_command_queue queue) const { loader().clReleaseCommandQueue(queue); }
  void operator()(cl_event event) const { loader().clReleaseEvent(event); }
  void operator()(cl_program program) const { loader().clReleaseProgram(program); }
  void operator()(cl_kernel kernel) const { loader().clReleaseKernel(kernel); }
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release>;

[[nodiscard]] auto create(auto function, const char* call, auto... arguments) {
  cl_int result = CL_SUCCESS;
  auto* handle = function(arguments..., &result);
  Owned<decltype(handle)> owned(handle);
  check(result, call);
  return owned;
}

template <class Answer>
[[nodiscard]] Answer ask(auto function, const char* call, auto... question) {
  Answer answer{};
  if constexpr (std::is_same_v<Answer, std::string>) {
    std::size_t bytes = 0;
    check(function(question..., 0, nullptr, &bytes), call);
    answer.resize(bytes);
    if (bytes > 0) check(function(question..., bytes, answer.data(), nullptr), call);
    return answer.substr(0, answer.find('\0'));
  } else {
    check(function(question..., sizeof answer, &answer, nullptr), call);
    return answer;
  }
}

}  // namespace tensorbus::plugin::opencl
