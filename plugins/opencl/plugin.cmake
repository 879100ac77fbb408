# The plugin needs only OpenCL's headers to build. Set TENSORBUS_OPENCL_INCLUDE_DIR to OFF to leave
# it out.

function(accept_opencl_header accepted folder)
  file(STRINGS ${folder}/CL/cl.h mentions REGEX "CL_VERSION_3_0")
  if(NOT mentions)
    set(${accepted} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_path(TENSORBUS_OPENCL_INCLUDE_DIR CL/cl.h VALIDATOR accept_opencl_header
  HINTS ${OpenCL_ROOT} ENV OpenCL_ROOT
  PATHS ${TENSORBUS_CUDA_INCLUDE_DIR} /opt/rocm
  PATH_SUFFIXES include)

if(TENSORBUS_OPENCL_INCLUDE_DIR)
  add_plugin(opencl
    compiler.cpp devices.cpp image.cpp kernels.cpp loader.cpp memory.cpp plugin.cpp signatures.cpp
    streams.cpp)
  embed_text(tensorbus_opencl tensorbus::plugin::opencl runtime_text plugins/opencl/runtime.h)
  target_include_directories(tensorbus_opencl SYSTEM PRIVATE ${TENSORBUS_OPENCL_INCLUDE_DIR})
else()
  skip_plugin(opencl "the build found no CL/cl.h of OpenCL 3.0; install the headers \
(opencl-c-headers on Debian and Ubuntu), and build again")
endif()
