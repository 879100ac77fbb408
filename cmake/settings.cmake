if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "tensorbus runs on Linux only")
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The library finds the keeper and the plugins in a folder beside itself, so the build tree has the
# shape of an installed one.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(TENSORBUS_PRIVATE_BUILD_DIR ${PROJECT_BINARY_DIR}/lib/tensorbus)
set(TENSORBUS_PRIVATE_INSTALL_DIR ${CMAKE_INSTALL_LIBDIR}/tensorbus)

# Sources keep working in later releases. Binaries may not, since a struct of options can grow.
set(TENSORBUS_SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# Link to this for the warnings that the project's own code is held to.
add_library(tensorbus_warnings INTERFACE)
target_compile_options(tensorbus_warnings INTERFACE
  -Wall -Wextra -Wpedantic -Wconversion -Wno-missing-field-initializers
  $<$<BOOL:${TENSORBUS_WERROR}>:-Werror>
  # GCC 12 reports overlaps inside std::string that cannot happen (GCC bug 105329).
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)

if(TENSORBUS_SANITIZE)
  add_compile_options(-fsanitize=${TENSORBUS_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TENSORBUS_SANITIZE})
endif()

function(hide_foreign_symbols target)
  set(script ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  target_link_options(${target} PRIVATE LINKER:--version-script=${script})
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
endfunction()

if(TENSORBUS_LIBFUZZER)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

# Most of a source's time goes on the standard headers. Those that follow the target are added.
function(precompile_headers target)
  if(NOT TENSORBUS_PRECOMPILE)
    return()
  endif()
  set(standard algorithm array atomic chrono cmath filesystem functional map memory mutex optional
    set span string thread variant vector)
  list(TRANSFORM standard REPLACE "(.+)" "<\\1>")
  target_precompile_headers(${target} PRIVATE ${ARGN} ${standard})
endfunction()
