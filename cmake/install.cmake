# The relocatable package that find_package(opsrunner) finds, and its archive.
include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/opsrunner")
install(TARGETS opsrunner_runner opsrunner_models EXPORT opsrunner
        LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
        INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY include/runner TYPE INCLUDE COMPONENT development)
if(with_mpi)
  install(TARGETS opsrunner_mpi LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}" COMPONENT runtime)
endif()
if(TARGET opsrunner)
  install(TARGETS opsrunner COMPONENT runtime)
endif()

# The libraries need nothing of their users, so the targets are the whole package.
install(EXPORT opsrunner NAMESPACE opsrunner:: FILE opsrunnerConfig.cmake
        DESTINATION "${package_dir}" COMPONENT development)
# A program that was written for one release compiles against every later one.
write_basic_package_version_file(opsrunnerConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/opsrunnerConfigVersion.cmake" DESTINATION "${package_dir}"
        COMPONENT development)

if(PROJECT_IS_TOP_LEVEL)
  set(backend cpu)
  if(with_cuda)
    string(REGEX REPLACE "^([0-9]+).*" "cuda\\1" backend "${cuda_version}")
  endif()
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME
      "opsrunner-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}-${backend}")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_SOURCE_GENERATOR "")
  include(CPack)
endif()
