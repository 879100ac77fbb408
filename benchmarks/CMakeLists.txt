add_executable(tensorbus_bench_open open.cpp)
target_link_libraries(tensorbus_bench_open PRIVATE tensorbus::tensorbus tensorbus_warnings)

add_executable(tensorbus_bench_load_module load_module.cpp)
target_link_libraries(tensorbus_bench_load_module PRIVATE tensorbus::tensorbus tensorbus_warnings)

if(TARGET tensorbus_cuda)
  add_executable(tensorbus_bench_cuda cuda.cpp)
  target_include_directories(tensorbus_bench_cuda SYSTEM PRIVATE ${TENSORBUS_CUDA_INCLUDE_DIR})
  target_link_libraries(tensorbus_bench_cuda PRIVATE
    tensorbus::tensorbus tensorbus_gpu_compilers tensorbus_warnings ${CMAKE_DL_LIBS})

  add_executable(tensorbus_bench_tokens_cuda tokens_cuda.cpp)
  target_include_directories(tensorbus_bench_tokens_cuda SYSTEM PRIVATE
    ${TENSORBUS_CUDA_INCLUDE_DIR})
  target_link_libraries(tensorbus_bench_tokens_cuda PRIVATE
    tensorbus::tensorbus tensorbus_warnings ${CMAKE_DL_LIBS})
endif()
