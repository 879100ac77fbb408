# The module that reaches other hosts. It lies beside the keeper, since it is no device's plugin.
find_path(TENSORBUS_UCX_INCLUDE_DIR ucp/api/ucp.h)
find_library(TENSORBUS_UCP_LIBRARY ucp)
find_library(TENSORBUS_UCS_LIBRARY ucs)
find_path(TENSORBUS_XXHASH_INCLUDE_DIR xxhash.h)
find_package(OpenSSL QUIET COMPONENTS Crypto)
if(NOT (TENSORBUS_UCX_INCLUDE_DIR AND TENSORBUS_UCP_LIBRARY AND TENSORBUS_UCS_LIBRARY
        AND TENSORBUS_XXHASH_INCLUDE_DIR AND OpenSSL_FOUND))
  message(STATUS "Other hosts cannot be reached: the build needs UCX, OpenSSL and xxHash")
  return()
endif()

add_library(tensorbus_ucx MODULE ucx/module.cpp ucx/worker.cpp)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_sources(tensorbus_ucx PRIVATE ucx/checksum_avx2.cpp)
  set_property(SOURCE ucx/checksum_avx2.cpp PROPERTY COMPILE_OPTIONS -mavx2)
endif()
target_include_directories(tensorbus_ucx PRIVATE .)
target_include_directories(tensorbus_ucx SYSTEM PRIVATE
  ${TENSORBUS_UCX_INCLUDE_DIR} ${TENSORBUS_XXHASH_INCLUDE_DIR})
target_compile_definitions(tensorbus_ucx PRIVATE XXH_INLINE_ALL TENSORBUS_VERSION="${PROJECT_VERSION}")
target_link_libraries(tensorbus_ucx PRIVATE
  tensorbus_warnings ${TENSORBUS_UCP_LIBRARY} ${TENSORBUS_UCS_LIBRARY} OpenSSL::Crypto)
target_link_options(tensorbus_ucx PRIVATE LINKER:-z,nodelete)
set_target_properties(tensorbus_ucx PROPERTIES
  PREFIX "" OUTPUT_NAME ucx LIBRARY_OUTPUT_DIRECTORY ${TENSORBUS_PRIVATE_BUILD_DIR}
  INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS tensorbus_ucx LIBRARY DESTINATION ${TENSORBUS_PRIVATE_INSTALL_DIR})
