add_executable(tensorbus_example_share share.cpp)
target_link_libraries(tensorbus_example_share PRIVATE tensorbus::tensorbus tensorbus_warnings)

add_executable(tensorbus_example_ring ring.c)
target_link_libraries(tensorbus_example_ring PRIVATE tensorbus::shmem tensorbus_warnings)

if(TARGET MPI::MPI_CXX)
  add_executable(tensorbus_example_symmetric_alltoall symmetric_alltoall.cpp)
  target_link_libraries(tensorbus_example_symmetric_alltoall PRIVATE
    tensorbus::tensorbus tensorbus_warnings MPI::MPI_CXX)
endif()

include(${PROJECT_SOURCE_DIR}/cmake/nvcc.cmake)
if(TENSORBUS_NVCC AND TARGET MPI::MPI_CXX)
  add_cuda_executable(tensorbus_example_symmetric_alltoall_cuda symmetric_alltoall.cu
    tensorbus::tensorbus MPI::MPI_CXX)
endif()
