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
  COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tensorbusConfigVersion.cmake DESTINATION ${package_dir})
