#include "opencl/loader.hpp"

#include <dlfcn.h>

namespace tensorbus::plugin::opencl {
namespace {

template <class Function>
void resolve(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(::dlsym(library, name));
  if (function == nullptr) {
    throw Failure(TB_UNSUPPORTED, std::string("libOpenCL.so.1 has no ") + name +
                                      "; upgrade to a loader for OpenCL 2.0 or later");
  }
}

Loader load() {
  void* library = ::dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw Failure(TB_NOT_FOUND, std::string("there is no OpenCL loader here (") + ::dlerror() +
                                    "); install an OpenCL driver, such as pocl-opencl-icd");
  }
  Loader loaded;
#define TB_RESOLVE(function) resolve(library, #function, loaded.function);
  TB_OPENCL_FUNCTIONS(TB_RESOLVE)
#undef TB_RESOLVE
  return loaded;
}

struct Diagnosis {
  tb_status status;
  std::string name;
};

Diagnosis diagnose(cl_int result) {
#define TB_CASE(error, status)        \
  case error: return { status, #error \
    }
  switch (result) {
    TB_CASE(CL_MEM_OBJECT_ALLOCATION_FAILURE, TB_OUT_OF_MEMORY);
    TB_CASE(CL_OUT_OF_HOST_MEMORY, TB_OUT_OF_MEMORY);
    TB_CASE(CL_COMPILER_NOT_AVAILABLE, TB_UNSUPPORTED);
    TB_CASE(CL_BUILD_PROGRAM_FAILURE, TB_INVALID_ARGUMENT);
    TB_CASE(CL_INVALID_BUILD_OPTIONS, TB_INVALID_ARGUMENT);
    TB_CASE(CL_INVALID_BINARY, TB_INVALID_ARGUMENT);
    TB_CASE(CL_INVALID_VALUE, TB_INVALID_ARGUMENT);
    TB_CASE(CL_INVALID_CONTEXT, TB_INVALID_ARGUMENT);
    TB_CASE(CL_INVALID_COMMAND_QUEUE, TB_INVALID_ARGUMENT);
    TB_CASE(CL_INVALID_ARG_SIZE, TB_INVALID_ARGUMENT);
    TB_CASE(CL_INVALID_ARG_VALUE, TB_INVALID_ARGUMENT);
    TB_CASE(CL_INVALID_WORK_GROUP_SIZE, TB_INVALID_ARGUMENT);
    TB_CASE(CL_INVALID_GLOBAL_WORK_SIZE, TB_INVALID_ARGUMENT);
    TB_CASE(CL_MEM_COPY_OVERLAP, TB_INVALID_ARGUMENT);
    // Drivers report a kernel's fault with this, as well as a shortage.
    TB_CASE(CL_OUT_OF_RESOURCES, TB_DEVICE_ERROR);
    TB_CASE(CL_DEVICE_NOT_AVAILABLE, TB_DEVICE_ERROR);
    TB_CASE(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, TB_DEVICE_ERROR);
    default: return {TB_DEVICE_ERROR, "OpenCL error " + std::to_string(result)};
  }
#undef TB_CASE
}

}  // namespace

const Loader& loader() {
  static const Loader loaded = load();
  return loaded;
}

void check(cl_int result, const char* call) {
  if (result == CL_SUCCESS) return;
  const auto [status, name] = diagnose(result);
  throw Failure(status, std::string(call) + " failed with " + name);
}

}  // namespace tensorbus::plugin::opencl
