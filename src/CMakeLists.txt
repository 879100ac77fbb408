file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/keeper/main.cpp)
if(TENSORBUS_LIBFUZZER)  # no fuzzer calls these, and instrumenting them is slow
  list(FILTER sources EXCLUDE REGEX "/src/conform/[^/]+$")
endif()

# One source at each width of vector. A fused multiply-add would make their results differ.
set(wide_vectors ${CMAKE_CURRENT_SOURCE_DIR}/memory/vectors_avx2.cpp
  ${CMAKE_CURRENT_SOURCE_DIR}/memory/vectors_avx512.cpp)
set_property(SOURCE memory/vectors_baseline.cpp ${wide_vectors}
  PROPERTY COMPILE_OPTIONS -ffp-contract=off)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set_property(SOURCE ${wide_vectors} APPEND PROPERTY COMPILE_OPTIONS -mavx2 -mf16c)
  set_property(SOURCE memory/vectors_avx512.cpp
    APPEND PROPERTY COMPILE_OPTIONS -mavx512f -mavx512bw -mavx512dq -mavx512vl)
else()
  list(REMOVE_ITEM sources ${wide_vectors})
endif()

# Compiled once, for the shared library, the keeper and the tests of internals.
add_library(tensorbus_core STATIC ${sources})
embed_text(tensorbus_core tensorbus::kernels dialect_source
  kernels/convert.h kernels/dialect/indices.h kernels/dialect/numbers.h kernels/dialect/atomics.h
  kernels/dialect/reductions.h)
embed_text(tensorbus_core tensorbus::kernels strided_copy_source
  kernels/copy_plan.h kernels/tiles.h kernels/strided_copy.h)
embed_text(tensorbus_core tensorbus::kernels reduce_source
  kernels/copy_plan.h kernels/tiles.h kernels/folds.h kernels/reduce.h)
embed_text(tensorbus_core tensorbus::kernels queued_source
  kernels/copy_plan.h kernels/tiles.h kernels/folds.h kernels/queued_jobs.h kernels/rare_folds.h
  kernels/queued_moves.h kernels/queued_folds.h kernels/queued_change.h)
embed_text(tensorbus_core tensorbus::kernels checksum_source kernels/mix.h kernels/checksum.h)
embed_text(tensorbus_core tensorbus::kernels send_step_source
  kernels/ring.h kernels/step.h kernels/send_step.h)
embed_text(tensorbus_core tensorbus::conformance launching_source kernels/conform/launching.h)
embed_text(tensorbus_core tensorbus::conformance numbers_source kernels/conform/numbers.h)
target_include_directories(tensorbus_core
  PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR})
target_compile_definitions(tensorbus_core PRIVATE TENSORBUS_VERSION="${PROJECT_VERSION}")
target_link_libraries(tensorbus_core
  PUBLIC fmt::fmt-header-only Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE nlohmann_json::nlohmann_json tensorbus_native tensorbus_warnings)
precompile_headers(tensorbus_core <fmt/format.h>)
set_property(SOURCE memory/vectors_baseline.cpp ${wide_vectors} PROPERTY SKIP_PRECOMPILE_HEADERS ON)

file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(tensorbus SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
add_library(tensorbus::tensorbus ALIAS tensorbus)
target_link_libraries(tensorbus PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,tensorbus_core>")
target_include_directories(tensorbus PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(tensorbus PUBLIC cxx_std_20)
# Its background threads and fork handlers must outlive a dlclose.
target_link_options(tensorbus PRIVATE LINKER:-z,nodelete)
hide_foreign_symbols(tensorbus)
if(NOT SKBUILD)  # a wheel cannot hold the links that a versioned name needs
  set_target_properties(tensorbus PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${TENSORBUS_SOVERSION})
endif()

add_executable(tensorbus_keeper keeper/main.cpp)
target_link_libraries(tensorbus_keeper PRIVATE tensorbus_core tensorbus_warnings)
set_target_properties(tensorbus_keeper PROPERTIES
  OUTPUT_NAME keeper RUNTIME_OUTPUT_DIRECTORY ${TENSORBUS_PRIVATE_BUILD_DIR})
add_dependencies(tensorbus tensorbus_keeper)
if(TARGET tensorbus_ucx)
  add_dependencies(tensorbus tensorbus_ucx)
endif()
install(TARGETS tensorbus_keeper RUNTIME DESTINATION ${TENSORBUS_PRIVATE_INSTALL_DIR})

add_subdirectory(compat/shmem)
