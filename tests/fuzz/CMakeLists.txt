# It links the archive alone, because network.cpp takes the place of one of its members.
add_executable(tensorbus_fuzz fuzz.cpp network.cpp peers.cpp
  catalog.cpp channels.cpp far_ranks.cpp files.cpp hosts.cpp joining.cpp keeper.cpp launch.cpp
  records.cpp snapshots.cpp words.cpp
  ${PROJECT_SOURCE_DIR}/cli/notation.cpp ${PROJECT_SOURCE_DIR}/cli/output.cpp)
target_link_libraries(tensorbus_fuzz PRIVATE tensorbus_core tensorbus_warnings)
target_include_directories(tensorbus_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/plugins)
# Call::gather_bytes, for records.cpp.
set(gather _ZN9tensorbus5group4Call12gather_bytesERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE)
target_link_options(tensorbus_fuzz PRIVATE LINKER:--wrap=${gather})
set_property(SOURCE records.cpp PROPERTY COMPILE_DEFINITIONS GATHER_SYMBOL="${gather}")
target_compile_options(tensorbus_fuzz PRIVATE -O0)
set_property(SOURCE fuzz.cpp PROPERTY COMPILE_DEFINITIONS SIM_PLUGIN="$<TARGET_FILE:tensorbus_sim>")
precompile_headers(tensorbus_fuzz <fmt/format.h> <future>)
add_dependencies(tensorbus_fuzz tensorbus_sim)

if(TENSORBUS_LIBFUZZER)
  target_sources(tensorbus_fuzz PRIVATE guided_run.cpp)
  target_link_options(tensorbus_fuzz PRIVATE -fsanitize=fuzzer)
else()
  target_sources(tensorbus_fuzz PRIVATE short_run.cpp)
  # The sanitizers and the emulator run Debug builds.
  set_property(SOURCE short_run.cpp
    PROPERTY COMPILE_DEFINITIONS SLOWDOWN=$<IF:$<CONFIG:Debug>,10,1>)
  add_test(NAME tensorbus_fuzz COMMAND tensorbus_fuzz)
endif()
