# Sets TENSORBUS_CUDA_INCLUDE_DIR to the folder of cuda.h, which is all that the plugin needs of
# CUDA to build: a toolkit's, else that of NVIDIA's nvidia-cuda-runtime wheel. Set it to OFF to
# leave the plugin out.

function(accept_cuda_header accepted folder)
  file(STRINGS ${folder}/cuda.h version REGEX "^#define CUDA_VERSION +[0-9]+")
  string(REGEX MATCH "[0-9]+" version "${version}")
  if(NOT version GREATER_EQUAL 12000)
    set(${accepted} FALSE PARENT_SCOPE)
  endif()
endfunction()

function(find_cuda_header_in_wheel)
  find_package(Python QUIET COMPONENTS Interpreter)
  if(NOT Python_Interpreter_FOUND)
    return()
  endif()
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
                  OUTPUT_VARIABLE python_path)
  find_path(TENSORBUS_CUDA_INCLUDE_DIR cuda.h VALIDATOR accept_cuda_header NO_DEFAULT_PATH
    PATHS ${python_path} PATH_SUFFIXES nvidia/cu13/include nvidia/cuda_runtime/include)
endfunction()

find_path(TENSORBUS_CUDA_INCLUDE_DIR cuda.h VALIDATOR accept_cuda_header
  HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
  PATHS /usr/local/cuda /opt/cuda
  PATH_SUFFIXES include)
if(TENSORBUS_CUDA_INCLUDE_DIR MATCHES "-NOTFOUND$")
  find_cuda_header_in_wheel()
endif()
