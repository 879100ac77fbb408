# The keeper, the plugins, the command and the Python module have their rules beside their targets.
include(CMakePackageConfigHelpers)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tensorbus DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}
  COMPONENT headers)
install(TARGETS tensorbus tensorbus_shmem EXPORT tensorbus_targets
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

# The libraries have no public dependency, so their exported targets are the whole of the package.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tensorbus)
install(EXPORT tensorbus_targets NAMESPACE tensorbus:: FILE tensorbusConfig.cmake
  DESTINATION ${package_dir})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/tensorbusConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/tensorbusConfigVersion.cmake DESTINATION ${package_dir})

# These find the rest from where they lie, so an installed tree or a wheel may be anywhere.
set(prefix ${CMAKE_INSTALL_PREFIX})
cmake_path(RELATIVE_PATH prefix BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
  OUTPUT_VARIABLE prefix_from_pkgconfig)
file(RELATIVE_PATH relative_libdir ${prefix} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH relative_includedir ${prefix} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(package tensorbus tensorbus-shmem)
  configure_file(cmake/${package}.pc.in ${package}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${package}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()
