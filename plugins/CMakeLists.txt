set(plugin_build_dir ${TENSORBUS_PRIVATE_BUILD_DIR}/plugins)
set(plugin_install_dir ${TENSORBUS_PRIVATE_INSTALL_DIR}/plugins)

# Builds NAME.so from the named sources in the folder NAME.
function(add_plugin name)
  list(TRANSFORM ARGN PREPEND ${name}/)
  add_library(tensorbus_${name} MODULE ${ARGN})
  target_include_directories(tensorbus_${name} PRIVATE . ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(tensorbus_${name} PRIVATE
    tensorbus_warnings Threads::Threads ${CMAKE_DL_LIBS})
  # A plugin's threads and fork handlers outlive any dlclose.
  target_link_options(tensorbus_${name} PRIVATE LINKER:-z,nodelete)
  hide_foreign_symbols(tensorbus_${name})
  set_target_properties(tensorbus_${name} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${plugin_build_dir})
  install(TARGETS tensorbus_${name} LIBRARY DESTINATION ${plugin_install_dir})
  file(REMOVE ${plugin_build_dir}/${name}.missing)
  install(CODE "
    cmake_path(APPEND CMAKE_INSTALL_PREFIX \"${plugin_install_dir}\" OUTPUT_VARIABLE folder)
    file(REMOVE \"\$ENV{DESTDIR}\${folder}/${name}.missing\")")
endfunction()

# Leaves NAME.missing in the plugin's place, for `tensorbus doctor` to print.
function(skip_plugin name reason)
  message(STATUS "The ${name} plugin is left out: ${reason}")
  file(REMOVE ${plugin_build_dir}/${name}.so)
  file(WRITE ${plugin_build_dir}/${name}.missing "${reason}\n")
  install(FILES ${plugin_build_dir}/${name}.missing DESTINATION ${plugin_install_dir})
endfunction()

# Kernels as host code, for sim and for the library's own host device.
add_library(tensorbus_native STATIC native/compiler.cpp native/image.cpp)
embed_text(tensorbus_native tensorbus::plugin::native runtime_text
  plugins/common/cxx_runtime.h plugins/native/block.h plugins/native/runtime.h)
target_include_directories(tensorbus_native PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tensorbus_native PRIVATE tensorbus_warnings Threads::Threads ${CMAKE_DL_LIBS})

add_plugin(sim
  address_space.cpp devices.cpp graphs.cpp host_access.cpp kernels.cpp memory.cpp plugin.cpp
  sim.cpp streams.cpp transfers.cpp)
target_link_libraries(tensorbus_sim PRIVATE tensorbus_native)

# The GPUs' compilers, which need neither a header of the vendor's nor a GPU. The tests link it too.
add_library(tensorbus_gpu_compilers STATIC
  cuda/nvrtc.cpp gpu/compiler.cpp gpu/library.cpp gpu/signature.cpp hip/hiprtc.cpp)
foreach(vendor cuda hip)
  embed_text(tensorbus_gpu_compilers tensorbus::plugin::gpu ${vendor}_runtime_text
    plugins/common/cxx_runtime.h plugins/gpu/runtime.h plugins/${vendor}/runtime.h)
endforeach()
target_include_directories(tensorbus_gpu_compilers PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tensorbus_gpu_compilers PRIVATE tensorbus_warnings ${CMAKE_DL_LIBS})

# Builds the folder gpu with the vendor.hpp and the sources of the folder NAME.
function(add_gpu_plugin name vendor_headers)
  add_plugin(${name} plugin.cpp pointers.cpp vendor.cpp ${ARGN})
  target_sources(tensorbus_${name} PRIVATE
    gpu/devices.cpp gpu/driver.cpp gpu/kernels.cpp gpu/memory.cpp gpu/streams.cpp)
  target_include_directories(tensorbus_${name} PRIVATE ${name})
  target_include_directories(tensorbus_${name} SYSTEM PRIVATE ${vendor_headers})
  target_link_libraries(tensorbus_${name} PRIVATE tensorbus_gpu_compilers)
endfunction()

include(hip/find_header.cmake)
if(TENSORBUS_HIP_INCLUDE_DIR)
  add_gpu_plugin(hip ${TENSORBUS_HIP_INCLUDE_DIR})
else()
  skip_plugin(hip "the build found no headers of HIP 5.2 or later; install ROCm, or Debian's \
libamdhip64-dev, and build again")
endif()

include(cuda/find_header.cmake)
if(TENSORBUS_CUDA_INCLUDE_DIR)
  add_gpu_plugin(cuda ${TENSORBUS_CUDA_INCLUDE_DIR} host_access.cpp peers.cpp sharing.cpp)
else()
  skip_plugin(cuda "the build found no cuda.h of CUDA 12 or later; install the CUDA toolkit, \
or `pip install nvidia-cuda-runtime`, and build again")
endif()

include(opencl/plugin.cmake)
include(ucx/module.cmake)
