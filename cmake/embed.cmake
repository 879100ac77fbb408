# Kernels are compiled at run time, so their source goes into a target as text.

# Defines `const char* const NAME` in NAMESPACE as the files, joined. Their paths are from the root.
function(embed_text target namespace name)
  set(text "")
  foreach(file IN LISTS ARGN)
    file(READ ${PROJECT_SOURCE_DIR}/${file} part)
    string(APPEND text "#line 1 \"tensorbus/${file}\"\n${part}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${file})
  endforeach()
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${target}_${name}.cpp)
  file(CONFIGURE OUTPUT ${output} @ONLY CONTENT [=[
namespace @namespace@ {
extern const char* const @name@ = R"source(@text@)source";
}
]=])
  target_sources(${target} PRIVATE ${output})
endfunction()
