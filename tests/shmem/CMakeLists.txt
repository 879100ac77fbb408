foreach(source
    at_exit.cpp one_sided.c overloads.cpp collectives.c memory.c threads.c profiled.c endings.c)
  cmake_path(GET source STEM name)
  add_executable(tensorbus_shmem_${name} ${source})
  target_link_libraries(tensorbus_shmem_${name} PRIVATE tensorbus::shmem tensorbus_warnings)
  target_compile_options(tensorbus_shmem_${name} PRIVATE -O0)
  if(NOT name STREQUAL endings)
    foreach(pes 2 5)
      add_test(NAME shmem_${name}_${pes} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh
        $<TARGET_FILE:tensorbus_command> ${pes} $<TARGET_FILE:tensorbus_shmem_${name}>)
    endforeach()
  endif()
endforeach()
