file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(tensorbus_command ${sources})
target_link_libraries(tensorbus_command PRIVATE
  tensorbus::tensorbus tensorbus_warnings
  CLI11::CLI11 fmt::fmt-header-only nlohmann_json::nlohmann_json)
# Nothing here is hot, and optimising CLI11 and the JSON library doubles the time to build them.
target_compile_options(tensorbus_command PRIVATE $<$<CONFIG:Release>:-O1>)
precompile_headers(tensorbus_command <fmt/format.h>)

# `tensorbus cc` finds the headers from where the command is, in the build tree too.
file(RELATIVE_PATH headers_from_command
  ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set_property(SOURCE compile.cpp
  PROPERTY COMPILE_DEFINITIONS HEADERS_FROM_COMMAND="${headers_from_command}")
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/include SYMBOLIC)
add_dependencies(tensorbus_command tensorbus_shmem)

file(RELATIVE_PATH library_from_command
  ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(tensorbus_command PROPERTIES
  OUTPUT_NAME tensorbus
  BUILD_RPATH_USE_ORIGIN ON
  INSTALL_RPATH "$ORIGIN/${library_from_command}")
install(TARGETS tensorbus_command)
