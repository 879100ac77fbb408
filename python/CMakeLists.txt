find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(package_dir ${PROJECT_BINARY_DIR}/python/tensorbus)

nanobind_add_module(tensorbus_python NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS
  bindings/arguments.cpp bindings/bus.cpp bindings/capsule.cpp bindings/channel.cpp
  bindings/context.cpp bindings/group.cpp bindings/operands.cpp
  bindings/host_array.cpp bindings/interpreter.cpp bindings/kernel.cpp bindings/message.cpp
  bindings/layout.cpp bindings/remote.cpp bindings/reshard.cpp
  bindings/module.cpp bindings/step.cpp bindings/tensor.cpp bindings/tokens.cpp
  bindings/token_queue.cpp bindings/torch.cpp bindings/torch_views.cpp)
target_link_libraries(tensorbus_python PRIVATE tensorbus::tensorbus tensorbus_warnings)
precompile_headers(tensorbus_python <nanobind/nanobind.h>)
set_target_properties(tensorbus_python PROPERTIES
  OUTPUT_NAME _core
  LIBRARY_OUTPUT_DIRECTORY ${package_dir}
  INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")

# The build tree holds an importable package with the shape of the wheel. Its sources are links, so
# an edit needs no build.
file(MAKE_DIRECTORY ${package_dir})
file(GLOB package_files CONFIGURE_DEPENDS tensorbus/*.py tensorbus/py.typed)
foreach(file IN LISTS package_files)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package_dir}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package_dir}/bin SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${package_dir}/include SYMBOLIC)

nanobind_add_stub(tensorbus_python_stub
  MODULE tensorbus._core
  OUTPUT ${package_dir}/_core.pyi
  INCLUDE_PRIVATE
  PATTERN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/stub_patterns.txt
  PYTHON_PATH ${PROJECT_BINARY_DIR}/python
  DEPENDS tensorbus_python)

if(SKBUILD)
  install(TARGETS tensorbus_python LIBRARY DESTINATION .)
  install(FILES ${package_dir}/_core.pyi DESTINATION .)
endif()
