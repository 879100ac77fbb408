add_executable(tensorbus_bench_open open.cpp)
target_link_libraries(tensorbus_bench_open PRIVATE tensorbus::tensorbus tensorbus_warnings)

add_executable(tensorbus_bench_load_module load_module.cpp)
target_link_libraries(tensorbus_bench_load_module PRIVATE tensorbus::tensorbus tensorbus_warnings)

add_executable(tensorbus_bench_plan plan.cpp)
target_link_libraries(tensorbus_bench_plan PRIVATE tensorbus_core tensorbus_warnings)

add_executable(tensorbus_bench_shmem shmem.c)
target_link_libraries(tensorbus_bench_shmem PRIVATE tensorbus::shmem tensorbus_warnings)

add_executable(tensorbus_bench_messages messages/main.cpp)
target_include_directories(tensorbus_bench_messages PRIVATE .)
target_link_libraries(tensorbus_bench_messages PRIVATE tensorbus::tensorbus tensorbus_warnings)

find_library(TENSORBUS_ZEROMQ_LIBRARY zmq)
find_path(TENSORBUS_ZEROMQ_INCLUDE_DIR zmq.h)
if(TENSORBUS_ZEROMQ_LIBRARY AND TENSORBUS_ZEROMQ_INCLUDE_DIR)
  target_sources(tensorbus_bench_messages PRIVATE messages/zeromq.cpp)
  target_include_directories(tensorbus_bench_messages SYSTEM PRIVATE
    ${TENSORBUS_ZEROMQ_INCLUDE_DIR})
  target_link_libraries(tensorbus_bench_messages PRIVATE ${TENSORBUS_ZEROMQ_LIBRARY})
  target_compile_definitions(tensorbus_bench_messages PRIVATE HAS_ZEROMQ)
endif()

find_package(iceoryx_posh 2.0 QUIET)
if(iceoryx_posh_FOUND)
  target_sources(tensorbus_bench_messages PRIVATE messages/iceoryx.cpp)
  target_link_libraries(tensorbus_bench_messages PRIVATE iceoryx_posh::iceoryx_posh)
  target_compile_definitions(tensorbus_bench_messages PRIVATE HAS_ICEORYX)
endif()

if(TARGET tensorbus_cuda)
  add_executable(tensorbus_bench_cuda cuda.cpp)
  target_include_directories(tensorbus_bench_cuda SYSTEM PRIVATE ${TENSORBUS_CUDA_INCLUDE_DIR})
  target_link_libraries(tensorbus_bench_cuda PRIVATE
    tensorbus::tensorbus tensorbus_gpu_compilers tensorbus_warnings ${CMAKE_DL_LIBS})

  add_executable(tensorbus_bench_in_kernel in_kernel.cpp)
  target_include_directories(tensorbus_bench_in_kernel SYSTEM PRIVATE
    ${TENSORBUS_CUDA_INCLUDE_DIR})
  target_link_libraries(tensorbus_bench_in_kernel PRIVATE
    tensorbus::tensorbus tensorbus_warnings ${CMAKE_DL_LIBS})

  add_executable(tensorbus_bench_tokens_cuda tokens_cuda.cpp)
  target_include_directories(tensorbus_bench_tokens_cuda SYSTEM PRIVATE
    ${TENSORBUS_CUDA_INCLUDE_DIR})
  target_link_libraries(tensorbus_bench_tokens_cuda PRIVATE
    tensorbus::tensorbus tensorbus_warnings ${CMAKE_DL_LIBS})
endif()

if(TARGET MPI::MPI_CXX)
  add_executable(tensorbus_bench_collectives collectives.cpp)
  target_link_libraries(tensorbus_bench_collectives PRIVATE
    tensorbus::tensorbus MPI::MPI_CXX tensorbus_warnings)
endif()
