# Sets TENSORBUS_NVCC to a toolkit's nvcc, else that of NVIDIA's wheel. Only examples need it. Set
# it to OFF to leave them out.
#
# CMake's own support for CUDA is not used: it takes seconds to configure, rejects C++20 before
# 3.25.2, and does not know the wheel's layout.

set(TENSORBUS_CUDA_ARCHITECTURE sm_90 CACHE STRING "nvcc's -arch, such as sm_80 or native")

function(accept_nvcc accepted program)
  execute_process(COMMAND ${program} --version OUTPUT_VARIABLE banner ERROR_QUIET)
  if(NOT banner MATCHES "release ([0-9.]+)" OR CMAKE_MATCH_1 VERSION_LESS 12.5)
    set(${accepted} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_program(TENSORBUS_NVCC nvcc VALIDATOR accept_nvcc
  HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
  PATHS /usr/local/cuda /opt/cuda ${TENSORBUS_CUDA_INCLUDE_DIR}/..
  PATH_SUFFIXES bin)

# Adds an executable of one CUDA source, whose host code may use the targets that follow.
function(add_cuda_executable name source)
  file(REAL_PATH ${TENSORBUS_NVCC} nvcc)
  cmake_path(GET nvcc PARENT_PATH bin)
  find_library(TENSORBUS_CUDART cudart_static HINTS ${bin}/../lib64 ${bin}/../lib REQUIRED)
  set(flags -std=c++20 -arch=${TENSORBUS_CUDA_ARCHITECTURE} -ccbin ${CMAKE_CXX_COMPILER}
    -Xcompiler=-fPIC,-Wall,-Wextra $<$<BOOL:${TENSORBUS_WERROR}>:--Werror=all-warnings>)
  set(folders $<TARGET_PROPERTY:${name},INCLUDE_DIRECTORIES>)
  set(definitions $<TARGET_PROPERTY:${name},COMPILE_DEFINITIONS>)
  add_custom_command(OUTPUT ${name}.o
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${nvcc} ${flags} "-I$<JOIN:${folders},;-I>"
      "$<$<BOOL:${definitions}>:-D$<JOIN:${definitions},;-D>>"
      -MD -MF ${name}.d -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${name}.o
    DEPENDS ${source} DEPFILE ${name}.d COMMAND_EXPAND_LISTS VERBATIM)
  add_executable(${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(${name} PRIVATE ${ARGN} ${TENSORBUS_CUDART} ${CMAKE_DL_LIBS} rt pthread)
endfunction()
