include(FetchContent)

FetchContent_Declare(googletest SYSTEM
  GIT_REPOSITORY https://github.com/google/googletest.git GIT_TAG v1.15.2 GIT_SHALLOW ON
  FIND_PACKAGE_ARGS 1.12 NAMES GTest)
set(BUILD_GMOCK OFF)
set(INSTALL_GTEST OFF)
FetchContent_MakeAvailable(googletest)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM sources cuda_test.cpp gpu_compiler_test.cpp)
add_executable(tensorbus_tests ${sources})
# The shared library comes first, so the public API is tested as users get it. The archive supplies
# only the internals that it hides.
target_link_libraries(tensorbus_tests PRIVATE
  tensorbus tensorbus_core tensorbus_warnings fmt::fmt-header-only GTest::gtest ${CMAKE_DL_LIBS})
target_include_directories(tensorbus_tests PRIVATE
  ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/plugins)
set(broken_plugin_dir ${CMAKE_CURRENT_BINARY_DIR}/broken_plugins)
target_compile_definitions(tensorbus_tests PRIVATE
  TENSORBUS_PLUGIN_DIR="${TENSORBUS_PRIVATE_BUILD_DIR}/plugins"
  BROKEN_PLUGIN_DIR="${broken_plugin_dir}")
# Optimising the tests takes longer than it saves, but for their references.
target_compile_options(tensorbus_tests PRIVATE -O0)
set_source_files_properties(copy_test.cpp support.cpp PROPERTIES COMPILE_OPTIONS -O1)
set_source_files_properties(plain_reduction.cpp trials.cpp
  PROPERTIES COMPILE_OPTIONS "-O1;-ffp-contract=off")
set_source_files_properties(crew.cpp gpu_compiler_test.cpp
  PROPERTIES COMPILE_DEFINITIONS SOURCE_DIR="${PROJECT_SOURCE_DIR}")
precompile_headers(tensorbus_tests <gtest/gtest.h> <fmt/format.h> <future> <random>)
set_source_files_properties(copy_test.cpp support.cpp plain_reduction.cpp trials.cpp
  PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
add_dependencies(tensorbus_tests tensorbus_sim)

if(TARGET tensorbus_cuda)
  target_sources(tensorbus_tests PRIVATE cuda_test.cpp)
  target_include_directories(tensorbus_tests SYSTEM PRIVATE ${TENSORBUS_CUDA_INCLUDE_DIR})
  add_dependencies(tensorbus_tests tensorbus_cuda)
endif()

if(TARGET tensorbus_opencl)
  add_dependencies(tensorbus_tests tensorbus_opencl)
endif()

foreach(fault no_entry no_table later_abi empty_table)
  add_library(tensorbus_${fault} MODULE broken_plugin.c)
  target_compile_definitions(tensorbus_${fault} PRIVATE FAULT_${fault})
  target_include_directories(tensorbus_${fault} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(tensorbus_${fault} PRIVATE tensorbus_warnings)
  set_target_properties(tensorbus_${fault} PROPERTIES
    C_STANDARD 99 C_EXTENSIONS OFF
    PREFIX "" OUTPUT_NAME ${fault} LIBRARY_OUTPUT_DIRECTORY ${broken_plugin_dir})
  add_dependencies(tensorbus_tests tensorbus_${fault})
endforeach()

# One process for all, because each would pay for its own GPU context and kernels.
add_test(NAME tensorbus_tests COMMAND tensorbus_tests)
set_tests_properties(tensorbus_tests PROPERTIES TIMEOUT 900)

# The tests of groups again, with their ranks on two hosts. Those that are left out look at another
# rank's memory directly, or after it has left.
if(TARGET tensorbus_ucx)
  string(JOIN : on_one_host
    GroupAtomics.MakeALock* GroupTeams.AClosedTeam* GroupRegistration.Holds*
    GroupHeap.Gives* GroupHeap.Grows* GroupHeap.Aligns* GroupHeap.Keeps* GroupHeap.Reuses*
    GroupHeap.Knows* GroupHeap.RefusesABadRequest*)
  string(JOIN : quick GroupAtomics.* GroupSignals.* GroupDisagreements.* GroupHeap.* GroupMessages.*
    GroupRegistration.* GroupTeams.* GroupTransfers.* Reshard*)
  add_test(NAME two_hosts COMMAND tensorbus_tests --gtest_filter=${quick}:-${on_one_host})
  add_test(NAME two_hosts_collectives CONFIGURATIONS full
    COMMAND tensorbus_tests --gtest_filter=GroupCollective*)
  set_tests_properties(two_hosts two_hosts_collectives PROPERTIES
    ENVIRONMENT TENSORBUS_TEST_TWO_HOSTS=1 TIMEOUT 900)
endif()

# A program of its own, because the archive's devices must not take the place of the library's.
add_executable(tensorbus_engine_tests
  engine/copy_program_test.cpp engine/host_copy_test.cpp engine/queued_test.cpp
  main.cpp plain_reduction.cpp support.cpp)
target_link_libraries(tensorbus_engine_tests PRIVATE
  tensorbus_core tensorbus_warnings GTest::gtest ${CMAKE_DL_LIBS})
target_include_directories(tensorbus_engine_tests PRIVATE
  ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/plugins)
target_compile_definitions(tensorbus_engine_tests PRIVATE
  TENSORBUS_PLUGIN_DIR="${TENSORBUS_PRIVATE_BUILD_DIR}/plugins")
target_compile_options(tensorbus_engine_tests PRIVATE -O1)
foreach(plugin sim cuda opencl)
  if(TARGET tensorbus_${plugin})
    add_dependencies(tensorbus_engine_tests tensorbus_${plugin})
  endif()
endforeach()
add_test(NAME tensorbus_engine_tests COMMAND tensorbus_engine_tests)

# It lies beside the library, so that the archive's code finds the module as the library's does.
if(TARGET tensorbus_ucx)
  add_executable(tensorbus_net_tests net/link_test.cpp)
  target_link_libraries(tensorbus_net_tests PRIVATE
    tensorbus_core tensorbus_warnings GTest::gtest_main)
  target_include_directories(tensorbus_net_tests PRIVATE
    ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/plugins)
  target_compile_options(tensorbus_net_tests PRIVATE -O0)
  set_target_properties(tensorbus_net_tests PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  add_dependencies(tensorbus_net_tests tensorbus_ucx)
  add_test(NAME tensorbus_net_tests COMMAND tensorbus_net_tests)
endif()

# A program of its own, because it loads the vendors' compilers, which other tests must not find.
add_executable(tensorbus_gpu_compiler_tests gpu_compiler_test.cpp)
target_link_libraries(tensorbus_gpu_compiler_tests PRIVATE
  tensorbus_gpu_compilers tensorbus_core tensorbus_warnings GTest::gtest_main)
target_compile_definitions(tensorbus_gpu_compiler_tests PRIVATE PYTHON="${Python_EXECUTABLE}")
target_compile_options(tensorbus_gpu_compiler_tests PRIVATE -O0)
# Those compilers are not built for a sanitizer, and keep their memory to the end.
if(NOT TENSORBUS_SANITIZE)
  add_test(NAME tensorbus_gpu_compiler_tests COMMAND tensorbus_gpu_compiler_tests)
endif()
