// CUDA's driver, opened at run time so that the build needs only its header.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include "rounds.hpp"

// The name passes through two macros, so that it is quoted with the version that cuda.h gives it.
#define QUOTE(name) #name
#define CUDA(function, ...)                                                  \
  do {                                                                       \
    static const auto call = reinterpret_cast<decltype(&function)>(          \
        ::dlsym(::dlopen("libcuda.so.1", RTLD_NOW), QUOTE(function)));       \
    if (const CUresult result = call(__VA_ARGS__); result != CUDA_SUCCESS) { \
      throw std::runtime_error(#function " gave " + std::to_string(result)); \
    }                                                                        \
  } while (false)

inline CUdeviceptr address_of(const tb::Tensor& tensor) {
  return reinterpret_cast<CUdeviceptr>(tensor.data<const void>());
}
