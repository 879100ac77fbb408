# A library of its own, so that only programs that ask for it have their variables moved.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tensorbus_shmem SHARED ${sources})
add_library(tensorbus::shmem ALIAS tensorbus_shmem)
# It uses groups through the shared library. The archive adds only helpers from base and os.
target_link_libraries(tensorbus_shmem PUBLIC tensorbus PRIVATE tensorbus_core tensorbus_warnings)
target_link_options(tensorbus_shmem PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
hide_foreign_symbols(tensorbus_shmem)
target_include_directories(tensorbus_shmem INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include/tensorbus/shmem>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/tensorbus/shmem>)
precompile_headers(tensorbus_shmem <fmt/format.h>)
set_target_properties(tensorbus_shmem PROPERTIES EXPORT_NAME shmem INSTALL_RPATH "$ORIGIN")
if(NOT SKBUILD)
  set_target_properties(tensorbus_shmem PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${TENSORBUS_SOVERSION})
endif()
